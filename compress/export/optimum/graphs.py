"""The three graphs of optimum's layout for an encoder-decoder model.

They take padded batches of token ids. In fp32 they have standard operators alone.
"""

from itertools import zip_longest

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from compress.export import int8
from compress.export.t5_graph import GraphSource, SublayerBuilder, T5Graph
from compress.model.t5 import Stack, Sublayer

_MASKED = -1e9
_INT64 = TensorProto.INT64
_TYPICAL_INPUT_TOKENS = 170


def encoder_graph(source: GraphSource) -> T5Graph:
    graph, encoder = _StandardGraph(source, _TYPICAL_INPUT_TOKENS), source.model.encoder
    ids = graph.input("input_ids", "batch_size", "encoder_sequence_length", dtype=_INT64)
    positions = graph.count_up(0, graph.size(ids, 1))
    position_bias = graph.position_bias(encoder.positions, encoder, positions, positions)
    bias = graph.op("Add", position_bias, graph.padding_bias("attention_mask"))

    def build_sublayer(sub: Sublayer, normed: str) -> str:
        if not sub.attends:
            return graph.project_out(sub, graph.channels(sub, normed))
        query, *pair = (graph.by_head(sub, part) for part in graph.project_qkv(sub, normed))
        return graph.project_out(sub, graph.attend(query, pair, graph.select_heads(sub, bias)))

    graph.output("last_hidden_state", graph.stack(encoder, graph.embed(ids), build_sublayer))
    return graph


def decoder_graph(source: GraphSource, with_past: bool) -> T5Graph:
    """Builds the first step, which projects cross-attention's keys and values, or a later one.

    optimum pairs the nth self-attention's cache with the nth cross-attention's. Where one sort has
    lost more sublayers than the other, a placeholder stands in each gap.
    """
    graph, model = _StandardGraph(source), source.model
    ids = graph.input("input_ids", "batch_size", "decoder_sequence_length", dtype=_INT64)
    padding = graph.padding_bias("encoder_attention_mask")
    self_attention = [sub for sub in model.decoder.sublayers if sub.module == "decoder.self"]
    slots = [
        (f"{number}.{side}", sub)
        for number, pair in enumerate(zip_longest(self_attention, model.cross_attention))
        for side, sub in zip(("decoder", "encoder"), pair, strict=True)
    ]
    cache: dict[Sublayer | None, list[str]] = {}
    if with_past:
        cache = {sub: graph.cache_inputs(name, sub) for name, sub in slots}
    else:
        shape = ("batch_size", "encoder_sequence_length", graph.width)
        memory = graph.input("encoder_hidden_states", *shape)
        for sub in model.cross_attention:
            cache[sub] = [graph.by_head(sub, part) for part in graph.project_memory(sub, memory)]

    before = graph.size(cache[self_attention[0]][0], 2) if with_past and self_attention else 0
    after = graph.op("Add", graph.size(ids, 1), before)
    # A key after its query is clipped to the last column, which masks it.
    causal = F.pad(
        model.decoder.positions[:, : model.decoder.max_distance + 1], (0, 1), value=_MASKED
    )
    position_bias = graph.position_bias(
        causal, model.decoder, graph.count_up(before, after), graph.count_up(0, after)
    )

    def attend_to_self(sub: Sublayer, query: str, new: list[str]) -> str:
        pair = [graph.by_head(sub, part) for part in new]
        if with_past:
            pair = [
                graph.op("Concat", *both, axis=2) for both in zip(cache[sub], pair, strict=True)
            ]
        cache[sub] = pair
        return graph.attend(graph.by_head(sub, query), pair, graph.select_heads(sub, position_bias))

    def attend_to_input(sub: Sublayer, query: str) -> str:
        return graph.attend(graph.by_head(sub, query), cache[sub], padding)

    final = graph.decoder(graph.embed(ids), attend_to_self, attend_to_input)
    graph.output("logits", graph.output_layer(final))
    placeholder = graph.op("Unsqueeze", graph.op("Cast", ids, to=TensorProto.FLOAT), [1, 3])
    for name, sub in slots:
        if not with_past or name.endswith("decoder"):
            keys, values = cache[sub] if sub else (placeholder, placeholder)
            graph.output(f"present.{name}.key", keys)
            graph.output(f"present.{name}.value", values)
    return graph


class _StandardGraph(T5Graph):
    """T5's blocks without onnxruntime's fused operators. It fuses the norms again as it loads."""

    def normalise(self, states: str, weight: Tensor) -> str:
        mean_square = self.op("ReduceMean", self.op("Pow", states, np.float32(2)), [-1])
        root = self.op("Sqrt", self.op("Add", mean_square, np.float32(self.model.epsilon)))
        return self.op("Mul", weight, self.op("Div", states, root))

    def stack(self, stack: Stack, states: str, build_sublayer: SublayerBuilder) -> str:
        for sub in stack.sublayers:
            self.scope = sub.name
            update = build_sublayer(sub, self.normalise(states, sub.norm))
            if sub.bias is not None:
                update = self.op("Add", update, sub.bias)
            states = self.op("Add", states, update)
        self.scope = "output"
        return self.normalise(states, stack.norm)

    def embed(self, ids: str) -> str:
        if self._source.precision != "int8":
            return self.op("Gather", self.model.embedding, ids)
        values, scales = int8.quantise_table(self.model.embedding)
        blocks = self.op("Cast", self.op("Gather", values, ids), to=TensorProto.FLOAT)
        signed = self.op("Sub", blocks, np.float32(128))
        rows = self.op("Mul", signed, self.op("Gather", scales[..., None], ids))
        return self.op("Reshape", rows, [0, 0, self.width])

    def cache_inputs(self, name: str, sub: Sublayer | None) -> list[str]:
        heads, head_width = sub.output.shape[:2] if sub else (1, 1)
        shape = ("batch_size", heads, f"length.{name}", head_width)
        return [self.input(f"past_key_values.{name}.{part}", *shape) for part in ("key", "value")]

    def size(self, value: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", value), axis)

    def count_up(self, start: str | int, end: str) -> str:
        return self.op("Range", start, end, 1)

    def position_bias(self, table: Tensor, stack: Stack, queries: str, keys: str) -> str:
        """Builds [1, H, queries, keys] from a table whose first column is the farthest back."""
        offsets = self.op("Sub", keys, self.op("Unsqueeze", queries, [1]))
        columns = self.op("Add", offsets, stack.max_distance)
        clipped = self.op("Min", self.op("Max", columns, 0), table.shape[1] - 1)
        return self.op("Gather", table[None], clipped, axis=2)

    def padding_bias(self, name: str) -> str:
        """Adds the input's attention mask, and builds its bias [batch, 1, 1, keys]."""
        mask = self.input(name, "batch_size", "encoder_sequence_length", dtype=_INT64)
        return self.op("Unsqueeze", self.op("Gather", torch.tensor([_MASKED, 0]), mask), [1, 2])

    def by_head(self, sub: Sublayer, states: str) -> str:
        """Reshapes [batch, tokens, U * W] to [batch, U, tokens, W]."""
        split = self.op("Reshape", states, [0, 0, *sub.output.shape[:2]])
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, query: str, pair: list[str], bias: str) -> str:
        keys, values = pair
        logits = self.op("MatMul", query, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        heads = self.op("MatMul", self.op("Softmax", self.op("Add", logits, bias)), values)
        return self.op("Reshape", self.op("Transpose", heads, perm=[0, 2, 1, 3]), [0, 0, -1])
