"""The GPU's graphs, whose shapes are static.

They hold no shape arithmetic and no uneven Concat or Split, so that every node runs on the device
and a whole pass replays as one CUDA graph.

Inputs leave room in front for a prefix. Their padding takes the self-node's section number.
A section's cuts stay masks: on a GPU, leaving out part of a product saves no launch.
"""

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto
from torch import Tensor

from compress.decoding.speculative.drafter import MAX_DRAFT_NODES
from compress.export.t5_graph import GraphSource, T5Graph, kv_names
from compress.model.t5 import PREFIX, SCHEMA, TEXT, Sublayer
from compress.runtime.cuda import PADDING, cache_size

_MASKED = -30_000.0
"""A masked logit. Finite, since a fused kernel can make NaN of a tile of nothing but -inf."""
_INT32 = TensorProto.INT32
_QUERY_SECTIONS = [TEXT, SCHEMA, SCHEMA, SCHEMA]
"""Whose cuts a query is under, by its section number. Padding and the prefix take the schema's."""


def encoder_graph(source: GraphSource) -> T5Graph:
    """Builds the encoder. Its outputs are the decoder's `cross.*` inputs.

    `offsets` is each key's column in the position bias, for each query. It is -1 for a prefix,
    which picks an added column of zeros.
    """
    graph, model = _StaticGraph(source), source.model
    tokens = graph.input("input", "batch", "length", dtype=_INT32)
    offsets = graph.input("offsets", "length", "length", dtype=_INT32)
    bias_table = F.pad(model.encoder.positions, (0, 1))
    position_bias = graph.op("Gather", bias_table[None], offsets, axis=2)
    token_sections = graph.op("Unsqueeze", "sections", [2])

    def with_prefix(sub: Sublayer, keys_values: list[str]) -> list[str]:
        """Fills in the learned prefix, whose positions hold the token ids 0, 1, 2 and so on."""
        if sub.prefix is None:
            return keys_values
        entries = graph.op("Min", tokens, np.int32(sub.prefix_length - 1))
        in_prefix = graph.op("Equal", token_sections, np.int32(PREFIX))
        tables = sub.prefix.transpose(1, 2).flatten(2)
        return [
            graph.op("Where", in_prefix, graph.op("Gather", table, entries), projected)
            for table, projected in zip(tables, keys_values, strict=True)
        ]

    def attend(sub: Sublayer, normed: str) -> str:
        query, *keys_values = graph.project_qkv(sub, normed)
        keys, values = with_prefix(sub, keys_values)
        head_bias = graph.select_heads(sub, position_bias)
        bias = graph.op("Add", head_bias, graph.logits_mask(sub, token_sections))
        as_text = graph.attention(sub, query, keys, graph.mask_values(sub, TEXT, values), bias)
        as_schema = graph.attention(sub, query, keys, graph.mask_values(sub, SCHEMA, values), bias)
        # Where both sections have the same weights cuts, the graph built one node for both.
        if as_text == as_schema:
            return as_text
        in_text = graph.op("Equal", token_sections, np.int32(TEXT))
        return graph.op("Where", in_text, as_text, as_schema)

    def build_sublayer(sub: Sublayer, normed: str) -> str:
        if sub.attends:
            activations = attend(sub, normed)
        else:
            served = sub.serves.T[_QUERY_SECTIONS]
            activations = graph.mask_by_section(graph.channels(sub, normed), served, "sections")
        return graph.project_out(sub, activations)

    memory = graph.stack(model.encoder, graph.op("Gather", model.embedding, tokens), build_sublayer)
    for sub in model.cross_attention:
        graph.scope = sub.name
        keys, values = with_prefix(sub, graph.project_memory(sub, memory))
        keys_name, values_name = kv_names(f"cross.{sub.layer}")
        graph.output(keys_name, keys)
        graph.output(values_name, graph.mask_values(sub, TEXT, values))
    return graph


def decoder_graph(source: GraphSource) -> T5Graph:
    """Builds one decoding step over a tree of tokens.

    Their keys and values go into the cache's `slots`, in place. `distances` says how far back each
    slot is from each token, or is MASKED or NO_POSITION.
    """
    graph, model = _StaticGraph(source), source.model
    slot_count = cache_size(model.prefix_length("decoder.self"))
    tokens = graph.input("tokens", "batch", MAX_DRAFT_NODES, dtype=_INT32)
    slots = graph.input("slots", "batch", MAX_DRAFT_NODES, 1, dtype=_INT32)
    distances = graph.input("distances", "batch", MAX_DRAFT_NODES, slot_count, dtype=_INT32)
    position_bias = graph.look_up_bias(graph.causal_bias_table(_MASKED), distances)

    def self_attention(sub: Sublayer, query: str, new: list[str]) -> str:
        width = sub.output.shape[:2].numel()
        bias = graph.select_heads(sub, position_bias)
        # ScatterND would copy each row on one thread of the GPU.
        indices = graph.op("Expand", slots, [width])
        past = graph.kv_inputs(f"past.{sub.layer}", "batch", slot_count, width)
        present = kv_names(f"present.{sub.layer}")
        for name, cached, update in zip(present, past, new, strict=True):
            graph.output(name, graph.op("ScatterElements", cached, indices, update, axis=1))
        keys, values = present
        return graph.attention(sub, query, keys, values, bias)

    def cross_attention(sub: Sublayer, query: str) -> str:
        width = sub.output.shape[:2].numel()
        keys, values = graph.kv_inputs(f"cross.{sub.layer}", "batch", "length", width)
        return graph.attention(sub, query, keys, values, graph.logits_mask(sub, None))

    states = graph.op("Gather", model.embedding, tokens)
    decoded = graph.decoder(states, self_attention, cross_attention)
    final = graph.op("Reshape", decoded, [-1, graph.width])
    logits = graph.op("Gemm", final, model.unembedding, transB=1)
    graph.step_outputs(graph.op("ArgMax", logits, axis=1, keepdims=0), final)
    return graph


class _StaticGraph(T5Graph):
    """A graph over a padded batch, which masks by the input tokens' `sections`."""

    def __init__(self, source: GraphSource) -> None:
        super().__init__(source)
        self.input("sections", "batch", "length", dtype=_INT32)

    def look_up_bias(self, table: Tensor, entries: str) -> str:
        """Builds a bias [batch, U, queries, keys] from a table [U, entry]."""
        return self.op("Transpose", self.op("Gather", table, entries, axis=1), perm=[1, 0, 2, 3])

    def logits_mask(self, sub: Sublayer, query_sections: str | None) -> str:
        """Builds the bias that hides padding and logits cuts.

        Without `query_sections`, the queries are the decoder's, which count as the section TEXT.
        """
        blocked = sub.blocked[:, _QUERY_SECTIONS].index_fill(2, torch.tensor(PADDING), True)
        # The table is flattened, so a query's section picks a row and a key's a column in it.
        row_starts: str | np.ndarray
        if query_sections is None:
            row_starts = np.zeros((MAX_DRAFT_NODES, 1), np.int32)
        else:
            row_starts = self.op("Mul", query_sections, np.int32(blocked.shape[2]))
        entries = self.op("Add", self.op("Unsqueeze", "sections", [1]), row_starts)
        return self.look_up_bias(blocked.flatten(1) * _MASKED, entries)

    def mask_values(self, sub: Sublayer, section: int, values: str) -> str:
        """Zeroes the values [batch, keys, U * W] that weights cuts take from that section."""
        kept = ~sub.zeroed[:, section].T.repeat_interleave(sub.output.shape[1], 1)
        return self.mask_by_section(values, kept, "sections")
