"""The CPU's encoder graphs: one for what depends on the schema alone, and one for the rest."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto
from torch import Tensor

from compress.export.t5_graph import KEY, QUERY, VALUE, GraphSource, T5Graph, kv_names
from compress.model.t5 import PREFIX, SCHEMA, T5, TEXT, Sublayer
from compress.records.manifest import ENCODED

_TYPICAL_TOKENS = 64
_END = [2**62]
"""A Slice's end that is past any axis."""

KVHook = Callable[[Sublayer, list[str]], list[str]]
"""Given the keys and values of the tokens at hand, returns those of all that they attend to."""


def stages(model: T5) -> list[int]:
    """The layers before which the schema is filtered, or loses tokens."""
    layers = {layer for _, layer in model.exits}
    if model.cached_layers and model.cached_depth:
        layers.add(model.cached_layers)
    return sorted(layers)


def _fully_cached(model: T5) -> bool:
    """Whether the cache can hold the schema's part of cross-attention's keys and values too."""
    return 0 < model.cached_depth == len(model.encoder.sublayers) and not stages(model)


def schema_graph(source: GraphSource) -> T5Graph:
    """Builds the first sublayers over the schema alone, for the encoder's `cached.*` inputs."""
    graph, depth = _EncoderGraph(source), source.model.cached_depth
    sublayers = source.model.encoder.sublayers
    states = graph.input("states", 1, "schema", graph.width)

    def output_cached(sub: Sublayer, keys_values: list[str]) -> list[str]:
        graph.kv_outputs(f"cached.{sub.name}", keys_values)
        return keys_values

    states = graph.run(sublayers[:depth], states, (SCHEMA,), output_cached)
    if _fully_cached(source.model):
        graph.cross_keys_values(states, output_cached)
    else:
        graph.output("cached.states", states)
    return graph


def encoder_graph(source: GraphSource) -> T5Graph:
    """Builds the encoder, less what is cached.

    Its outputs are the decoder's `cross.*` inputs, and its last states, for the draft head.
    """
    graph, depth = _EncoderGraph(source), source.model.cached_depth
    sublayers = source.model.encoder.sublayers
    states = graph.input("states", 1, "given", graph.width)

    def append_cached(sub: Sublayer, keys_values: list[str]) -> list[str]:
        heads, head_width = sub.output.shape[:2]
        cached = graph.kv_inputs(f"cached.{sub.name}", 1, heads, "schema", head_width)
        return graph.concat_tokens(keys_values, cached)

    fully_cached = _fully_cached(source.model)
    states = graph.run(sublayers[:depth], states, (TEXT,), append_cached)
    if depth and not fully_cached:
        schema_states = graph.input("cached.states", 1, "schema", graph.width)
        states = graph.op("Concat", states, schema_states, axis=1)
    remaining = sublayers[depth:]
    for layer in stages(source.model):
        below = [sub for sub in remaining if sub.layer < layer]
        remaining = remaining[len(below) :]
        states = graph.begin_stage(layer, graph.run(below, states, (TEXT, SCHEMA), _unchanged))
    states = graph.run(remaining, states, (TEXT, SCHEMA), _unchanged)
    if not fully_cached:
        graph.output(ENCODED, states)
    cross = graph.cross_keys_values(states, append_cached if fully_cached else _unchanged)
    # The decoder's queries count as the section TEXT.
    for sub, keys_values in cross.items():
        keys, values, sections = graph.with_prefix(sub, keys_values)
        keys_name, values_name = kv_names(f"cross.{sub.layer}")
        graph.output(keys_name, keys)
        graph.output(values_name, graph.mask_values(sub, TEXT, sections, values))
        if sub.blocked.any():
            graph.output(f"cross.{sub.layer}.bias", graph.logits_mask(sub, TEXT, sections))
    return graph


def _unchanged(sub: Sublayer, keys_values: list[str]) -> list[str]:
    return keys_values


