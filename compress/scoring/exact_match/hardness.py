"""Spider's four levels of difficulty, from how much of each kind a gold query holds."""

from compress.db.schema import Schema
from compress.records.scores import Hardness
from compress.scoring.exact_match.clauses import Query, Term
from compress.scoring.exact_match.parsing import parse, parse_officially

_AGGREGATES = frozenset(("count", "sum", "avg", "min", "max"))
_ARITHMETIC = frozenset(("add", "sub", "mul", "div"))

_LEVELS: dict[int, tuple[Hardness, ...]] = {
    0: ("easy", "medium", "medium", "hard", "hard"),
    1: ("easy", "medium", "medium", "hard", "hard"),
    2: ("medium", "medium", "extra", "hard", "hard"),
    3: ("hard", "hard", "hard", "extra", "extra"),
}
"""Without subqueries: a row for each number of clauses, a column for each number of plurals."""


def hardness(gold: str, schema: Schema) -> Hardness:
    """The level that the official scorer gives a gold query, or "extra" if it cannot be parsed."""
    query = parse_officially(gold, schema) or parse(gold, schema)
    if query is None:
        return "extra"
    clauses = _count_clauses(query)
    plurals = _count_plurals(query)
    subqueries = _count_subqueries(query)
    level = _LEVELS[clauses][plurals] if clauses in _LEVELS else "extra"
    if subqueries:
        return "hard" if (level, subqueries) == ("easy", 1) else "extra"
    return level


def _count_clauses(query: Query) -> int:
    """Counts WHERE, GROUP BY, ORDER BY and LIMIT, and each join, OR and LIKE."""
    return (
        sum(map(bool, (query.where.items, query.group, query.order, query.limited)))
        + len(query.sources[1:])
        + query.connectives.count("or")
        + sum(condition.operator == "like" for condition in query.conditions)
    )


def _count_subqueries(query: Query) -> int:
    """Counts the subqueries in conditions, and a UNION, INTERSECT or EXCEPT."""
    operands = [operand for condition in query.conditions for operand in condition.right]
    return sum(isinstance(operand, Query) for operand in operands) + bool(query.compound)


def _count_plurals(query: Query) -> int:
    """How many of aggregates, results, conditions and groupings come more than once."""
    terms: list[object] = [*query.select, *query.group]
    for key in query.order:
        terms += key.parts if isinstance(key, Term) and key.kind in _ARITHMETIC else [key]
    aggregates = sum(isinstance(term, Term) and term.kind in _AGGREGATES for term in terms)
    # The official count takes each NOT, and each AND or OR in HAVING, for an aggregate, and misses
    # the real ones in conditions. The published levels rest on that.
    aggregates += sum(condition.negated for condition in query.where.items + query.having.items)
    aggregates += len(query.having.connectives)
    counts = (aggregates, len(query.select), len(query.where.items), len(query.group))
    return sum(count > 1 for count in counts)
