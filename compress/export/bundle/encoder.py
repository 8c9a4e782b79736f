"""The encoder's graphs: one for what depends on the schema alone, and one for the rest."""

from collections.abc import Callable, Sequence

import torch
from onnx import TensorProto

from compress.export.bundle.int8 import MEMORY
from compress.export.bundle.layers import Layers, Source
from compress.model.t5 import PREFIX, T5, Sublayer
from compress.model.t5 import SCHEMA as S
from compress.model.t5 import TEXT as T

_END = [2**62]


def cached_depth(model: T5) -> int:
    """How many of the first sublayers leave the schema's states independent of the question."""
    for depth, sub in enumerate(model.encoder.sublayers):
        if sub.attends and (sub.serves[:, S] & ~sub.blocked[:, S, T]).any():
            return depth
    return len(model.encoder.sublayers)


def schema_graph(source: Source) -> Layers:
    """Its outputs are the `cached.*` inputs of the encoder's graph."""
    graph, depth = _Encoder(source), cached_depth(source.model)
    states = graph.input("states", 1, "schema", graph.width)

    def share(sub: Sublayer, pairs: list[str]) -> list[str]:
        for part, value in zip(("keys", "values"), pairs, strict=True):
            graph.output(f"cached.{sub.name}.{part}", value)
        return pairs

    states = graph.run(source.model.encoder.sublayers[:depth], states, (S,), share)
    if depth < len(source.model.encoder.sublayers):
        graph.output("cached.states", states)
    else:
        graph.cross_pairs(states, share)
    return graph


def encoder_graph(source: Source) -> Layers:
    """Its outputs are the `cross.*` inputs of the decoder's graph."""
    graph, depth = _Encoder(source), cached_depth(source.model)
    sublayers = source.model.encoder.sublayers
    states = graph.input("states", 1, "given", graph.width)

    def extend(sub: Sublayer, pairs: list[str]) -> list[str]:
        shape = (1, len(sub.units), "schema", sub.output.shape[1])
        cached = [graph.input(f"cached.{sub.name}.{part}", *shape) for part in ("keys", "values")]
        return [graph.op("Concat", *both, axis=2) for both in zip(pairs, cached, strict=True)]

    whole = depth == len(sublayers) > 0
    states = graph.run(sublayers[:depth], states, (T,), extend)
    if depth and not whole:
        cached = graph.input("cached.states", 1, "schema", graph.width)
        states = graph.op("Concat", states, cached, axis=1)
    states = graph.run(sublayers[depth:], states, (T, S), _unchanged)
    for sub, pairs in graph.cross_pairs(states, extend if whole else _unchanged).items():
        keys, values, sections = graph.prefixed(sub, pairs)
        graph.output(f"cross.{sub.layer}.keys", keys)
        graph.output(f"cross.{sub.layer}.values", graph.weights_mask(sub, T, sections, values))
        if sub.blocked.any():
            graph.output(f"cross.{sub.layer}.bias", graph.logits_mask(sub, T, sections))
    return graph


Extend = Callable[[Sublayer, list[str]], list[str]]
"""Given the keys and values of the tokens at hand, those of all the tokens that they attend to."""


def _unchanged(sub: Sublayer, pairs: list[str]) -> list[str]:
    return pairs


class _Encoder(Layers):
    """`present` says which sections' tokens a value holds: the question's come first."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.input("bias", 1, self.model.shape.heads, "tokens", "tokens")
        self.input("sections", "tokens", dtype=TensorProto.INT64)
        self.input("text_length", 1, dtype=TensorProto.INT64)

    def run(
        self, sublayers: Sequence[Sublayer], states: str, present: tuple[int, ...], extend: Extend
    ) -> str:
        for sub in sublayers:
            self.scope = sub.name
            normed = self.normalise(states, sub.norm)
            if sub.attends:
                states = self._attend(sub, states, normed, present, extend)
            else:
                states = self._feed_forward(sub, states, normed, present)
        return states

    def cross_pairs(self, states: str, extend: Extend) -> dict[Sublayer, list[str]]:
        memory, pairs = self.normalise(states, self.model.encoder.norm), {}
        for sub in self.model.decoder.sublayers:
            if sub.module == "decoder.cross":
                self.scope = sub.name
                own = [self.linear(MEMORY, memory, part.flatten(0, 1)) for part in sub.inputs[1:]]
                pairs[sub] = extend(sub, [self.by_head(sub, part) for part in own])
        return pairs

    def prefixed(self, sub: Sublayer, pairs: list[str]) -> list[str]:
        """The keys, the values and their sections, with the prefix in front."""
        if sub.prefix is None:
            return [*pairs, "sections"]
        both = zip(sub.prefix[:, None], pairs, strict=True)
        sections = self.op("Concat", [PREFIX] * sub.prefix_length, "sections", axis=0)
        return [*(self.op("Concat", *own, axis=2) for own in both), sections]

    def _rows(self, value: str, section: int, axis: int = 1) -> str:
        span = ([0], "text_length") if section == T else ("text_length", _END)
        return self.op("Slice", value, *span, [axis])

    def _add_by_section(self, states: str, changes: dict[int, str]) -> str:
        """A section without a change bypasses the sublayer."""
        parts = [self._rows(states, section) for section in (T, S)]
        for section, change in changes.items():
            parts[section] = self.op("Add", parts[section], change)
        return self.op("Concat", *parts, axis=1) if changes else states

    def _feed_forward(
        self, sub: Sublayer, states: str, normed: str, present: tuple[int, ...]
    ) -> str:
        common = sub.serves[:, present].all(1)
        if common.any():
            states = self.op("Add", states, self.feed_forward(sub.select(common), normed))
        changes = {
            section: self.feed_forward(sub.select(own), self._rows(normed, section))
            for section in present
            if (own := sub.serves[:, section] & ~common).any()
        }
        return self._add_by_section(states, changes)

    def _attend(
        self, sub: Sublayer, states: str, normed: str, present: tuple[int, ...], extend: Extend
    ) -> str:
        own = [self.by_head(sub, self.project(sub, normed, part)) for part in (1, 2)]
        keys, values, sections = self.prefixed(sub, extend(sub, own))

        def change(section: int, rows: str, bias: str) -> str:
            bias = self.own_heads(sub, bias)
            if sub.prefix_length:
                bias = self.op("Pad", bias, [sub.prefix_length, 0], "", [3])
            # The schema's own graph has no question to mask.
            if sub.blocked[:, section, min(present) :].any():
                bias = self.op("Add", bias, self.logits_mask(sub, section, sections))
            kept = self.weights_mask(sub, section, sections, values)
            (mixed,) = self.attention(sub, self.project(sub, rows, 0), keys, kept, "", "", bias)
            return self.emit(sub, mixed)

        served = [section for section in present if sub.serves[:, section].any()]
        alike = all(torch.equal(cut[:, T], cut[:, S]) for cut in (sub.blocked, sub.zeroed))
        if served and (alike or len(present) == 1):
            bias = self._rows("bias", T, axis=2) if present == (T,) else "bias"
            return self.op("Add", states, change(served[0], normed, bias))
        changes = {
            section: change(section, self._rows(normed, section), self._rows("bias", section, 2))
            for section in served
        }
        return self._add_by_section(states, changes)
