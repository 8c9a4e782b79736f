"""Partial credit: the F1 of a query's parts, and its columns and values clause by clause.

PCM-F1 is after Hazoom et al. 2021: each clause is the set of its expressions and all their parts.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.schema import Schema
from compress.records.scores import Components, ComponentScores
from compress.scoring.exact_match.names import lowercase_names
from compress.scoring.exact_match.parsing import MAX_SQL_CHARACTERS, is_readable

_CLAUSE_OF_NODE: dict[type[exp.Expr], str] = {
    exp.From: "from",
    exp.Join: "from",
    exp.Where: "where",
    exp.Group: "group by",
    exp.Having: "having",
    exp.Order: "order by",
    exp.Limit: "limit",
    exp.Select: "select",
}
_REPORTED = tuple(
    product(("select", "where", "group by", "having", "order by"), ("columns", "values"))
)
"""The clauses and kinds that get an accuracy of their own."""

Parts = dict[tuple[str, str], set[str]]
"""A query's parts as SQL text, by clause and by kind: "expressions", "columns" or "values"."""


def components(gold: str, sql: str, schema: Schema) -> Components | None:
    """Scores a prediction's parts against the gold query's. None when that cannot be read."""
    expected = _parts(gold, schema)
    if not expected:
        return None
    predicted = _parts(sql, schema)
    f1_scores = [
        _f1(expected[clause, kind], predicted[clause, kind])
        for clause, kind in {*expected, *predicted}
        if kind == "expressions"
    ]
    same_by_clause = {
        f"{clause} {kind}": expected[clause, kind] == predicted[clause, kind]
        for clause, kind in _REPORTED
        if expected[clause, kind]
    }
    return Components(f1=fmean(f1_scores), clauses=same_by_clause)


def summarise_components(every: Sequence[Components | None]) -> ComponentScores:
    """Averages the scores, in percent. A clause counts only where the gold query has it."""
    scores = [score for score in every if score]
    by_clause = {}
    for clause, kind in _REPORTED:
        name = f"{clause} {kind}"
        outcomes = [score.clauses[name] for score in scores if name in score.clauses]
        if outcomes:
            by_clause[name] = 100 * fmean(outcomes)
    pcm_f1 = 100 * fmean(score.f1 for score in scores) if scores else 0.0
    return ComponentScores(pcm_f1=pcm_f1, by_clause=by_clause)


def _f1(expected: set[str], predicted: set[str]) -> float:
    return 2 * len(expected & predicted) / (len(expected) + len(predicted))


def _parts(sql: str, schema: Schema) -> Parts:
    """Collects a query's parts. It has none if it cannot be parsed."""
    parts: Parts = defaultdict(set)
    if not is_readable(sql):
        return parts
    try:
        tree = sqlglot.parse_one(sql[:MAX_SQL_CHARACTERS], read="sqlite")
        for node in _normalised(tree, schema).walk():
            clause_node = node.find_ancestor(*_CLAUSE_OF_NODE)
            if clause_node and isinstance(node, exp.Condition | exp.Table | exp.Ordered | exp.Star):
                clause, text = _CLAUSE_OF_NODE[type(clause_node)], node.sql("sqlite")
                parts[clause, "expressions"].add(text)
                if isinstance(node, exp.Literal):
                    parts[clause, "values"].add(text)
                elif isinstance(node, exp.Column | exp.Star):
                    parts[clause, "columns"].add(text)
    except (SqlglotError, RecursionError, ValueError):
        parts.clear()
    return parts


def _normalised(tree: exp.Expr, schema: Schema) -> exp.Expr:
    """Strips aliases, qualifiers, quotes and case from the tree's names."""
    names = lowercase_names(schema)
    names |= {node.alias.lower() for node in tree.find_all(exp.Alias)}

    def normalise(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column) and not node.is_star:
            # SQLite reads an unknown "name" as a string.
            is_string = node.this.args.get("quoted") and node.name.lower() not in names
            return exp.Literal.string(node.name) if is_string else exp.column(node.name.lower())
        if isinstance(node, exp.Table) and node.name:
            return exp.table_(node.name.lower())
        if isinstance(node, exp.Ordered):
            node.set("desc", node.args.get("desc") or None)
        return node

    return tree.transform(normalise)
