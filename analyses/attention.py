"""Attention corruption between sections (Tables 3, 4 and 14 to 19, and appendix C.1)."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from compress.data.relations import Match, text_match
from compress.interventions import measures
from compress.interventions.lab import SHORTEST, Lab
from compress.interventions.term_probs import Counted, TermProbs
from compress.records.analysis import Condition, Grid, Study, TokenType
from compress.records.cuts import Cut, Scheme, Shape
from compress.records.paths import CLEAN, SCHEMES, condition, exists, module_of

_BY_LAYER = (
    *("encoder S→T", "encoder T→S", "encoder T↔S", "encoder all"),
    *("cross →T", "cross →S", "cross all", "decoder all"),
)
_BY_RANGE = (
    *("encoder T→T", "encoder S→S", "encoder T→P", "encoder S→P", "encoder TS→P"),
    *("cross →P", "decoder →P"),
)
_FROM_NODE = tuple(
    f"node→{keys}"
    for keys in ("P", "T", "self-node", "S", "T and S", "context", "T and context", "all")
)
_TO_NODE = ("cross →self-node", "cross →context")
_RANGES = ("low", "high", "all")
_NODE_QUESTIONS = 50
_KINDS: tuple[TokenType, ...] = ("column", "table", "alias")
_COMMON = 3
"""A syntax token is listed when it is counted so many times."""


def brief(lab: Lab) -> Study:
    return Study(
        rows=measures.confidence(lab, _by_layer(lab.model.shape), "Paths, by layer", SHORTEST)
    )


def study(lab: Lab) -> Study:
    shape, rows = lab.model.shape, brief(lab).rows
    more = list(_conditions(shape, _BY_RANGE, SCHEMES))
    rows += tuple(measures.confidence(lab, more, "More paths", SHORTEST))
    whole = lab.chances([], "", SHORTEST)
    from_node = list(_conditions(shape, _FROM_NODE, ["weights"]))
    to_node = list(_conditions(shape, _TO_NODE, SCHEMES))
    cuts = [own.cuts for own in from_node + to_node]
    nodes = lab.node_chances(cuts, "The self-node", _NODE_QUESTIONS)
    ranged = [row for row in rows if row.cuts and row.scope in _RANGES]
    by_weights = [row for row in ranged if row.scheme != "logits" and row.path != "decoder all"]

    def all_layers(path: str) -> tuple[Cut, ...]:
        return condition(shape, path, "all", "weights").cuts

    return Study(
        rows=rows,
        grids=[
            _by_kind("Attention from the self-node, by weights (Table 14)", nodes, from_node),
            _by_kind("Cross-attention to the self-node (Tables 4 and 16)", nodes, to_node),
            _by_match("Columns by text match, by weights (Tables 17 and 18)", whole, by_weights),
            _by_match(
                "The same, for the self-node (Table 18)",
                nodes,
                [c for c in to_node if c.scheme == "weights"],
            ),
            _by_syntax(
                whole, [row for row in by_weights if row.scope == "all" and "encoder" in row.path]
            ),
            _blocking(whole, shape, {row.path: None for row in ranged if row.scheme}),
        ],
        estimates={
            "cross →T, columns over syntax": whole.gap(all_layers("cross →T"), "column", "syntax"),
            "cross →S, syntax over columns": whole.gap(all_layers("cross →S"), "syntax", "column"),
        },
    )


def _by_layer(shape: Shape) -> list[Condition]:
    conditions = [CLEAN]
    for path in _BY_LAYER:
        module = module_of(path)
        layers = () if path == "encoder T↔S" else range(shape.layers(module))
        scopes: list[str | int] = [*shape.ranges(module), *layers]
        conditions += [condition(shape, path, scope, way) for way in SCHEMES for scope in scopes]
    return list(dict.fromkeys(conditions))


def _conditions(shape: Shape, paths: Iterable[str], ways: Sequence[Scheme]) -> Iterator[Condition]:
    for path in paths:
        if exists(shape, path):
            yield from (condition(shape, path, scope, way) for way in ways for scope in _RANGES)


def _name(own: Condition, scheme: bool) -> str:
    return f"{own.path}, {own.scheme}" if scheme and own.scheme else own.path


def _by_kind(title: str, found: TermProbs, conditions: Sequence[Condition]) -> Grid:
    rows: dict[str, dict[str, float | None]] = {}
    for kind in _KINDS:
        for own in conditions:
            cells = rows.setdefault(_name(own, "cross" in own.path), {})
            cells[f"{kind}, {own.scope}"] = found.mean(own.cuts, found.counted(kind))
    return Grid.of(title, f"Confidence, by token type and layers. {found.sample}.", rows, "low")


def _by_match(title: str, found: TermProbs, conditions: Sequence[Condition]) -> Grid:
    @cache
    def match(name: str, question: str) -> Match:
        return text_match(name, question)

    def of(term: Counted) -> Match | None:
        return match(term.text, term.case.prompt.question) if term.kind == "column" else None

    rows: dict[str, dict[str, float | None]] = {}
    counts = {}
    for level in ("exact", "partial", "none"):
        counted = found.right[()] & [of(term) == level for term in found.terms]
        counts[level] = f"{counted.sum()} {level}"
        for own in conditions:
            rows.setdefault(own.path, {})[f"{level}, {own.scope}"] = found.mean(own.cuts, counted)
    note = f"Confidence in columns, by how the question names them: {', '.join(counts.values())}."
    return Grid.of(title, f"{note} {found.sample}.", rows, "low")


def _by_syntax(found: TermProbs, conditions: Sequence[Condition]) -> Grid:
    syntax, rows = found.counted("syntax"), {}
    broken = syntax & ~found.right[next(c.cuts for c in conditions if c.path == "encoder all")]
    texts = [term.text for term in found.terms]
    for text, count in sorted(
        Counter(t for t, own in zip(texts, syntax, strict=True) if own).items()
    ):
        if count >= _COMMON:
            same = [other == text for other in texts]
            cells = {c.path.split()[1]: found.mean(c.cuts, broken & same) for c in conditions}
            rows[text] = cells | {"affected": int((broken & same).sum()), "of": count}
    note = (
        "Confidence under cuts of the encoder's attention in all layers, by weights, where cutting "
        f"all of it makes the token wrong. {found.sample}."
    )
    return Grid.of("Syntax tokens one by one (Table 19)", note, rows, "low")


def _blocking(found: TermProbs, shape: Shape, paths: Iterable[str]) -> Grid:
    rows: dict[str, dict[str, float | None]] = {path: {} for path in paths}
    for path, cells in rows.items():
        weights, logits = (condition(shape, path, "all", way).cuts for way in SCHEMES)
        for kind in ("column", "syntax"):
            if own := found.contrast(kind, {weights: 1, logits: -1}):
                cells |= {kind: own.value, f"{kind}, from": own.low, f"{kind}, to": own.high}
    note = (
        "Confidence by weights minus confidence by logits, in all layers, with its 95% interval. "
        f"Above zero, attention to that section also serves to keep it from others. {found.sample}."
    )
    return Grid.of("The blocking effect (appendix C.1)", note, rows)
