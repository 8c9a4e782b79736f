"""Sequences packed end to end, so that the matrix products spend nothing on padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.model.t5 import NODE, T5

_CACHED_TOKENS = 1200
"""Enough for the products to run at full speed, and few enough to stay in the cache."""


@dataclass(frozen=True)
class Tokens:
    """N tokens of B sequences, the longest of which has L."""

    ids: Tensor  # [N]
    sections: Tensor  # [N]: TEXT, SCHEMA or NODE
    valid: Tensor  # [B, L]
    _spread: Tensor  # [B * L]: each padded place's packed index
    _gather: Tensor  # [N]: each packed token's padded index

    @classmethod
    def pack(cls, sequences: Sequence[Sequence[int]], text: Sequence[int] | None = None) -> Self:
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        places = torch.arange(int(lengths.max()))
        valid = places < lengths[:, None]
        sections = places >= (lengths if text is None else torch.tensor(text))[:, None]
        ids = torch.tensor([token for sequence in sequences for token in sequence])
        flat = valid.flatten()
        return cls(ids, sections[valid].long(), valid, flat.cumsum(0) - 1, flat.nonzero()[:, 0])

    @classmethod
    def of(cls, prompts: Sequence[Prompt]) -> Self:
        tokens = cls.pack([p.ids for p in prompts], [p.text_length for p in prompts])
        starts = accumulate((len(p.ids) for p in prompts), initial=0)
        if marked := [
            start + place for p, start in zip(prompts, starts, strict=False) for place in p.node
        ]:
            tokens.sections[marked] = NODE
        return tokens

    def pad(self, packed: Tensor) -> Tensor:
        """[N, ...] to [B, L, ...]. Padding repeats a real token."""
        if len(self._spread) > len(self.ids):
            packed = packed.index_select(0, self._spread)
        return packed.unflatten(0, self.valid.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat.index_select(0, self._gather) if len(flat) > len(self.ids) else flat

    def split(self, packed: Tensor) -> Sequence[Tensor]:
        return packed.split(self.valid.sum(1).tolist())


def batches(prompts: Sequence[Prompt], tokens: int = _CACHED_TOKENS) -> Iterator[list[int]]:
    """Indices of prompts of like length, at most `tokens` padded tokens at a time."""
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index].ids)):
        if batch and (len(batch) + 1) * len(prompts[index].ids) > tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


Batch = tuple[Tokens, Tokens]
"""Inputs, and what the decoder is fed."""


def teacher_forced_batch(
    prompts: Sequence[Prompt], answers: Sequence[list[int]], start: int
) -> Batch:
    """Shifted, so that the decoder's position i predicts token i of the answer."""
    return Tokens.of(prompts), Tokens.pack([[start, *answer[:-1]] for answer in answers])


def expected(model: T5, batch: Batch) -> Tensor:
    """The answers' tokens again."""
    following = batch[1].ids.roll(-1)
    return following.masked_fill(following == model.start, model.end)


def teacher_forced_batches(
    pairs: Sequence[tuple[Prompt, list[int]]], start: int, tokens: int = _CACHED_TOKENS
) -> list[Batch]:
    prompts, answers = zip(*pairs, strict=True)
    return [
        teacher_forced_batch([prompts[i] for i in batch], [answers[i] for i in batch], start)
        for batch in batches(prompts, tokens)
    ]
