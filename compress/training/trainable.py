"""What training may change: every matrix, a low-rank addition to each, or a prefix.

T5's weights differ a hundredfold in size, so each leaf is a weight over its usual size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from compress.model.t5 import T5, Sublayer

RANK = 32
_PREFIX_ENTRIES = 10
_FIRST_PREFIX = 0.1
"""Its size at the start, so that it hardly disturbs a tuned model."""


class TrainableParams(Protocol):
    leaves: list[Tensor]
    clip: float
    """The most that the gradient's norm may be."""

    def model(self) -> T5: ...


class _Rows:
    """Of the embedding and the output layer, for tokens that were added."""

    def __init__(self, model: T5, tokens: Sequence[int]) -> None:
        self._model, self._tokens = model, torch.tensor(tokens, dtype=torch.long)
        tied = model.embedding is model.unembedding
        self._tables = [model.embedding, model.unembedding][: 2 - tied] if tokens else []
        self._sizes = [_size(table) for table in self._tables]
        self.leaves = [
            (table[self._tokens] / size).requires_grad_()
            for table, size in zip(self._tables, self._sizes, strict=True)
        ]

    def model(self) -> T5:
        if not self.leaves:
            return self._model
        tables = [
            table.index_copy(0, self._tokens, leaf * size)
            for table, leaf, size in zip(self._tables, self.leaves, self._sizes, strict=True)
        ]
        return replace(self._model, embedding=tables[0], unembedding=tables[-1])


class Whole:
    clip = 1e-2

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        self._rows = _Rows(model, tokens)
        self._sizes = {sub: (_sizes(sub.inputs), _sizes(sub.output)) for sub in model.sublayers}
        self._leaves = {
            sub: ((sub.inputs / first).requires_grad_(), (sub.output / second).requires_grad_())
            for sub, (first, second) in self._sizes.items()
        }
        self.leaves = [leaf for pair in self._leaves.values() for leaf in pair] + self._rows.leaves

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            inputs, output = map(torch.mul, self._leaves[sub], self._sizes[sub])
            return replace(sub, inputs=inputs, output=output)

        return self._rows.model().map(current)


class LowRank:
    """LoRA (Hu et al. 2022)."""

    clip = 1.0

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        def factors(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            rows, columns = weight.shape
            down = (2 * torch.rand(RANK, columns) - 1) / columns**0.5
            return down.requires_grad_(), torch.zeros(rows, RANK, requires_grad=True), _size(weight)

        self._rows = _Rows(model, tokens)
        self._factors = {sub: [*map(factors, sub.matrices)] for sub in model.sublayers}
        self.leaves = [leaf for own in self._factors.values() for f in own for leaf in f[:2]]
        self.leaves += self._rows.leaves

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            pairs = tuple((down, up * size) for down, up, size in self._factors[sub])
            return replace(sub, adapter=pairs)

        return self._rows.model().map(current)


class Prefix:
    """Keys and values in all three kinds of attention (Li and Liang 2021). A model's own go on."""

    clip = 1.0

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        def sizes(sub: Sublayer) -> Tensor:
            norm = model.encoder.norm if sub.module == "decoder.cross" else sub.norm
            return (sub.inputs[1:] * norm).norm(dim=3)[:, :, None].clamp(min=1e-8)

        self._rows = _Rows(model, tokens)
        attending = [sub for sub in model.sublayers if sub.attends]
        self._sizes = {sub: sizes(sub) for sub in attending}
        self._leaves = {
            sub: _FIRST_PREFIX * torch.randn(*size.shape[:2], _PREFIX_ENTRIES, size.shape[3])
            if sub.prefix is None
            else (sub.prefix / size).contiguous()
            for sub, size in self._sizes.items()
        }
        self.leaves = [leaf.requires_grad_() for leaf in self._leaves.values()] + self._rows.leaves
        modules = tuple(dict.fromkeys(sub.module for sub in attending))
        self._shape = model.shape.model_copy(update={"prefixed": modules})

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            return replace(sub, prefix=self._leaves[sub] * self._sizes[sub]) if sub.attends else sub

        return replace(self._rows.model().map(current), shape=self._shape)


@torch.no_grad()
def trained(weights: TrainableParams) -> T5:
    return weights.model()


def _size(weight: Tensor, *axes: int) -> Tensor:
    return weight.square().mean(axes or None, keepdim=bool(axes)).sqrt().clamp(min=1e-8)


def _sizes(weight: Tensor) -> Tensor:
    """Each row's size times each column's, within each of a sublayer's matrices."""
    return _size(weight, -1, -2) * _size(weight, -2, -3) / _size(weight, -1, -2, -3)
