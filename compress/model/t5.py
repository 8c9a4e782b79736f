"""T5's weights, laid out so that a head and a feed-forward channel are both a *unit*.

Shapes: D is the model's width, U a sublayer's units, W a unit's width (1 for a channel), H the
clean model's heads and V the vocabulary.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from compress.records.cuts import Module, Shape

Activation = Literal["relu", "gated-gelu"]
TEXT, SCHEMA, NODE, PREFIX = range(4)
"""The sections. A self-node's tokens are taken out of the schema's. No query is in the prefix."""


@dataclass(frozen=True, eq=False)
class Sublayer:
    module: Module
    layer: int
    norm: Tensor  # [D]
    inputs: Tensor  # [parts, U, W, D]: query, key and value; or wi; or the gate and wi
    output: Tensor  # [U, W, D]
    units: Tensor  # [U]: each unit's number in the clean model
    blocked: Tensor  # [U, query section, key section]: cut by logits
    zeroed: Tensor  # [U, query section, key section]: cut by weights
    prefix: Tensor | None = None  # [2, U, P, W]: learned keys and values
    adapter: tuple[tuple[Tensor, Tensor], ...] | None = None
    """While LoRA trains: down [R, in] and up [out, R], for each part and then the output."""

    @property
    def prefix_length(self) -> int:
        return 0 if self.prefix is None else self.prefix.shape[2]

    @property
    def matrices(self) -> list[Tensor]:
        """[out, in], as a linear layer holds them: each part's, then the output's."""
        return [*self.inputs.flatten(1, 2), self.output.flatten(0, 1).T]

    @property
    def name(self) -> str:
        return f"{self.module}.{self.layer}"

    @property
    def attends(self) -> bool:
        return not self.module.endswith(".ffn")

    @property
    def serves(self) -> Tensor:
        """[U, T or S]: whether the unit adds anything to that section's tokens."""
        return ~(self.blocked | self.zeroed)[:, :NODE].all(-1)

    def with_activations(self, factor: Tensor | float, output: float = 1.0) -> Self:
        """With its activations [U, W, 1] times `factor`, and its result times `output` alone."""
        # The values, or wi: ReLU commutes with a positive factor.
        inputs = torch.cat([self.inputs[:-1], self.inputs[-1:] * factor])
        if (prefix := self.prefix) is not None:
            prefix = torch.stack([prefix[0], (prefix[1].mT * factor).mT])
        return replace(self, inputs=inputs, output=self.output * (output / factor), prefix=prefix)

    def select(self, kept: Tensor) -> Self:
        index = kept.nonzero()[:, 0]
        return replace(
            self,
            inputs=self.inputs.index_select(1, index),
            output=self.output.index_select(0, index),
            units=self.units[kept],
            blocked=self.blocked[kept],
            zeroed=self.zeroed[kept],
            prefix=None if self.prefix is None else self.prefix[:, kept],
        )


@dataclass(frozen=True, eq=False)
class Stack:
    sublayers: tuple[Sublayer, ...]
    norm: Tensor  # [D]
    # The stack owns the position bias, so it outlives any layer, and each takes its own heads.
    positions: Tensor  # [H, 2 * reach + 1], by the key's position minus the query's
    placed: int = 0
    """The prefix's entries, if they have positions. Otherwise their bias is zero."""

    def position_bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[H, queries, keys]"""
        reach = self.positions.shape[1] // 2
        return self.positions[:, (keys - queries[:, None]).clamp(-reach, reach) + reach]


@dataclass(frozen=True, eq=False)
class T5:
    shape: Shape
    embedding: Tensor  # [V, D]
    unembedding: Tensor  # [V, D]: the same tensor where the checkpoint ties the two
    encoder: Stack
    decoder: Stack
    activation: Activation
    epsilon: float
    start: int
    end: int

    @property
    def sublayers(self) -> tuple[Sublayer, ...]:
        return self.encoder.sublayers + self.decoder.sublayers

    @property
    def parameters(self) -> int:
        tables = {id(table): table for table in (self.embedding, self.unembedding)}.values()
        matrices = (matrix for sub in self.sublayers for matrix in (sub.inputs, sub.output))
        return sum(math.prod(tensor.shape) for tensor in (*tables, *matrices))

    def map(self, change: Callable[[Sublayer], Sublayer | None]) -> Self:
        """A model that shares what `change` leaves alone, without the sublayers that it drops."""

        def mapped(stack: Stack) -> Stack:
            return replace(stack, sublayers=tuple(filter(None, map(change, stack.sublayers))))

        return replace(self, encoder=mapped(self.encoder), decoder=mapped(self.decoder))

    def to(self, device: str | torch.dtype) -> Self:
        """On another device, or in another precision. Tied tables stay one tensor."""

        @lru_cache(None, typed=True)
        def moved(value: Any) -> Any:
            if isinstance(value, Tensor):
                return (
                    value.to(device)
                    if isinstance(device, str) or value.is_floating_point()
                    else value
                )
            if isinstance(value, tuple):
                return tuple(map(moved, value))
            if is_dataclass(value) and not isinstance(value, type):
                return replace(value, **{name: moved(own) for name, own in vars(value).items()})
            return value

        return moved(self)

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        return self.embedding[list(tokens)].cpu().numpy()

    def normalise(self, states: Tensor, weight: Tensor) -> Tensor:
        # Half the passes over memory that torch.rms_norm makes on a CPU.
        power = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square() / len(weight)
        return (states * weight).mul_((power + self.epsilon).rsqrt())
