"""What a plan takes out of the model, each part tied to the finding that measured it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from compress.records.analysis import Analysis, CutFinding
from compress.records.cuts import Cut, Focus, Module, Plan, Section, Shape
from compress.records.prune_result import PruneResult
from compress.report.wording import counted, module_name, numbered

SECTION_NAMES: dict[Section, str] = {"T": "question", "S": "schema"}


@dataclass(frozen=True)
class Piece:
    """What a cut takes from one layer."""

    cut: Cut
    layer: int
    units: frozenset[int]
    """Heads or channels, or the ids of dropped tokens."""


@dataclass(frozen=True)
class Removal:
    """The part of a plan that one finding accounts for, or a part that none does."""

    number: int
    finding: CutFinding | None
    pieces: tuple[Piece, ...]
    focus: Focus | None = None

    def describe(self, shape: Shape) -> str:
        if self.focus:
            limits = [f"{names} under {least:g}" for names, least in self.focus if least]
            dropped = " and ".join(limits) or "nothing"
            return f"Schema filter: {dropped}, by the chance of being needed."
        if self.finding and all(piece.cut.kind == "drop" for piece in self.pieces):
            # A cut has the ids of its tokens, and only its finding has their text.
            return f"Dropped tokens: {self.finding.summary}."
        by_route = defaultdict(list)
        for piece in self.pieces:
            by_route[_route(piece.cut)].append(piece)
        return " ".join(_describe(pieces, shape) for pieces in by_route.values())


def of_plan(plan: Plan, analysis: Analysis) -> list[Removal]:
    """Divides the plan among the findings that its cuts cite, in the order of the findings.

    A citation counts only for what the finding tested, since people edit plans.
    """
    shape = analysis.subject.shape
    unexplained = _pieces(plan.cuts, shape)
    removals: list[Removal] = []
    for finding in analysis.cut_findings:
        explained, unexplained = _split(unexplained, finding, shape)
        if explained:
            removals.append(Removal(len(removals) + 1, finding, tuple(explained)))
    groups = defaultdict(list)
    for piece in unexplained:
        groups[_route(piece.cut)].append(piece)
    for pieces in groups.values():
        removals.append(Removal(len(removals) + 1, None, tuple(pieces)))
    if plan.focus:
        tested = (finding for finding in analysis.cut_findings if finding.focus == plan.focus)
        removals.append(Removal(len(removals) + 1, next(tested, None), (), plan.focus))
    return removals


def of_findings(findings: Sequence[CutFinding], shape: Shape) -> list[Removal]:
    """What the findings would remove, were they all taken."""
    return [
        Removal(number, finding, tuple(_pieces(finding.cuts, shape)), finding.focus)
        for number, finding in enumerate(findings, 1)
    ]


def _route(cut: Cut) -> tuple[str | None, ...]:
    return cut.module, cut.kind, cut.queries, cut.keys


def _pieces(cuts: Sequence[Cut], shape: Shape) -> list[Piece]:
    pieces = []
    for cut in cuts:
        units = range(shape.units(cut.module)) if cut.units is None else cut.units
        pieces += [Piece(cut, layer, frozenset(cut.tokens or units)) for layer in cut.layers]
    return [piece for piece in pieces if piece.units]


def _split(
    pieces: Sequence[Piece], finding: CutFinding, shape: Shape
) -> tuple[list[Piece], list[Piece]]:
    """Parts the pieces into what cites the finding and was tested by it, and the rest."""
    tested: dict[tuple[object, ...], frozenset[int]] = defaultdict(frozenset)
    for piece in _pieces(finding.cuts, shape):
        tested[piece.layer, *_route(piece.cut)] |= piece.units
    explained, rest = [], []
    for piece in pieces:
        covered: frozenset[int] = frozenset()
        if finding.id in (piece.cut.evidence or ()):
            covered = piece.units & tested[piece.layer, *_route(piece.cut)]
        if covered:
            explained.append(Piece(piece.cut, piece.layer, covered))
        if piece.units - covered:
            rest.append(Piece(piece.cut, piece.layer, piece.units - covered))
    return explained, rest


def path_name(module: Module, queries: Section, keys: Section) -> str:
    """Such as "S→T". The decoder's queries are SQL tokens, and go unnamed."""
    return f"{queries}→{keys}" if module.startswith("encoder") else f"→{keys}"