class _EncoderGraph(T5Graph):
    """An encoder over one unpadded input, which skips the work that a section's cuts remove.

    `present` lists the sections whose tokens the states hold. The question's come first.
    """

    def __init__(self, source: GraphSource) -> None:
        super().__init__(source, _TYPICAL_TOKENS)
        self._describe_tokens("")

    def begin_stage(self, layer: int, states: str) -> str:
        """Keeps the tokens that the input `kept.LAYER` lists, for the layers from there on."""
        self.scope = f"tokens.{layer}"
        self._describe_tokens(f".{layer}")
        kept = self.input(f"kept.{layer}", f"tokens.{layer}", dtype=TensorProto.INT64)
        return self.op("Gather", states, kept, axis=1)

    def _describe_tokens(self, suffix: str) -> None:
        """Adds the inputs that give the tokens' positions and sections."""
        heads, tokens = self.model.shape.heads, f"tokens{suffix}"
        self._bias = self.input(f"bias{suffix}", 1, heads, f"queries{suffix}", tokens)
        self._sections = self.input(f"sections{suffix}", tokens, dtype=TensorProto.INT64)
        self._text_length = self.input(f"text_length{suffix}", 1, dtype=TensorProto.INT64)

    def run(
        self, sublayers: Sequence[Sublayer], states: str, present: tuple[int, ...], hook: KVHook
    ) -> str:
        for sub in sublayers:
            self.scope = sub.name
            normed = self.normalise(states, sub.norm)
            if sub.attends:
                states = self._add_attention(sub, states, normed, present, hook)
            else:
                states = self._add_feed_forward(sub, states, normed, present)
            if sub.bias is not None:
                states = self.op("Add", states, sub.bias)
        return states

    def cross_keys_values(self, states: str, hook: KVHook) -> dict[Sublayer, list[str]]:
        """Builds each cross-attention's keys and values, from the encoder's last states."""
        memory = self.normalise(states, self.model.encoder.norm)
        cross = {}
        for sub in self.model.cross_attention:
            self.scope = sub.name
            projected = self.project_memory(sub, memory)
            cross[sub] = hook(sub, [self._split_heads(sub, part) for part in projected])
        return cross

    def concat_tokens(self, first: Sequence[str | ArrayLike], second: list[str]) -> list[str]:
        """Joins two pairs of keys and values [1, U, tokens, W]."""
        return [self.op("Concat", a, b, axis=2) for a, b in zip(first, second, strict=True)]

    def with_prefix(self, sub: Sublayer, keys_values: list[str]) -> list[str]:
        """Returns the keys, the values and their sections, with any learned prefix in front."""
        if sub.prefix is None:
            return [*keys_values, self._sections]
        sections = self.op("Concat", [PREFIX] * sub.prefix_length, self._sections, axis=0)
        return [*self.concat_tokens(list(sub.prefix[:, None]), keys_values), sections]

    def logits_mask(self, sub: Sublayer, section: int, key_sections: str) -> str:
        """Builds the bias [1, U, 1, keys] of the logits cuts on that section's queries."""
        table = np.where(sub.blocked[:, section], -np.inf, 0).astype(np.float32)
        return self.op("Gather", table[None, :, None], key_sections, axis=3)

    def mask_values(self, sub: Sublayer, section: int, key_sections: str, values: str) -> str:
        """Zeroes the values [1, U, keys, W] that weights cuts take from that section's queries."""
        kept = ~sub.zeroed[None, :, section, :, None]
        return self.mask_by_section(values, kept, key_sections, axis=2)

    def _split_heads(self, sub: Sublayer, states: str) -> str:
        """Reshapes [1, tokens, U * W] to [1, U, tokens, W]."""
        split = self.op("Reshape", states, [1, -1, *sub.output.shape[:2]])
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def _slice_section(self, value: str, section: int, axis: int = 1) -> str:
        if section == TEXT:
            return self.op("Slice", value, [0], self._text_length, [axis])
        return self.op("Slice", value, self._text_length, _END, [axis])

    def _add_by_section(self, states: str, updates: dict[int, str]) -> str:
        """Adds each section's update to its tokens. One without an update bypasses the sublayer."""
        parts = [self._slice_section(states, section) for section in (TEXT, SCHEMA)]
        for section, update in updates.items():
            parts[section] = self.op("Add", parts[section], update)
        return self.op("Concat", *parts, axis=1) if updates else states

    def _add_feed_forward(
        self, sub: Sublayer, states: str, normed: str, present: tuple[int, ...]
    ) -> str:
        """Runs the channels that serve every section on all tokens, and the rest by section."""

        def feed_forward(kept: Tensor, tokens: str) -> str:
            selected = sub.select(kept)
            return self.project_out(selected, self.channels(selected, tokens))

        common = sub.serves[:, present].all(1)
        if common.any():
            states = self.op("Add", states, feed_forward(common, normed))
        updates = {}
        for section in present:
            exclusive = sub.serves[:, section] & ~common
            if exclusive.any():
                updates[section] = feed_forward(exclusive, self._slice_section(normed, section))
        return self._add_by_section(states, updates)

    def _add_attention(
        self, sub: Sublayer, states: str, normed: str, present: tuple[int, ...], hook: KVHook
    ) -> str:
        """Attends with all queries at once if their cuts are the same, and else by section."""
        new = [self._split_heads(sub, self.project(sub, normed, part)) for part in (KEY, VALUE)]
        keys, values, key_sections = self.with_prefix(sub, hook(sub, new))

        def attend(section: int, tokens: str, position_bias: str) -> str:
            bias = self.select_heads(sub, position_bias)
            if sub.prefix_length:
                bias = self.op("Pad", bias, [sub.prefix_length, 0], "", [3])
            # The schema's graph has no question to mask.
            if sub.blocked[:, section, min(present) :].any():
                bias = self.op("Add", bias, self.logits_mask(sub, section, key_sections))
            kept = self.mask_values(sub, section, key_sections, values)
            query = self.project(sub, tokens, QUERY)
            return self.project_out(sub, self.attention(sub, query, keys, kept, bias))

        served = [section for section in present if sub.serves[:, section].any()]
        if served and (sub.cuts_alike(TEXT, SCHEMA) or len(present) == 1):
            bias = self._bias
            if present == (TEXT,):
                bias = self._slice_section(bias, TEXT, axis=2)
            return self.op("Add", states, attend(served[0], normed, bias))
        updates = {}
        for section in served:
            tokens = self._slice_section(normed, section)
            bias = self._slice_section(self._bias, section, axis=2)
            updates[section] = attend(section, tokens, bias)
        return self._add_by_section(states, updates)
