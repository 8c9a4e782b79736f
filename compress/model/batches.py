"""Sequences packed end to end, so that the matrix products spend nothing on padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.data.schema_cache import CachedSchema
from compress.model import device
from compress.model.t5 import NODE, T5, TEXT

_BATCH_TOKENS = 1200
"""Enough for the products to run at full speed, and few enough to stay in the CPU's cache."""


@dataclass(frozen=True)
class Tokens:
    """N tokens of B sequences, the longest of which has L."""

    ids: Tensor  # [N]
    sections: Tensor  # [N]: TEXT, SCHEMA or NODE
    valid: Tensor  # [B, L]: false for padding
    _packed_index: Tensor  # [B * L]: where each padded position is among the packed tokens
    _padded_index: Tensor  # [N]: where each packed token is among the padded positions
    cached: Sequence[CachedSchema | None] = ()  # [B]: of prompts
    question_last: bool = False
    """Whether the section TEXT, which is packed first, is read last."""

    @classmethod
    def pack(cls, sequences: Sequence[Sequence[int]], text: Sequence[int] | None = None) -> Self:
        """Packs sequences whose first `text` tokens are the question, and the rest the schema.

        Without `text`, every token is in the section TEXT.
        """
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        text_lengths = lengths if text is None else torch.tensor(text)
        positions = torch.arange(int(lengths.max()))
        valid = positions < lengths[:, None]
        in_schema = positions >= text_lengths[:, None]
        flat = valid.flatten()
        return cls(
            ids=torch.tensor([token for sequence in sequences for token in sequence]),
            sections=in_schema[valid].long(),
            valid=valid,
            _packed_index=flat.cumsum(0) - 1,
            _padded_index=flat.nonzero()[:, 0],
        )

    @classmethod
    def of(cls, prompts: Sequence[Prompt]) -> Self:
        """Packs prompts, and marks their self-nodes."""
        tokens = cls.pack([p.ids for p in prompts], [p.text_length for p in prompts])
        node_tokens: list[int] = []
        start = 0
        for prompt in prompts:
            node_tokens += [start + position for position in prompt.node]
            start += len(prompt.ids)
        if node_tokens:
            tokens.sections[node_tokens] = NODE
        cached = [prompt.cached for prompt in prompts]
        return replace(tokens, cached=cached, question_last=prompts[0].question_last)

    @property
    def positions(self) -> Tensor:
        """[B or 1, L]: where the model reads each token."""
        indices = torch.arange(self.valid.shape[1])[None]
        if not self.question_last:
            return indices
        text_lengths = (self.valid & (self.pad(self.sections) == TEXT)).sum(1, keepdim=True)
        return (indices - text_lengths) % self.valid.sum(1, keepdim=True)

    def pad(self, packed: Tensor) -> Tensor:
        """Reshapes [N, ...] to [B, L, ...]. Padding repeats a real token."""
        if len(self._packed_index) > len(self.ids):
            packed = packed.index_select(0, self._packed_index)
        return packed.unflatten(0, self.valid.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """Reshapes [B, L, ...] to [N, ...]."""
        flat = padded.flatten(0, 1)
        return flat.index_select(0, self._padded_index) if len(flat) > len(self.ids) else flat

    def split(self, packed: Tensor) -> Sequence[Tensor]:
        """Splits [N, ...] into one tensor for each sequence."""
        return packed.split(self.valid.sum(1).tolist())


def batches(prompts: Sequence[Prompt], tokens: int | None = None) -> Iterator[list[int]]:
    """Groups the indices of prompts of similar length, up to `tokens` padded tokens a batch."""
    tokens = tokens or device.batch_tokens(_BATCH_TOKENS)
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index].ids)):
        if batch and (len(batch) + 1) * len(prompts[index].ids) > tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


Batch = tuple[Tokens, Tokens]
"""The source, which the encoder reads, and the target, which the decoder is fed."""


def teacher_forced_batch(
    prompts: Sequence[Prompt], answers: Sequence[list[int]], start: int
) -> Batch:
    """Shifts the answers right, so that the decoder's position i predicts their token i."""
    return Tokens.of(prompts), Tokens.pack([[start, *answer[:-1]] for answer in answers])


def expected(model: T5, batch: Batch) -> Tensor:
    """Returns the labels of a teacher-forced batch: the token that follows each target token."""
    _, target = batch
    following = target.ids.roll(-1)
    return following.masked_fill(following == model.start, model.end)


def teacher_forced_batches(
    pairs: Sequence[tuple[Prompt, list[int]]], start: int, tokens: int | None = None
) -> list[Batch]:
    """Batches pairs of a prompt and its answer by the length of the prompt."""
    prompts, answers = zip(*pairs, strict=True)
    return [
        teacher_forced_batch([prompts[i] for i in batch], [answers[i] for i in batch], start)
        for batch in batches(prompts, tokens)
    ]