def _describe(pieces: Sequence[Piece], shape: Shape) -> str:
    """Names pieces that differ only in their layers and units."""
    cut = pieces[0].cut
    by_layer: dict[int, frozenset[int]] = defaultdict(frozenset)
    for piece in pieces:
        by_layer[piece.layer] |= piece.units
    layers = numbered("layer", by_layer)
    if cut.kind == "cache":
        return f"Schema cache: S→T in encoder {layers}."
    if cut.kind == "drop":
        tokens = frozenset().union(*by_layer.values())
        return f"Dropped from the schema in encoder {layers}: {counted(len(tokens), 'token id')}."
    name = module_name(cut.module)
    whole = [layer for layer, units in by_layer.items() if len(units) == shape.units(cut.module)]
    partial = {layer: units for layer, units in sorted(by_layer.items()) if layer not in whole}
    places = [f"all of {numbered('layer', whole)}"] if whole else []
    if cut.module.endswith(".ffn"):
        if cut.queries != "all":
            name += f", for {SECTION_NAMES[cut.queries]} tokens"
        if partial:
            channels = counted(sum(map(len, partial.values())), "channel")
            places.append(f"{channels} of {numbered('layer', partial)}")
    else:
        if (cut.queries, cut.keys) != ("all", "all"):
            name += f", {path_name(cut.module, cut.queries, cut.keys)}"
        places += [f"layer {layer} {numbered('head', heads)}" for layer, heads in partial.items()]
    return f"{name}: {'; '.join(places)}."


class SublayerCuts:
    """The joint effect of the removals on one sublayer."""

    def __init__(self, removals: Sequence[Removal], shape: Shape, module: Module, layer: int):
        self.pieces = [
            (removal.number, piece)
            for removal in removals
            for piece in removal.pieces
            if (piece.cut.module, piece.layer) == (module, layer)
        ]
        """Each with the number of its removal."""
        self._keys: list[Section] = ["T", "S"]
        if module in shape.prefixed:
            self._keys.append("P")

    def blocking(self, queries: Section, keys: Section) -> list[tuple[int, Piece]]:
        """The pieces that block the path from one section to another."""
        return [
            (number, piece)
            for number, piece in self.pieces
            if piece.cut.kind != "drop"
            and piece.cut.queries in (queries, "all")
            and piece.cut.keys in (keys, "all")
        ]

    def blocked(self, queries: Section, keys: Section) -> frozenset[int]:
        return frozenset().union(*(piece.units for _, piece in self.blocking(queries, keys)))

    def silenced(self, queries: Section) -> frozenset[int]:
        """The units that add nothing to that section's tokens."""
        return frozenset.intersection(*(self.blocked(queries, keys) for keys in self._keys))

    @property
    def removed(self) -> frozenset[int]:
        """The units whose weights leave the model."""
        return self.silenced("T") & self.silenced("S")


def is_plan_of(proof: PruneResult, plan: Plan, shape: Shape) -> bool:
    """Whether the plan leaves what the result says is left. Its file may have been edited since."""
    if bool(plan.focus) != bool(proof.focus):
        return False
    whole_plan = [Removal(1, None, tuple(_pieces(plan.cuts, shape)))]
    for kept in proof.kept:
        cuts = SublayerCuts(whole_plan, shape, kept.module, kept.layer)
        left = kept.of - len(cuts.silenced("T")), kept.of - len(cuts.silenced("S"))
        if left != (kept.for_question, kept.for_schema):
            return False
    return True
