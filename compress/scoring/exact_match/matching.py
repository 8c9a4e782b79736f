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
    leaderboard: bool


def exact_match(gold: str, sql: str, schema: Schema) -> ExactMatch:
    """The official verdict where its parser reads both queries, else the same rules on full SQL."""
    wanted, given = _parse_officially(gold, schema), _parse_officially(sql, schema)
    if wanted and given:
        same = _outline(wanted) == _outline(given)
        return ExactMatch(same, same)
    wanted, given = _parse(gold, schema), _parse(sql, schema)
    return ExactMatch(bool(wanted and given and _outline(wanted) == _outline(given)), False)


def _outline(query: Query) -> tuple[object, ...]:
    """What is compared. Subqueries stay whole inside it, so they compare literally."""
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
        query.compound and (query.compound[0], _outline(query.compound[1])),
        # The only trace that join conditions leave: whether these words occur at all.
        "or" in query.connectives,
        any(condition.negated for condition in query.conditions),
        {condition.operator for condition in query.conditions} & {"in", "like"},
    )
