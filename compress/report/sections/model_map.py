"""The model as blocks of layers, heads, paths and channels, with the state of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compress.records.analysis import Analysis
from compress.records.cuts import Module, Section
from compress.records.prune_result import Kept
from compress.report.sections.evidence import Justified, head_losses
from compress.report.sections.removals import SECTION_NAMES, SublayerCuts, path_name
from compress.report.wording import module_name

State = Literal["kept", "removed", "partly blocked", "cached"]
_Path = tuple[Section, Section]
_PATHS: dict[Module, list[_Path]] = {
    "encoder.self": [("S", "T"), ("T", "S"), ("T", "T"), ("S", "S")],
    "decoder.cross": [("T", "T"), ("T", "S")],
}


@dataclass(frozen=True)
class Spot:
    """A head or a path of one layer, or a layer's bar of channels."""

    layer: int
    column: int
    state: State
    lines: Sequence[str]
    """Its name and state, and then the evidence."""
    cut: int | None = None
    """The number of the removal that put it in that state."""
    share: float = 0
    """For a bar, how much of it was removed."""


@dataclass(frozen=True)
class Block:
    title: str
    columns: Sequence[str]
    """A block of bars has none."""
    spots: Sequence[Spot]


Stacks = dict[str, list[Block]]
"""The encoder's blocks and the decoder's."""


def of_counts(kept: Sequence[Kept]) -> Stacks:
    """The map from a result alone, which tells how many units are left but not which."""

    def bars(title: str, module: Module, section: Section = "all") -> Block:
        spots = []
        for sublayer in kept:
            if sublayer.module == module:
                left = {"T": sublayer.for_question, "S": sublayer.for_schema}
                gone = sublayer.of - left.get(section, max(left.values()))
                spots.append(_bar(module, sublayer.layer, section, gone, sublayer.of))
        return Block(title, (), spots)

    return {
        "Encoder": [
            bars("heads", "encoder.self"),
            bars("channels,\nquestion", "encoder.ffn", "T"),
            bars("channels,\nschema", "encoder.ffn", "S"),
        ],
        "Decoder": [
            bars("self-attention\nheads", "decoder.self"),
            bars("cross-attention\nheads", "decoder.cross"),
            bars("channels", "decoder.ffn"),
        ],
    }


def _bar(
    module: Module,
    layer: int,
    section: Section,
    gone: int,
    of: int,
    evidence: Sequence[str] = (),
    cut: int | None = None,
) -> Spot:
    units = "channels" if module.endswith(".ffn") else "heads"
    text = f"{module_name(module)}, layer {layer}: {gone:,} of {of:,} {units} removed"
    if section in SECTION_NAMES:
        text += f" for {SECTION_NAMES[section]} tokens"
    return Spot(layer, 0, "removed", [text, *evidence], cut, gone / of)


