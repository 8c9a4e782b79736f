"""The pieces that the encoder's and the decoder's graphs share. States are [batch, tokens, D]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.export.bundle.graph import Graph, WeightFile
from compress.export.bundle.int8 import quantise
from compress.model.t5 import T5, Stack, Sublayer
from compress.records.cuts import Precision


@dataclass(frozen=True)
class Source:
    """What a graph is built from."""

    model: T5
    weights: WeightFile
    precision: Precision
    wide: frozenset[str]


class Layers(Graph):
    def __init__(self, source: Source) -> None:
        super().__init__(source.weights, half=source.precision == "fp16")
        self.model, self._source = source.model, source
        self.width = source.model.embedding.shape[1]

    def normalise(self, states: str, weight: Tensor) -> str:
        return self.op("SimplifiedLayerNormalization", states, weight, epsilon=self.model.epsilon)

    def stack(self, stack: Stack, states: str, change: Callable[[Sublayer, str], str]) -> str:
        """Its normalised output. Each addition is fused with the norm that follows it."""
        norms = [*(sub.norm for sub in stack.sublayers), stack.norm]
        normed = self.normalise(states, norms[0])
        for sub, norm in zip(stack.sublayers, norms[1:], strict=True):
            self.scope = sub.name
            normed, _, _, states = self.ops(
                "SkipSimplifiedLayerNormalization",
                4,
                *(states, change(sub, normed), norm),
                skip=range(1, 3),
                epsilon=self.model.epsilon,
            )
        self.scope = "output"
        return normed

    def linear(self, product: str, states: str, weight: Tensor) -> str:
        """`weight` is [outputs, inputs]."""
        if self._source.precision != "int8":
            return self.op("MatMul", states, weight.T)
        wide = product in self._source.wide
        whole, scales = quantise(weight, 127) if wide else quantise(weight)
        stored = whole.T.to(torch.int8)
        if wide:
            # onnxruntime folds this into an fp32 matrix when it loads the graph.
            floats = self.op("Mul", self.op("Cast", stored, to=1), scales[:, 0])
            return self.op("MatMul", states, floats)
        narrow, scale, zero = self.ops("DynamicQuantizeLinear", 3, states)
        return self.op("MatMulIntegerToFloat", narrow, stored, scale, scales[:, 0], zero)

    def project(self, sub: Sublayer, normed: str, parts: int | slice) -> str:
        return self.linear(f"{sub.name}.in", normed, sub.inputs[parts].flatten(0, -2))

    def emit(self, sub: Sublayer, active: str) -> str:
        return self.linear(f"{sub.name}.out", active, sub.output.flatten(0, 1).T)

    def channels(self, sub: Sublayer, normed: str) -> str:
        first = self.project(sub, normed, 0)
        if self.model.activation == "relu":
            return self.op("Relu", first)
        gate = self.op("Gelu", first, approximate="tanh")
        return self.op("Mul", gate, self.project(sub, normed, 1))

    def feed_forward(self, sub: Sublayer, normed: str) -> str:
        return self.emit(sub, self.channels(sub, normed))

    def fused_projections(self, sub: Sublayer, normed: str) -> list[str]:
        """Queries, keys and values, from one product."""
        return self.ops("Split", 3, self.project(sub, normed, slice(3)), axis=2, num_outputs=3)

    def attention(self, sub: Sublayer, *inputs: str, outputs: int = 1) -> list[str]:
        # T5 does not divide its logits by the root of the head's width.
        return self.ops("MultiHeadAttention", outputs, *inputs, num_heads=len(sub.units), scale=1.0)

    def causal_positions(self, unseen: float) -> Tensor:
        """[H, distance]: the decoder's position bias. It ends with that of a prefix without
        positions, and that of a key not to be seen."""
        positions = self.model.decoder.positions
        backwards = positions[:, : positions.shape[1] // 2 + 1].flip(1)
        return F.pad(F.pad(backwards, (0, 1)), (0, 1), value=unseen)

    def own_heads(self, sub: Sublayer, bias: str) -> str:
        """The sublayer's slice of a position bias [1, H, queries, keys]."""
        whole = len(sub.units) == self.model.shape.heads
        return bias if whole else self.op("Gather", bias, sub.units, axis=1)

    def by_head(self, sub: Sublayer, states: str) -> str:
        """[1, tokens, U * W] to [1, U, tokens, W]."""
        split = self.op("Reshape", states, [1, -1, *sub.output.shape[:2]])
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def logits_mask(self, sub: Sublayer, section: int, key_sections: str) -> str:
        """[1, U, 1, keys], to add to the logits of that section's queries."""
        table = np.where(sub.blocked[:, section], -np.inf, 0).astype(np.float32)
        return self.op("Gather", table[None, :, None], key_sections, axis=3)

    def weights_mask(self, sub: Sublayer, section: int, key_sections: str, values: str) -> str:
        """Values [1, U, keys, W] with zeros for the keys whose weights are cut."""
        if not sub.zeroed[:, section].any():
            return values
        table = (~sub.zeroed[None, :, section, :, None]).float()
        return self.op("Mul", values, self.op("Gather", table, key_sections, axis=2))
