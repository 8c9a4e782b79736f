"""The decoder's graphs: one step over a tree of tokens, and the whole output layer."""

import torch
from onnx import TensorProto

from compress.export.bundle.int8 import quantise_table
from compress.export.bundle.layers import Layers, Source
from compress.model.t5 import Sublayer

_INT64 = TensorProto.INT64


def decoder_graph(source: Source) -> Layers:
    """`kept` picks the cache entries that were accepted. `distances` says how far back each key
    is from each new token, or is UNSEEN or UNPLACED."""
    graph = Layers(source)
    decoder = source.model.decoder
    states = graph.input("states", 1, "new", graph.width)
    graph.input("kept", "accepted", dtype=_INT64)
    distances = graph.input("distances", "new", "keys", dtype=_INT64)
    shortlist = graph.input("shortlist", "candidates", graph.width)
    table = graph.causal_positions(-torch.inf)
    nearer = graph.op("Min", distances, table.shape[1] - 3)
    bias = graph.op("Gather", table[None], nearer, axis=2)

    def change(sub: Sublayer, normed: str) -> str:
        if sub.module == "decoder.self":
            return _attend_to_past(graph, sub, normed, bias)
        if sub.module == "decoder.cross":
            return _attend_to_input(graph, sub, normed)
        return graph.feed_forward(sub, normed)

    final = graph.op("Squeeze", graph.stack(decoder, states, change), [0])
    # The shortlist is on the left, since the right side of a product is repacked at each call.
    best = graph.op("ArgMax", graph.op("Gemm", shortlist, final, transB=1), axis=0, keepdims=0)
    graph.output("best", best, _INT64)
    graph.output("final", final)
    return graph


def output_graph(source: Source) -> Layers:
    graph, table = Layers(source), source.model.unembedding
    graph.scope = "output"
    final = graph.input("final", "tokens", graph.width)
    if source.precision == "fp32":
        scores = graph.op("Gemm", final, table, transB=1)
    else:
        values, scales = quantise_table(table)
        layout = {"N": len(table), "K": graph.width, "block_size": values.shape[2], "bits": 8}
        scores = graph.op("MatMulNBits", final, values, scales, accuracy_level=4, **layout)
    graph.output("logits", scores)
    return graph


def _pairs(graph: Layers, sub: Sublayer, kind: str) -> list[str]:
    shape = (1, len(sub.units), kind, sub.output.shape[1])
    return [graph.input(f"{kind}.{sub.layer}.{part}", *shape) for part in ("keys", "values")]


def _attend_to_past(graph: Layers, sub: Sublayer, normed: str, bias: str) -> str:
    new = graph.fused_projections(sub, normed)
    past = [graph.op("Gather", part, "kept", axis=2) for part in _pairs(graph, sub, "past")]
    own_bias = graph.own_heads(sub, bias)
    mixed, keys, values = graph.attention(sub, *new, "", "", own_bias, *past, outputs=3)
    graph.output(f"present.{sub.layer}.keys", keys)
    graph.output(f"present.{sub.layer}.values", values)
    return graph.emit(sub, mixed)


def _attend_to_input(graph: Layers, sub: Sublayer, normed: str) -> str:
    inputs = [graph.project(sub, normed, 0), *_pairs(graph, sub, "cross")]
    if sub.blocked.any():
        mask = graph.input(f"cross.{sub.layer}.bias", 1, len(sub.units), 1, "cross")
        rows = graph.op("Concat", graph.op("Shape", "distances", end=1), [1], axis=0)
        inputs += ["", "", graph.op("Expand", mask, rows)]
    return graph.emit(sub, graph.attention(sub, *inputs)[0])
