"""Exact set match: whether two queries have the same clauses."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from compress.db.schema import Schema
from compress.scoring.exact_match.clauses import Query
from compress.scoring.exact_match.parsing import parse, parse_officially

_parse = lru_cache(maxsize=4096)(parse)
_parse_officially = lru_cache(maxsize=4096)(parse_officially)


class ExactMatch(NamedTuple):
    ours: bool
    """Also judges SQL that is beyond the official grammar."""
    leaderboard: bool
    """The official verdict, for which such SQL is a miss."""


def exact_match(gold: str, sql: str, schema: Schema) -> ExactMatch:
    """Compares a prediction with the gold query, clause by clause.

    The verdict is the official one where that parser reads both queries. Otherwise the same rules
    are applied to full SQL.
    """
    expected, predicted = _parse_officially(gold, schema), _parse_officially(sql, schema)
    if expected and predicted:
        same = _outline(expected) == _outline(predicted)
        return ExactMatch(same, same)
    expected, predicted = _parse(gold, schema), _parse(sql, schema)
    return ExactMatch(
        bool(expected and predicted and _outline(expected) == _outline(predicted)), False
    )


def _outline(query: Query) -> tuple[object, ...]:
    """The parts of a query that are compared. Subqueries stay whole, so they compare literally."""
    compound = None
    if query.compound:
        operator, rest = query.compound
        compound = (operator, _outline(rest))
    return (
        Counter(query.select),
        Counter(query.sources),
        query.outer_joins,
        Counter(query.where.items),
        set(query.where.connectives),
        query.group,
        query.having,
        query.order,
        query.descending,
        query.limited,
        compound,
        # The only trace that join conditions leave: whether these words occur at all.
        "or" in query.connectives,
        any(condition.negated for condition in query.conditions),
        {condition.operator for condition in query.conditions} & {"in", "like"},
    )
