"""T5's building blocks in ONNX, which all the exported graphs share.

States are [batch, tokens, D]. The letters are those of `compress.model.t5`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from compress.export import int8, kernels
from compress.export.graph import Graph, WeightFile
from compress.model.t5 import T5, Stack, Sublayer
from compress.records.cuts import Precision

QUERY, KEY, VALUE = range(3)
"""The parts of an attention sublayer's `inputs`."""

SublayerBuilder = Callable[[Sublayer, str], str]
"""Builds what a sublayer adds to the residual stream, from its normalised input."""


@dataclass(frozen=True)
class GraphSource:
    """What a graph is built from."""

    model: T5
    weights: WeightFile
    precision: Precision
    weight_only: frozenset[str]
    """The products of an int8 model whose activations stay in fp32."""


def kv_names(stem: str) -> list[str]:
    """Names the graph inputs or outputs that hold a sublayer's keys and its values."""
    return [f"{stem}.keys", f"{stem}.values"]


class T5Graph(Graph):
    def __init__(self, source: GraphSource, typical_tokens: int = 1) -> None:
        """The int8 kernel is the one that is fastest on that many tokens."""
        super().__init__(source.weights, half=source.precision == "fp16")
        self.model = source.model
        self.width = source.model.embedding.shape[1]
        self._source, self._typical_tokens = source, typical_tokens

    def kv_inputs(self, stem: str, *shape: int | str) -> list[str]:
        return [self.input(name, *shape) for name in kv_names(stem)]

    def kv_outputs(self, stem: str, keys_values: Sequence[str]) -> None:
        for name, value in zip(kv_names(stem), keys_values, strict=True):
            self.output(name, value)

    def step_outputs(self, best: str, final: str) -> None:
        """Ends a decoder's graph with each token's likeliest successor and its final state."""
        self.output("best", best, TensorProto.INT64)
        self.output("final", final)

    def normalise(self, states: str, weight: Tensor) -> str:
        return self.op("SimplifiedLayerNormalization", states, weight, epsilon=self.model.epsilon)

    def stack(self, stack: Stack, states: str, build_sublayer: SublayerBuilder) -> str:
        """Builds the encoder or the decoder, and returns its output after the final norm.

        Each residual addition is fused with the norm that follows it.
        """
        norms = [*(sub.norm for sub in stack.sublayers), stack.norm]
        normed = self.normalise(states, norms[0])
        for sub, next_norm in zip(stack.sublayers, norms[1:], strict=True):
            self.scope = sub.name
            update = build_sublayer(sub, normed)
            normed, _, _, states = self.ops(
                "SkipSimplifiedLayerNormalization",
                4,
                states,
                update,
                next_norm,
                *([] if sub.bias is None else [sub.bias]),
                skip=range(1, 3),
                epsilon=self.model.epsilon,
            )
        self.scope = "output"
        return normed

    def decoder(
        self,
        states: str,
        self_attention: Callable[[Sublayer, str, list[str]], str],
        cross_attention: Callable[[Sublayer, str], str],
    ) -> str:
        """Builds the decoder. Targets differ only in where attention finds its keys and values.

        Both functions get the sublayer and its queries, and return the heads' outputs.
        `self_attention` also gets the new tokens' keys and values.
        """

        def build_sublayer(sub: Sublayer, normed: str) -> str:
            if sub.module == "decoder.self":
                query, *keys_values = self.project_qkv(sub, normed)
                activations = self_attention(sub, query, keys_values)
            elif sub.module == "decoder.cross":
                activations = cross_attention(sub, self.project(sub, normed, QUERY))
            else:
                activations = self.channels(sub, normed)
            return self.project_out(sub, activations)

        return self.stack(self.model.decoder, states, build_sublayer)

    def linear(self, product: str, states: str, weight: Tensor) -> str:
        """Multiplies by `weight` [outputs, inputs]. `product` is its name in calibration."""
        if self._source.precision != "int8":
            return self.op("MatMul", states, weight.T)
        if product not in self._source.weight_only:
            kernel = kernels.fastest_kernel(self.width, self._typical_tokens)
            return kernels.int8_product(self, kernel, states, weight)
        integers, scales = int8.quantise(weight, int8.EIGHT_BITS)
        # onnxruntime folds this into an fp32 matrix when it loads the graph.
        floats = self.op("Cast", integers.T.to(torch.int8), to=TensorProto.FLOAT)
        return self.op("MatMul", states, self.op("Mul", floats, scales[:, 0]))

    def output_layer(self, final: str) -> str:
        """Builds the logits over the whole vocabulary."""
        table = self.model.unembedding
        if self._source.precision != "int8":
            return self.op("MatMul", final, self.op("Transpose", table))
        return kernels.block_product(self, final, *int8.quantise_table(table), self.width)

    def project(self, sub: Sublayer, normed: str, parts: int | slice) -> str:
        """Applies those parts of `sub.inputs` in one product."""
        return self.linear(f"{sub.name}.in", normed, sub.inputs[parts].flatten(0, -2))

    def project_qkv(self, sub: Sublayer, normed: str) -> list[str]:
        """Projects to queries, keys and values in one product."""
        return self.ops("Split", 3, self.project(sub, normed, slice(3)), axis=2, num_outputs=3)

    def project_memory(self, sub: Sublayer, memory: str) -> list[str]:
        """Projects the encoder's output to a cross-attention sublayer's keys and values."""
        weights = sub.inputs[KEY:].flatten(1, 2)
        return [self.linear(int8.MEMORY, memory, weight) for weight in weights]

    def project_out(self, sub: Sublayer, activations: str) -> str:
        return self.linear(f"{sub.name}.out", activations, sub.output.flatten(0, 1).T)

    def channels(self, sub: Sublayer, normed: str) -> str:
        """Builds a feed-forward sublayer's activations."""
        hidden = self.project(sub, normed, 0)
        match self.model.activation:
            case "relu":
                return self.op("Relu", hidden)
            case "gated-gelu":
                gate = self.op("Gelu", hidden, approximate="tanh")
            case "gated-exact-gelu":
                gate = self.op("Gelu", hidden)
            case "gated-silu":
                gate = self.op("Mul", hidden, self.op("Sigmoid", hidden))
            case "gated-relu":
                gate = self.op("Relu", hidden)
        return self.op("Mul", gate, self.project(sub, normed, 1))

    def attention(self, sub: Sublayer, query: str, keys: str, values: str, bias: str = "") -> str:
        """Builds the heads' outputs. `bias` is added to the logits."""
        if not bias:
            return self._multi_head_attention(sub, 1, query, keys, values)[0]
        return self._multi_head_attention(sub, 1, query, keys, values, "", "", bias)[0]

    def attention_with_past(
        self, sub: Sublayer, query: str, new: list[str], bias: str, past: list[str]
    ) -> list[str]:
        """Like `attention`, over `past` and `new` keys and values. It also returns them joined."""
        return self._multi_head_attention(sub, 3, query, *new, "", "", bias, *past)

    def causal_bias_table(self, unseen: float) -> Tensor:
        """Returns the decoder's position bias [H, distance].

        Two columns follow the distances, so that NO_POSITION (-2) picks zero, the bias of a prefix
        without positions, and MASKED (-1) picks `unseen`.
        """
        decoder = self.model.decoder
        by_distance = decoder.positions[:, : decoder.max_distance + 1].flip(1)
        return F.pad(F.pad(by_distance, (0, 1)), (0, 1), value=unseen)

    def select_heads(self, sub: Sublayer, bias: str) -> str:
        """Takes the sublayer's remaining heads from a position bias [1, H, queries, keys]."""
        if len(sub.units) == self.model.shape.heads:
            return bias
        return self.op("Gather", bias, sub.units, axis=1)

    def mask_by_section(
        self, values: str, kept: Tensor, sections: str, axis: int | None = None
    ) -> str:
        """Zeroes what the table `kept` denies to each token's section.

        The table has the sections along `axis`, by default its first.
        """
        if kept.all():
            return values
        return self.op("Mul", values, self.op("Gather", kept.float(), sections, axis=axis))

    def _multi_head_attention(self, sub: Sublayer, outputs: int, *inputs: str) -> list[str]:
        # The inputs that callers leave empty are the projections' bias and a padding mask.
        # T5 does not divide its logits by the root of the head's width.
        return self.ops("MultiHeadAttention", outputs, *inputs, num_heads=len(sub.units), scale=1.0)
