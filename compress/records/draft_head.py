"""A trained draft head, and its file."""

import io
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

_TOKENS, _ENDS = "term tokens", "term ends"


@dataclass(frozen=True)
class DraftHead:
    terms: list[list[int]]
    """The tokens of each piece of syntax that it can write. It holds no name and no value."""
    weights: dict[str, np.ndarray]

    def to_bytes(self) -> bytes:
        """As numpy's .npz, with the weights in half precision."""
        arrays: dict[str, Any] = {name: w.astype(np.float16) for name, w in self.weights.items()}
        arrays[_TOKENS] = np.array([token for term in self.terms for token in term])
        arrays[_ENDS] = np.cumsum([len(term) for term in self.terms])
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        tokens, ends = arrays.pop(_TOKENS).tolist(), arrays.pop(_ENDS).tolist()
        terms = [tokens[start:end] for start, end in pairwise([0, *ends])]
        return cls(terms, {name: array.astype(np.float32) for name, array in arrays.items()})
