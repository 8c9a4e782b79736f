"""Partial credit: the F1 of a query's parts, and its columns and values clause by clause.

PCM-F1 is after Hazoom et al. 2021: each clause is the set of its expressions and all their parts.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.schema import Schema
from compress.records.scores import Components, ComponentScores
from compress.scoring.exact_match.parsing import is_readable

_CLAUSES: dict[type[exp.Expr], str] = {
    exp.From: "from",
    exp.Join: "from",
    exp.Where: "where",
    exp.Group: "group by",
    exp.Having: "having",
    exp.Order: "order by",
    exp.Limit: "limit",
    exp.Select: "select",
}
_CHECKED = ("select", "where", "group by", "having", "order by")
_MAX_CHARACTERS = 20_000

Parts = dict[tuple[str, str], set[str]]
"""By clause and kind: "expressions", "columns" or "values"."""


def components(gold: str, sql: str, schema: Schema) -> Components | None:
    """None when the gold query cannot be read."""
    if not (wanted := _parts(gold, schema)):
        return None
    given = _parts(sql, schema)
    clauses = [key for key in {*wanted, *given} if key[1] == "expressions"]
    return Components(
        f1=fmean(
            2 * len(wanted[key] & given[key]) / (len(wanted[key]) + len(given[key]))
            for key in clauses
        ),
        clauses={
            f"{clause} {kind}": wanted[clause, kind] == given[clause, kind]
            for clause in _CHECKED
            for kind in ("columns", "values")
            if wanted[clause, kind]
        },
    )


def summarise_components(every: Sequence[Components | None]) -> ComponentScores:
    """In percent. A clause's figure is over the questions whose gold query has it."""
    known = [own for own in every if own]
    names = [f"{clause} {kind}" for clause in _CHECKED for kind in ("columns", "values")]
    outcomes = {name: [own.clauses[name] for own in known if name in own.clauses] for name in names}
    return ComponentScores(
        pcm_f1=100 * fmean([own.f1 for own in known] or [0]),
        by_clause={name: 100 * fmean(own) for name, own in outcomes.items() if own},
    )


def _parts(sql: str, schema: Schema) -> Parts:
    parts: Parts = defaultdict(set)
    if not is_readable(sql):
        return parts
    try:
        tree = sqlglot.parse_one(sql[:_MAX_CHARACTERS], read="sqlite")
        for node in _plain(tree, schema).walk():
            owner = node.find_ancestor(*_CLAUSES)
            if owner and isinstance(node, exp.Condition | exp.Table | exp.Ordered | exp.Star):
                clause, text = _CLAUSES[type(owner)], node.sql("sqlite")
                parts[clause, "expressions"].add(text)
                if isinstance(node, exp.Column | exp.Star | exp.Literal):
                    parts[clause, "values" if isinstance(node, exp.Literal) else "columns"].add(
                        text
                    )
    except (SqlglotError, RecursionError, ValueError):
        parts.clear()
    return parts


def _plain(tree: exp.Expr, schema: Schema) -> exp.Expr:
    """Without aliases, qualifiers, quotes or case in names."""
    names = {schema.name(*place).lower() for place in schema.places}
    names |= {node.alias.lower() for node in tree.find_all(exp.Alias)}

    def plain(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Column) and not node.is_star:
            # SQLite reads an unknown "name" as a string.
            text = node.this.args.get("quoted") and node.name.lower() not in names
            return exp.Literal.string(node.name) if text else exp.column(node.name.lower())
        if isinstance(node, exp.Table) and node.name:
            return exp.table_(node.name.lower())
        if isinstance(node, exp.Ordered):
            node.set("desc", node.args.get("desc") or None)
        return node

    return tree.transform(plain)
