"""T5's weights, laid out so that a head and a feed-forward channel are both a *unit*.

Shapes: D is the model's width, U a sublayer's units, W a unit's width (1 for a channel), H the
unpruned model's heads, V the vocabulary and P the length of a learned prefix.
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

Activation = Literal["relu", "gated-gelu", "gated-exact-gelu", "gated-silu", "gated-relu"]
"""The second has GELU's approximation by tanh, as T5 1.1 and Flan do."""
TEXT, SCHEMA, NODE, PREFIX = range(4)
"""The sections of an input: the question, the schema, the self-node (the table or column under
study, taken out of the schema) and a learned prefix. No query is in the prefix."""


@dataclass(frozen=True, eq=False)
class Sublayer:
    """One attention or feed-forward block with its norm, and the cuts that mask it."""

    module: Module
    layer: int
    norm: Tensor  # [D]
    inputs: Tensor  # [parts, U, W, D]: query, key and value; or wi; or the gate and wi
    output: Tensor  # [U, W, D]
    units: Tensor  # [U]: each unit's number in the unpruned model
    blocked: Tensor  # [U, query section, key section]: logits set to -inf
    zeroed: Tensor  # [U, query section, key section]: attention weights set to 0
    prefix: Tensor | None = None  # [2, U, P, W]: learned keys and values
    adapter: tuple[tuple[Tensor, Tensor], ...] | None = None
    """While LoRA trains: down [R, in] and up [out, R], for each part and then the output."""
    bias: Tensor | None = None
    """[D]: what a refit adds to every token, in place of the mean of what was cut."""

    @property
    def prefix_length(self) -> int:
        return 0 if self.prefix is None else self.prefix.shape[2]

    @property
    def matrices(self) -> list[Tensor]:
        """Each part's weight and then the output's, as a linear layer holds them: [out, in]."""
        return [*self.inputs.flatten(1, 2), self.output.flatten(0, 1).T]

    @property
    def name(self) -> str:
        return f"{self.module}.{self.layer}"

    @property
    def attends(self) -> bool:
        return not self.module.endswith(".ffn")

    @property
    def serves(self) -> Tensor:
        """[U, TEXT or SCHEMA]: whether the unit adds anything to that section's tokens."""
        return ~(self.blocked | self.zeroed)[:, :NODE].all(-1)

    def cuts_alike(self, section: int, other: int) -> bool:
        """Whether the queries of the two sections are under the same cuts."""
        tables = (self.blocked, self.zeroed)
        return all(torch.equal(table[:, section], table[:, other]) for table in tables)

    def rescaled(self, activations: Tensor | float, output: float = 1.0) -> Self:
        """Multiplies the activations by a positive factor [U, W, 1], and the result by `output`.

        The output matrix undoes the first factor, so only the second changes the function.
        """
        # The last part is the values, or wi: ReLU commutes with a positive factor.
        inputs = torch.cat([self.inputs[:-1], self.inputs[-1:] * activations])
        prefix = self.prefix
        if prefix is not None:
            keys, values = prefix
            prefix = torch.stack([keys, (values.mT * activations).mT])
        return replace(
            self,
            inputs=inputs,
            output=self.output * (output / activations),
            prefix=prefix,
            bias=None if self.bias is None else self.bias * output,
        )

    def plus(self, constant: Tensor) -> Self:
        """Adds a constant [D] to the output."""
        return replace(self, bias=constant if self.bias is None else self.bias + constant)

    def select(self, kept: Tensor) -> Self:
        """Keeps only the units where the boolean mask `kept` is true."""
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
    """The encoder or the decoder."""

    sublayers: tuple[Sublayer, ...]
    norm: Tensor  # [D]
    # The stack owns the position bias, so it outlives any layer, and each takes its own heads.
    positions: Tensor  # [H, 2 * max_distance + 1], by the key's position minus the query's
    prefix_positions: int = 0
    """How many positions a prefix takes before the first token. With none, its bias is zero."""

    @property
    def max_distance(self) -> int:
        """Keys that are farther from a query have the bias of this distance."""
        return self.positions.shape[1] // 2

    def position_bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Looks up the relative position bias [H, queries, keys] for those positions."""
        return self.bias_at(keys - queries[:, None])

    def bias_at(self, offsets: Tensor) -> Tensor:
        """Looks up the bias [H, ...] for keys at those offsets from their queries."""
        farthest = self.max_distance
        return self.positions[:, offsets.clamp(-farthest, farthest) + farthest]


@dataclass(frozen=True, eq=False)
class T5:
    """An immutable model. Masking, pruning and training return copies that share its tensors."""

    shape: Shape
    embedding: Tensor  # [V, D]
    unembedding: Tensor  # [V, D]: the same tensor where the checkpoint ties the two
    encoder: Stack
    decoder: Stack
    activation: Activation
    epsilon: float
    start: int  # the decoder's start token
    end: int  # the end-of-sequence token
    cached_layers: int = 0
    """How many of the encoder's first layers read the whole schema, as a cache holds it."""
    exits: tuple[tuple[int, int], ...] = ()
    """Ids of tokens that the schema loses, each with the first encoder layer that lacks it."""

    @property
    def sublayers(self) -> tuple[Sublayer, ...]:
        return self.encoder.sublayers + self.decoder.sublayers

    @property
    def cross_attention(self) -> list[Sublayer]:
        return [sub for sub in self.decoder.sublayers if sub.module == "decoder.cross"]

    @property
    def cached_depth(self) -> int:
        """How many of the first sublayers leave the schema's states independent of the question."""
        sublayers = self.encoder.sublayers
        if self.cached_layers:
            return sum(sub.layer < self.cached_layers for sub in sublayers)
        for depth, sub in enumerate(sublayers):
            sees_question = sub.serves[:, SCHEMA] & ~sub.blocked[:, SCHEMA, TEXT]
            if (sub.attends and sees_question.any()) or self.dropped_by(sub.layer):
                return depth
        return len(sublayers)

    def dropped_by(self, layer: int) -> list[int]:
        """The ids of the tokens that the schema lacks in that layer of the encoder."""
        return [token for token, exit_layer in self.exits if exit_layer <= layer]

    def prefix_length(self, module: Module) -> int:
        """The length of that module's learned prefix, or 0 if it has none."""
        return max((sub.prefix_length for sub in self.sublayers if sub.module == module), default=0)

    @property
    def parameters(self) -> int:
        """Counts the numbers in the embedding tables and matrices. Tied tables count once."""
        tables = {id(table): table for table in (self.embedding, self.unembedding)}.values()
        matrices = (matrix for sub in self.sublayers for matrix in (sub.inputs, sub.output))
        return sum(math.prod(tensor.shape) for tensor in (*tables, *matrices))

    def map(self, change: Callable[[Sublayer], Sublayer | None]) -> Self:
        """Applies `change` to every sublayer, and drops those for which it returns None."""

        def mapped(stack: Stack) -> Stack:
            return replace(stack, sublayers=tuple(filter(None, map(change, stack.sublayers))))

        return replace(self, encoder=mapped(self.encoder), decoder=mapped(self.decoder))

    def to(self, device: str | torch.dtype) -> Self:
        """Moves the model to a device, or casts it to a precision. Tied tables stay one tensor."""

        # The cache is what moves a shared tensor once.
        @lru_cache(None, typed=True)
        def moved(value: Any) -> Any:
            if isinstance(value, Tensor):
                if isinstance(device, str) or value.is_floating_point():
                    return value.to(device)
                return value
            if isinstance(value, tuple):
                return tuple(map(moved, value))
            if is_dataclass(value) and not isinstance(value, type):
                fields = {name: moved(field) for name, field in vars(value).items()}
                return replace(value, **fields)
            return value

        return moved(self)

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        return self.embedding[list(tokens)].cpu().numpy()

    def normalise(self, states: Tensor, weight: Tensor) -> Tensor:
        """RMS norm, in half the passes over memory that `torch.rms_norm` makes on a CPU."""
        mean_square = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square() / len(weight)
        return (states * weight).mul_((mean_square + self.epsilon).rsqrt())