class ModelMap:
    """The map from the cuts themselves. `kept` tells which layers a bundle caches."""

    def __init__(self, analysis: Analysis, cuts: Sequence[Justified], kept: Sequence[Kept]) -> None:
        self._shape = analysis.subject.shape
        self._removals = [cut.removal for cut in cuts]
        self._summaries = {cut.removal.number: cut.summary for cut in cuts}
        self._head_losses = head_losses(analysis)
        self._cached = {sublayer.layer for sublayer in kept if sublayer.cached}

    def stacks(self) -> Stacks:
        return {
            "Encoder": [
                self._heads("self-attention heads", "encoder.self"),
                self._paths("encoder.self"),
                self._channels("channels,\nquestion", "encoder.ffn", "T"),
                self._channels("channels,\nschema", "encoder.ffn", "S"),
            ],
            "Decoder": [
                self._heads("self-attention heads", "decoder.self"),
                self._heads("cross-attention heads", "decoder.cross"),
                self._paths("decoder.cross"),
                self._channels("channels", "decoder.ffn", "all"),
            ],
        }

    def _sublayers(self, module: Module) -> list[SublayerCuts]:
        layers = range(self._shape.layers(module))
        return [SublayerCuts(self._removals, self._shape, module, layer) for layer in layers]

    def _evidence(self, numbers: Sequence[int]) -> list[str]:
        return [self._summaries[number] for number in dict.fromkeys(numbers)]

    def _spot(
        self, name: str, layer: int, column: int, state: State, numbers: Sequence[int], *more: str
    ) -> Spot:
        lines = [f"{name}: {state}", *self._evidence(numbers), *more]
        return Spot(layer, column, state, lines, numbers[0] if numbers else None)

    def _heads(self, title: str, module: Module) -> Block:
        spots = []
        for layer, cuts in enumerate(self._sublayers(module)):
            for head in range(self._shape.heads):
                state, numbers = _head_state(cuts, head)
                name = f"{module_name(module)}, layer {layer}, head {head}"
                loss = self._head_losses.get((module, layer, head))
                alone = [] if loss is None else [f"Cut alone, it loses {loss:z.3f} of confidence."]
                spots.append(self._spot(name, layer, head, state, numbers, *alone))
        return Block(title, [str(head) for head in range(self._shape.heads)], spots)

    def _paths(self, module: Module) -> Block:
        paths = list(_PATHS[module])
        if module in self._shape.prefixed:
            paths += [("T", "P"), ("S", "P")] if module == "encoder.self" else [("T", "P")]
        columns = [path_name(module, *path) for path in paths]
        spots = []
        for layer, cuts in enumerate(self._sublayers(module)):
            place = f"{module_name(module)}, layer {layer}"
            for column, path in enumerate(paths):
                state, numbers = self._path_state(cuts, path)
                if path == ("S", "T") and layer in self._cached:
                    state = "cached"
                spots.append(
                    self._spot(f"{place}, {columns[column]}", layer, column, state, numbers)
                )
            if module == "encoder.self":
                numbers = [number for number, piece in cuts.pieces if piece.cut.kind == "drop"]
                state = "partly blocked" if numbers else "kept"
                name = f"{place}, the schema's tokens"
                spots.append(self._spot(name, layer, len(paths), state, numbers))
        if module == "encoder.self":
            return Block("paths", [*columns, "tokens"], spots)
        return Block("paths", columns, spots)

    def _path_state(self, cuts: SublayerCuts, path: _Path) -> tuple[State, list[int]]:
        """A path is judged by the heads that are left in its layer."""
        left = frozenset(range(self._shape.heads)) - cuts.removed
        blocking = cuts.blocking(*path)
        caching = [number for number, piece in blocking if piece.cut.kind == "cache"]
        if caching:
            return "cached", caching
        if not left:
            return "removed", []
        numbers = [number for number, piece in blocking if piece.units & left]
        if left <= cuts.blocked(*path):
            return "removed", numbers
        return "partly blocked" if numbers else "kept", numbers

    def _channels(self, title: str, module: Module, section: Section) -> Block:
        queries: Section = "T" if section == "all" else section
        spots = []
        for layer, cuts in enumerate(self._sublayers(module)):
            numbers = [number for number, _ in cuts.blocking(queries, "T")]
            gone, of = len(cuts.silenced(queries)), self._shape.channels
            first = numbers[0] if numbers else None
            spots.append(_bar(module, layer, section, gone, of, self._evidence(numbers), first))
        return Block(title, (), spots)


def _head_state(cuts: SublayerCuts, head: int) -> tuple[State, list[int]]:
    """A head's state, and the removals that gave it. A cut of a whole layer's path is not its."""
    touching = [(n, p.cut) for n, p in cuts.pieces if head in p.units and not p.cut.kind]
    if head in cuts.removed:
        whole = [number for number, cut in touching if (cut.queries, cut.keys) == ("all", "all")]
        return "removed", whole or [number for number, _ in touching]
    numbers = [number for number, cut in touching if cut.heads is not None]
    return "partly blocked" if numbers else "kept", numbers
