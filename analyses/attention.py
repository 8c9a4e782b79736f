"""Attention corruption between sections (Tables 3, 4 and 14 to 19, and appendix C.1).

T is the text, S the structure (the schema) and P a learned prefix. S→T is the attention of the
structure's tokens to the text's. Weights corruption zeroes it after the softmax, and logits
corruption masks it before.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from compress.data.relations import text_match
from compress.interventions import measures
from compress.interventions.lab import SHORTEST_SHARE, Lab
from compress.interventions.term_probs import TermProbs
from compress.records.analysis import Condition, Grid, Study, TokenType
from compress.records.cuts import Scheme, Shape
from compress.records.paths import CLEAN, SCHEMES, condition, exists, module_of

_PATHS_BY_LAYER = (
    *("encoder S→T", "encoder T→S", "encoder T↔S", "encoder all"),
    *("cross →T", "cross →S", "cross all", "decoder all"),
)
_PATHS_BY_RANGE = (
    *("encoder T→T", "encoder S→S", "encoder T→P", "encoder S→P", "encoder TS→P"),
    *("cross →P", "decoder →P"),
)
_PATHS_FROM_SELF_NODE = tuple(
    f"node→{keys}"
    for keys in ("P", "T", "self-node", "S", "T and S", "context", "T and context", "all")
)
_PATHS_TO_SELF_NODE = ("cross →self-node", "cross →context")
_LAYER_RANGES = ("low", "high", "all")
_SELF_NODE_QUESTIONS = 50
_NODE_KINDS: tuple[TokenType, ...] = ("column", "table", "alias")
_MIN_SYNTAX_COUNT = 3
"""A syntax token is listed when the clean model gets it right this many times."""


def brief(lab: Lab) -> Study:
    """The confidence that is left when each main path is cut, in each layer and layer range."""
    conditions = _layer_conditions(lab.model.shape)
    return Study(rows=measures.confidence(lab, conditions, "Paths, by layer", SHORTEST_SHARE))


def study(lab: Lab) -> Study:
    """Adds the other paths, those of the self-node, and the breakdowns by term."""
    shape = lab.model.shape
    rows = list(brief(lab).rows)
    other_paths = _range_conditions(shape, _PATHS_BY_RANGE, SCHEMES)
    rows += measures.confidence(lab, other_paths, "More paths", SHORTEST_SHARE)
    term_probs = lab.term_probs([], "", SHORTEST_SHARE)  # All that the rows were computed from.

    from_node = _range_conditions(shape, _PATHS_FROM_SELF_NODE, ["weights"])
    to_node = _range_conditions(shape, _PATHS_TO_SELF_NODE, SCHEMES)
    node_cuts = [corruption.cuts for corruption in from_node + to_node]
    node_probs = lab.node_term_probs(node_cuts, "The self-node", _SELF_NODE_QUESTIONS)

    by_range = [row for row in rows if row.cuts and row.scope in _LAYER_RANGES]
    # A cut of whole attention rows has no scheme, and stands for both.
    by_weights = [row for row in by_range if row.scheme != "logits" and row.path != "decoder all"]
    whole_encoder = [row for row in by_weights if row.scope == "all" and "encoder" in row.path]
    to_node_by_weights = [corruption for corruption in to_node if corruption.scheme == "weights"]
    paths_with_schemes = dict.fromkeys(row.path for row in by_range if row.scheme)
    to_text = condition(shape, "cross →T", "all", "weights").cuts
    to_structure = condition(shape, "cross →S", "all", "weights").cuts
    return Study(
        rows=rows,
        grids=[
            _node_grid(
                "Attention from the self-node, by weights (Table 14)", node_probs, from_node
            ),
            _node_grid("Cross-attention to the self-node (Tables 4 and 16)", node_probs, to_node),
            _text_match_grid(
                "Columns by text match, by weights (Tables 17 and 18)", term_probs, by_weights
            ),
            _text_match_grid(
                "The same, for the self-node (Table 18)", node_probs, to_node_by_weights
            ),
            _syntax_grid(term_probs, whole_encoder),
            _blocking_effect_grid(term_probs, shape, paths_with_schemes),
        ],
        estimates={
            "cross →T, columns over syntax": term_probs.gap(to_text, "column", "syntax"),
            "cross →S, syntax over columns": term_probs.gap(to_structure, "syntax", "column"),
        },
    )


def _layer_conditions(shape: Shape) -> list[Condition]:
    conditions = [CLEAN]
    for path in _PATHS_BY_LAYER:
        module = module_of(path)
        scopes: list[str | int] = [*shape.ranges(module)]
        if path != "encoder T↔S":
            scopes += range(shape.layers(module))
        for scheme in SCHEMES:
            conditions += [condition(shape, path, scope, scheme) for scope in scopes]
    # The two schemes give the same condition where whole attention rows are cut.
    return list(dict.fromkeys(conditions))


def _range_conditions(
    shape: Shape, paths: Iterable[str], schemes: Sequence[Scheme]
) -> list[Condition]:
    """Each of the paths that the model has, cut by each scheme in each layer range."""
    conditions = []
    for path in paths:
        if exists(shape, path):
            for scheme in schemes:
                conditions += [condition(shape, path, scope, scheme) for scope in _LAYER_RANGES]
    return conditions


def _node_grid(title: str, term_probs: TermProbs, conditions: Sequence[Condition]) -> Grid:
    """The confidence in each kind of node, with a row for each path."""
    rows: dict[str, dict[str, float | None]] = {}
    for kind in _NODE_KINDS:
        for corruption in conditions:
            name = corruption.path
            if "cross" in corruption.path and corruption.scheme:
                name += f", {corruption.scheme}"
            cells = rows.setdefault(name, {})
            cells[f"{kind}, {corruption.scope}"] = term_probs.confidence(corruption.cuts, kind)
    note = f"Confidence, by token type and layers. {term_probs.sample}."
    return Grid.of(title, note, rows, "low")


def _text_match_grid(title: str, term_probs: TermProbs, conditions: Sequence[Condition]) -> Grid:
    """The confidence in columns that the question names exactly, in part, or not at all."""
    cached_match = cache(text_match)
    matches = [
        cached_match(term.text, term.case.prompt.question) if term.kind == "column" else None
        for term in term_probs.terms
    ]
    rows: dict[str, dict[str, float | None]] = {}
    counts = []
    for level in ("exact", "partial", "none"):
        selected = term_probs.clean_correct & [match == level for match in matches]
        counts.append(f"{selected.sum()} {level}")
        for corruption in conditions:
            cells = rows.setdefault(corruption.path, {})
            cells[f"{level}, {corruption.scope}"] = term_probs.mean(corruption.cuts, selected)
    note = (
        f"Confidence in columns, by how the question names them: {', '.join(counts)}. "
        f"{term_probs.sample}."
    )
    return Grid.of(title, note, rows, "low")


def _syntax_grid(term_probs: TermProbs, conditions: Sequence[Condition]) -> Grid:
    """The confidence in each common syntax token, where it needs the encoder's attention."""
    # Any word that is no table or column can pass for syntax, such as an alias in ORDER BY. It is
    # the user's text, which a report may have to leave out.
    is_generic = np.array([term.is_generic for term in term_probs.terms], bool)
    counted = term_probs.counted("syntax") & is_generic
    no_attention = next(each.cuts for each in conditions if each.path == "encoder all")
    needs_attention = counted & ~term_probs.correct[no_attention]
    texts = [term.text for term in term_probs.terms]
    counts = Counter(text for text, is_counted in zip(texts, counted, strict=True) if is_counted)
    rows = {}
    for text, count in sorted(counts.items()):
        if count < _MIN_SYNTAX_COUNT:
            continue
        affected = needs_attention & [other == text for other in texts]
        cells = {
            corruption.path.removeprefix("encoder "): term_probs.mean(corruption.cuts, affected)
            for corruption in conditions
        }
        rows[text] = cells | {"affected": int(affected.sum()), "of": count}
    note = (
        "Confidence under cuts of the encoder's attention in all layers, by weights, where cutting "
        f"all of it makes the token wrong. {term_probs.sample}."
    )
    return Grid.of("Syntax tokens one by one (Table 19)", note, rows, "low")


def _blocking_effect_grid(term_probs: TermProbs, shape: Shape, paths: Iterable[str]) -> Grid:
    """How much more logits corruption of each path costs than weights corruption."""
    rows: dict[str, dict[str, float | None]] = {}
    for path in paths:
        by_weights = condition(shape, path, "all", "weights").cuts
        by_logits = condition(shape, path, "all", "logits").cuts
        rows[path] = {}
        for kind in ("column", "syntax"):
            effect = term_probs.contrast(kind, {by_weights: 1, by_logits: -1})
            if effect is not None:
                rows[path] |= {
                    kind: effect.value,
                    f"{kind}, from": effect.low,
                    f"{kind}, to": effect.high,
                }
    note = (
        "Confidence by weights minus confidence by logits, in all layers, with its 95% interval. "
        "Above zero, attention to that section also serves to keep it from others. "
        f"{term_probs.sample}."
    )
    return Grid.of("The blocking effect (appendix C.1)", note, rows)
