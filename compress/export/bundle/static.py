"""The GPU's graphs. They hold no shape arithmetic and no uneven Concat or Split, so that every
node runs on the device and a whole pass replays as one CUDA graph.

Inputs are padded, with the self-node's section number, and leave room in front for a prefix.
A section's cuts stay masks: on a GPU, leaving out part of a product saves no launch.
"""

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from compress.decoding.speculative.drafter import MAX_GUESSES
from compress.export.bundle.layers import Layers, Source
from compress.model.t5 import PREFIX, SCHEMA, TEXT, Sublayer
from compress.runtime.cuda import PADDING, cache_size

_HIDDEN = -30_000.0
"""Finite, since a fused kernel can make NaN of a tile that holds nothing but -inf."""
_INT32 = TensorProto.INT32
_ROWS = [TEXT, SCHEMA, SCHEMA, SCHEMA]
"""What is no token is given the schema's row of each table."""


def encoder_graph(source: Source) -> Layers:
    """`offsets` is each key's place in the position bias, for each query."""
    graph = _Static(source)
    tokens = graph.input("input", "batch", "length", dtype=_INT32)
    offsets = graph.input("offsets", "length", "length", dtype=_INT32)
    positions = graph.op(
        "Gather", F.pad(graph.model.encoder.positions, (0, 1))[None], offsets, axis=2
    )
    rows = graph.op("Unsqueeze", "sections", [2])

    def prefixed(sub: Sublayer, *pairs: str) -> list[str]:
        """The prefix's places hold the tokens 0, 1, 2 and so on."""
        if sub.prefix is None:
            return list(pairs)
        entries = graph.op("Min", tokens, np.int32(sub.prefix_length - 1))
        front = graph.op("Equal", rows, np.int32(PREFIX))
        return [
            graph.op("Where", front, graph.op("Gather", table, entries), own)
            for table, own in zip(sub.prefix.transpose(1, 2).flatten(2), pairs, strict=True)
        ]

    def change(sub: Sublayer, normed: str) -> str:
        if not sub.attends:
            return graph.emit(
                sub, graph.by_section(graph.channels(sub, normed), sub.serves.T[_ROWS])
            )
        query, *pairs = graph.fused_projections(sub, normed)
        keys, values = prefixed(sub, *pairs)
        bias = graph.op("Add", graph.own_heads(sub, positions), graph.hidden(sub, rows))
        mixed, for_schema = (
            graph.attention(sub, query, keys, graph.kept(sub, section, values), "", "", bias)[0]
            for section in (TEXT, SCHEMA)
        )
        if mixed != for_schema:
            mixed = graph.op("Where", graph.op("Equal", rows, np.int32(TEXT)), mixed, for_schema)
        return graph.emit(sub, mixed)

    memory = graph.stack(
        graph.model.encoder, graph.op("Gather", graph.model.embedding, tokens), change
    )
    for sub in graph.model.decoder.sublayers:
        if sub.module == "decoder.cross":
            graph.scope = sub.name
            keys, values = prefixed(sub, *(graph.project(sub, memory, part) for part in (1, 2)))
            graph.output(f"cross.{sub.layer}.keys", keys)
            graph.output(f"cross.{sub.layer}.values", graph.kept(sub, TEXT, values))
    return graph


def decoder_graph(source: Source) -> Layers:
    """One step over a tree of tokens. Their keys go into the cache's `slots`, in place, and
    `distances` says how far back each slot is from each token, or is UNSEEN or UNPLACED."""
    graph = _Static(source)
    tokens = graph.input("tokens", "batch", MAX_GUESSES, dtype=_INT32)
    size = cache_size(
        max(
            (s.prefix_length for s in graph.model.sublayers if s.module == "decoder.self"),
            default=0,
        )
    )
    slots = graph.input("slots", "batch", MAX_GUESSES, 1, dtype=_INT32)
    distances = graph.input("distances", "batch", MAX_GUESSES, size, dtype=_INT32)
    bias = graph.heads_first(graph.causal_positions(_HIDDEN), distances)

    def change(sub: Sublayer, normed: str) -> str:
        if not sub.attends:
            return graph.feed_forward(sub, normed)
        parts, width = ("keys", "values"), len(sub.output.flatten(0, 1))
        if sub.module == "decoder.cross":
            query, mask = graph.project(sub, normed, 0), graph.hidden(sub, None)
            pairs = [graph.input(f"cross.{sub.layer}.{p}", "batch", "length", width) for p in parts]
        else:
            query, *new = graph.fused_projections(sub, normed)
            mask = graph.own_heads(sub, bias)
            # ScatterND would copy each row on one thread of the GPU.
            places = graph.op("Expand", slots, [width])
            past = [graph.input(f"past.{sub.layer}.{p}", "batch", size, width) for p in parts]
            pairs = [
                graph.output(
                    f"present.{sub.layer}.{part}",
                    graph.op("ScatterElements", old, places, own, axis=1),
                )
                for part, old, own in zip(parts, past, new, strict=True)
            ]
        return graph.emit(sub, graph.attention(sub, query, *pairs, "", "", mask)[0])

    states = graph.op("Gather", graph.model.embedding, tokens)
    final = graph.op("Reshape", graph.stack(graph.model.decoder, states, change), [-1, graph.width])
    scores = graph.op("Gemm", final, graph.model.unembedding, transB=1)
    graph.output("best", graph.op("ArgMax", scores, axis=1, keepdims=0), TensorProto.INT64)
    graph.output("final", final)
    return graph


class _Static(Layers):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.input("sections", "batch", "length", dtype=_INT32)

    def heads_first(self, table: Tensor, entries: str) -> str:
        """[batch, U, queries, keys], from a table [U, entry]."""
        return self.op("Transpose", self.op("Gather", table, entries, axis=1), perm=[1, 0, 2, 3])

    def hidden(self, sub: Sublayer, rows: str | None) -> str:
        """The bias that hides padding and logits cuts. `rows` are the queries' sections."""
        blocked = sub.blocked[:, _ROWS].index_fill(2, torch.tensor(PADDING), True)
        starts = (
            self.op("Mul", rows, np.int32(len(_ROWS)))
            if rows
            else np.zeros((MAX_GUESSES, 1), np.int32)
        )
        entries = self.op("Add", self.op("Unsqueeze", "sections", [1]), starts)
        return self.heads_first(blocked.flatten(1) * _HIDDEN, entries)

    def kept(self, sub: Sublayer, section: int, values: str) -> str:
        """The values that weights cuts leave to that section's queries."""
        table = ~sub.zeroed[:, section].T.repeat_interleave(sub.output.shape[1], 1)
        return self.by_section(values, table)

    def by_section(self, values: str, kept: Tensor) -> str:
        """`kept` is [section, the values' width]."""
        if kept.all():
            return values
        return self.op("Mul", values, self.op("Gather", kept.float(), "sections"))
