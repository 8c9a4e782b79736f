"""What the heat maps of single questions share. It is no study itself."""

import re
from collections.abc import Sequence

import numpy as np

from compress.data.tokens import Vocabulary

_WORD_START = re.compile("[▁ ]|</s>")


def words(ids: Sequence[int], vocabulary: Vocabulary) -> tuple[list[str], list[int]]:
    """Joins tokens into words. Returns the words, and the position of each one's first token."""
    pieces = [vocabulary.piece(token) for token in ids]
    starts = [
        position
        for position, piece in enumerate(pieces)
        if position == 0 or _WORD_START.match(piece)
    ]
    ends = [*starts[1:], len(pieces)]
    joined = [
        "".join(pieces[start:end]).strip("▁ ") for start, end in zip(starts, ends, strict=True)
    ]
    return joined, starts


def heat_map_rows(names: Sequence[str], values: np.ndarray) -> list[tuple[str, list[float]]]:
    """The rows of a `Grid`, from a matrix and a name for each of its rows."""
    return list(zip(names, values.astype(float).round(2).tolist(), strict=True))


def layer_rows(values: np.ndarray) -> list[tuple[str, list[float]]]:
    """The rows of a `Grid`, from a matrix that has one for each layer."""
    return heat_map_rows([f"layer {layer}" for layer in range(len(values))], values)
