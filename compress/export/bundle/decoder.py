"""The CPU's decoder graphs: one step over a tree of tokens, and the whole output layer."""

import torch
from onnx import TensorProto

from compress.decoding.speculative.shortlist import SURE_RANK
from compress.export.t5_graph import GraphSource, T5Graph
from compress.model.t5 import Sublayer

_TYPICAL_TOKENS = 10


def decoder_graph(source: GraphSource) -> T5Graph:
    """Builds one decoding step, which scores only a `shortlist` of the output layer's rows.

    `kept` picks the cache entries that were accepted. `distances` says how far back each key is
    from each new token, or is MASKED or NO_POSITION. `gap` tells whether the shortlist was enough.
    """
    graph = T5Graph(source, _TYPICAL_TOKENS)
    states = graph.input("states", 1, "new", graph.width)
    kept = graph.input("kept", "accepted", dtype=TensorProto.INT64)
    distances = graph.input("distances", "new", "keys", dtype=TensorProto.INT64)
    shortlist = graph.input("shortlist", "candidates", graph.width)
    clamped = graph.op("Min", distances, source.model.decoder.max_distance)
    position_bias = graph.op("Gather", graph.causal_bias_table(-torch.inf)[None], clamped, axis=2)

    def cache_inputs(sub: Sublayer, kind: str) -> list[str]:
        heads, head_width = sub.output.shape[:2]
        return graph.kv_inputs(f"{kind}.{sub.layer}", 1, heads, kind, head_width)

    def self_attention(sub: Sublayer, query: str, new: list[str]) -> str:
        past = [graph.op("Gather", cached, kept, axis=2) for cached in cache_inputs(sub, "past")]
        bias = graph.select_heads(sub, position_bias)
        attended, *present = graph.attention_with_past(sub, query, new, bias, past)
        graph.kv_outputs(f"present.{sub.layer}", present)
        return attended

    def cross_attention(sub: Sublayer, query: str) -> str:
        keys, values = cache_inputs(sub, "cross")
        if not sub.blocked.any():
            return graph.attention(sub, query, keys, values)
        mask = graph.input(f"cross.{sub.layer}.bias", 1, len(sub.units), 1, "cross")
        row_per_token = graph.op("Concat", graph.op("Shape", distances, end=1), [1], axis=0)
        return graph.attention(sub, query, keys, values, graph.op("Expand", mask, row_per_token))

    final = graph.op("Squeeze", graph.decoder(states, self_attention, cross_attention), [0])
    # The shortlist is on the left, since the right side of a product is repacked at each call.
    logits = graph.op("Gemm", shortlist, final, transB=1)
    graph.step_outputs(graph.op("ArgMax", logits, axis=0, keepdims=0), final)
    top, _ = graph.ops("TopK", 2, logits, [SURE_RANK], axis=0)
    graph.output("gap", graph.op("Sub", graph.op("Gather", top, 0), graph.op("Gather", top, -1)))
    return graph


def output_graph(source: GraphSource) -> T5Graph:
    """Builds the output layer over the whole vocabulary."""
    graph = T5Graph(source)
    graph.scope = "output"
    graph.output("logits", graph.output_layer(graph.input("final", "tokens", graph.width)))
    return graph
