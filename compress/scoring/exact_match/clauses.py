"""A query as the clauses that exact match and hardness look at."""

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    """An expression: a column, a value, or an operator or function with its operands."""

    kind: str
    parts: tuple[Hashable, ...] = ()


@dataclass(frozen=True)
class Condition:
    """One predicate. `right` has two operands for BETWEEN, and any number for IN."""

    negated: bool
    operator: str
    left: "Term | Query"
    right: tuple["Term | Query", ...]


@dataclass(frozen=True)
class Conditions:
    """A clause's conditions in the order written, with the ANDs and ORs between them."""

    items: tuple[Condition, ...] = ()
    connectives: tuple[str, ...] = ()


@dataclass(frozen=True)
class Query:
    select: tuple["Term | Query", ...]
    distinct: bool
    sources: tuple[str, ...]
    """A table's name, or a subquery's digest."""
    outer_joins: int
    on: Conditions
    where: Conditions
    group: tuple["Term | Query", ...]
    having: Conditions
    order: tuple["Term | Query", ...]
    descending: bool
    """One direction for the whole ORDER BY: the last that is written."""
    limited: bool
    compound: tuple[str, "Query"] | None
    """UNION, INTERSECT or EXCEPT, and all that follows it."""

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.on.items + self.where.items + self.having.items

    @property
    def connectives(self) -> tuple[str, ...]:
        return self.on.connectives + self.where.connectives + self.having.connectives
