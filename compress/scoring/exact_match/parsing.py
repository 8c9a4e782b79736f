"""SQL text to clauses, by way of sqlglot, leaving out what exact match ignores."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.schema import ColumnName, Schema
from compress.scoring.exact_match.clauses import Condition, Conditions, Query, Term
from compress.scoring.exact_match.grammar import official_reading
from compress.scoring.exact_match.names import Catalogue, Scope, Source, catalogue

MAX_SQL_CHARACTERS = 20_000
_MAX_DEPTH = 100
_MAX_BARE_JOINS = 4
_VALUE = Term("value")
"""Stands for any literal where values are ignored."""


class _Unreadable(Exception):
    """Not a SELECT, or one that names a table or column that is not there."""


class _FromItem(NamedTuple):
    """A table or subquery in a FROM clause."""

    identity: str
    """What exact match compares: a table's name, or a subquery's digest."""
    source: Source


def parse(sql: str, schema: Schema) -> Query | None:
    """Parses any SELECT of SQLite's. None if it is malformed or names what the schema lacks."""
    return _parse(sql, schema, official=False) if len(sql) <= MAX_SQL_CHARACTERS else None


def parse_officially(sql: str, schema: Schema) -> Query | None:
    """Parses the query as the official scorer does. None where that would refuse it."""
    reading = official_reading(sql) if len(sql) <= MAX_SQL_CHARACTERS else None
    return _parse(reading, schema, official=True) if reading else None


def is_readable(sql: str) -> bool:
    """Whether the SQL is safe to hand to sqlglot.

    sqlglot logs a warning for each statement of a kind that it lacks, and its time doubles with
    each join that has no condition.
    """
    join_words = " ".join(re.findall(r"\b(?:join|on|using)\b", sql.lower()))
    bare_joins = join_words.count("join join")
    is_select = sql.lstrip("( \t\n").lower().startswith(("select", "with", "--", "/*"))
    return is_select and bare_joins <= _MAX_BARE_JOINS


def _parse(sql: str, schema: Schema, official: bool) -> Query | None:
    if not is_readable(sql):
        return None
    names = catalogue(schema)
    try:
        tree = sqlglot.parse(sql, dialect="sqlite")[0]
        if tree is None or any(leaf.depth > _MAX_DEPTH for leaf in tree.walk() if leaf.is_leaf()):
            return None
        shared_aliases = _shared_aliases(tree, names) if official else None
        return _Reader(names, shared_aliases).outermost(tree)
    except (SqlglotError, ValueError, _Unreadable, RecursionError):
        return None


def _shared_aliases(tree: exp.Expr, names: Catalogue) -> Scope:
    """One scope for the whole query, as the official scorer has. An alias's last use wins."""
    tables = sorted(tree.find_all(exp.Table), key=lambda table: table.this.meta.get("start", 0))
    aliases = {table.alias: table.name for table in tables if table.alias}
    if aliases.keys() & names.tables.keys() or not set(aliases.values()) <= names.tables.keys():
        raise _Unreadable
    aliased = [(alias, names.tables[name]) for alias, name in aliases.items()]
    return Scope([*names.tables.items(), *aliased])


@dataclass(frozen=True)
class _Reader:
    """Turns sqlglot's tree into a `Query`. Each nested part is read by a modified copy.

    The outermost query loses its values and DISTINCT, and linked columns become one. A subquery in
    a condition loses only its values, and one in FROM loses nothing.
    """

    names: Catalogue
    shared_aliases: Scope | None
    """Set when the query is read as the official scorer reads it."""
    scope: Scope = field(default_factory=Scope)
    common_tables: Mapping[str, _FromItem] = field(default_factory=dict)
    """Those that WITH defines."""
    labels: Mapping[str, Term | Query] = field(default_factory=dict)
    """The result columns that AS names."""
    representatives: Mapping[ColumnName, ColumnName] = field(default_factory=dict)
    keeps_distinct: bool = False
    keeps_values: bool = False

    def outermost(self, tree: exp.Expr) -> Query:
        # Only the first SELECT's tables count here, even for the branches after a UNION.
        tables = {source.name.lower() for source in _sources(_first_select(tree))}
        representatives = {
            (table, column): representative
            for (table, column), representative in self.names.representatives.items()
            if table in tables
        }
        return replace(self, representatives=representatives).query(tree)

    def query(self, tree: exp.Expr) -> Query:
        """Reads a SELECT, or a compound of them, which is chained from the right."""
        tree = tree.unnest()
        reader = self._with_common_tables(tree)
        *earlier, (operator, last) = _branches(tree)
        # sqlglot hangs a final ORDER BY and LIMIT on the whole compound; Spider, on its last part.
        ending = last if last.args.get("order") else tree
        query = reader._select(last, ending, compound=None)
        for previous_operator, select in reversed(earlier):
            query = reader._select(select, ending=select, compound=(operator, query))
            operator = previous_operator
        return query

    def _with_common_tables(self, tree: exp.Expr) -> "_Reader":
        reader = self
        for table in tree.ctes if isinstance(tree, exp.Query) else ():
            name = table.alias.lower()
            # A recursive table refers to itself before it has been read.
            itself = replace(self.names, tables={name: Source("", None), **self.names.tables})
            derived = replace(reader, names=itself)._derived(table)
            reader = replace(reader, common_tables={**reader.common_tables, name: derived})
        return reader

    def _nested(self) -> "_Reader":
        return replace(self, representatives={}, keeps_distinct=True)

    def _derived(self, node: exp.Expr) -> _FromItem:
        """Reads a subquery in FROM, or a WITH table."""
        query = replace(self._nested(), keeps_values=True).query(node.this)
        names = node.alias_column_names or _first_select(node.this).named_selects
        # Written out in full, WITH tables that each use the last one twice would double in size.
        digest = sha256(ascii(query).encode()).hexdigest()
        columns = None if "*" in names else frozenset(map(str.lower, names))
        return _FromItem(digest, Source("", columns))

    def _from_item(self, node: exp.Expr) -> _FromItem:
        name = node.name.lower()
        if isinstance(node, exp.Subquery):
            return self._derived(node)
        if isinstance(node.this, exp.Anonymous):
            return _FromItem(f"{node.this.name.lower()}()", Source("", None))
        if name in self.common_tables:
            return self.common_tables[name]
        if name in self.names.tables:
            source = self.names.tables[name]
            return _FromItem(source.table, source)
        raise _Unreadable

    def _select(
        self, select: exp.Select, ending: exp.Expr, compound: tuple[str, Query] | None
    ) -> Query:
        """Reads one SELECT. `ending` is the node that holds its ORDER BY and LIMIT."""
        sources = [(node.alias_or_name.lower(), self._from_item(node)) for node in _sources(select)]
        outer = None if self.shared_aliases else self.scope
        scope = Scope([(alias, item.source) for alias, item in sources], outer)
        reader = replace(self, scope=scope, labels={})
        results = tuple(map(reader._term, select.expressions))
        labels = {
            node.alias.lower(): term
            for node, term in zip(select.expressions, results, strict=True)
            if node.alias
        }
        reader = replace(reader, labels=labels)

        def key(node: exp.Expr) -> Term | Query:
            """A key of GROUP BY or ORDER BY, where a number stands for that result column."""
            if isinstance(node, exp.Literal) and node.is_int and 0 < int(node.name) <= len(results):
                return results[int(node.name) - 1]
            return reader._term(node)

        joins, group = select.args.get("joins") or [], select.args.get("group")
        order = ending.args["order"].expressions if ending.args.get("order") else []
        directions = [node.args["desc"] for node in order if node.args.get("desc") is not None]
        return Query(
            select=results,
            distinct=self.keeps_distinct and bool(select.args.get("distinct")),
            sources=tuple(item.identity for _, item in sources),
            outer_joins=sum(bool(join.side) for join in joins),
            on=reader._conditions(*(join.args.get("on") for join in joins)),
            where=reader._conditions(select.args.get("where")),
            group=tuple(map(key, group.expressions if group else ())),
            having=reader._conditions(select.args.get("having")),
            order=tuple(key(node.this) for node in order),
            descending=bool(directions and directions[-1]),
            limited=bool(select.args.get("limit") or ending.args.get("limit")),
            compound=compound,
        )

    def _conditions(self, *clauses: exp.Expr | None) -> Conditions:
        # sqlglot writes ON TRUE for a join that has no condition.
        written = [node for node in clauses if node and not isinstance(node, exp.Boolean)]
        parts = [part for clause in written for part in _flatten("and", clause)]
        return Conditions(
            tuple(self._condition(node) for _, node in parts),
            tuple(connective for connective, _ in parts[1:]),
        )

    def _condition(self, node: exp.Expr) -> Condition:
        negated = False
        while isinstance(node, exp.Not | exp.Paren | exp.Escape):
            negated ^= isinstance(node, exp.Not)
            node = node.this
        negated ^= bool(node.args.get("negate"))
        if not isinstance(node, exp.Predicate) or node.this is None:
            return Condition(negated, "true", self._term(node), ())
        if isinstance(node, exp.Exists):
            return Condition(negated, node.key, _VALUE, (self._term(node.this),))
        right = tuple(self._operand(n) for n in node.iter_expressions() if n is not node.this)
        if isinstance(node, exp.In):
            right = tuple(dict.fromkeys(right))
        return Condition(negated, node.key, self._term(node.this), right)

    def _operand(self, node: exp.Expr) -> Term | Query:
        """Reads a comparison's right side, where even a column, if it exists, counts as a value."""
        term = self._term(node)
        return term if self.keeps_values or node.find(exp.Select) else _VALUE

    def _term(self, node: exp.Expr) -> Term | Query:
        if isinstance(node, exp.Paren | exp.Alias):
            return self._term(node.this)
        if isinstance(node, exp.Query):
            return self._nested().query(node)
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node)
        if isinstance(node, exp.Column | exp.Star):
            return Term("star")
        if isinstance(node, exp.Literal):
            return self._value(node.name if node.is_string else float(node.name))
        if isinstance(node, exp.Distinct) and not self.keeps_distinct and node.expressions:
            return self._term(node.expressions[0])
        parts: list[Hashable] = []
        for _, argument in sorted(node.args.items()):
            values = argument if isinstance(argument, list) else [argument]
            for value in filter(None, values):
                if isinstance(value, exp.Expr):
                    parts.append(self._term(value))
                else:
                    parts.append(str(value).lower())
        return Term(node.key, tuple(parts))

    def _value(self, value: Hashable) -> Term:
        return Term("value", (value,)) if self.keeps_values else _VALUE

    def _column(self, node: exp.Column) -> Term | Query:
        qualifier, name = node.table.lower(), node.name.lower()
        scope = self.shared_aliases if qualifier and self.shared_aliases else self.scope
        column = scope.find(qualifier, name)
        label = None if qualifier else self.labels.get(name)
        # As in SQLite, a result's label comes before a column only in ORDER BY.
        if label and (not column or isinstance(node.parent, exp.Ordered)):
            return label
        if column:
            return Term("column", self.representatives.get(column, column))
        if name == "rowid" and not self.shared_aliases:
            return Term(name)
        if not qualifier and not self.shared_aliases and node.this.args.get("quoted"):
            return self._value(node.name)  # SQLite reads an unknown "name" as a string.
        raise _Unreadable


def _branches(tree: exp.Expr, operator: str = "") -> Iterator[tuple[str, exp.Select]]:
    """The SELECTs of a compound from left to right, each with the operator before it."""
    tree = tree.unnest()
    if isinstance(tree, exp.SetOperation):
        yield from _branches(tree.this, operator)
        set_operator = tree.key if tree.args.get("distinct") else f"{tree.key} all"
        yield from _branches(tree.expression, set_operator)
    elif isinstance(tree, exp.Select) and tree.expressions:
        yield operator, tree
    else:
        raise _Unreadable


def _first_select(tree: exp.Expr) -> exp.Select:
    _, select = next(_branches(tree))
    return select


def _sources(select: exp.Select) -> list[exp.Expr]:
    """The tables and subqueries of FROM and its joins."""
    clauses = [select.args.get("from_"), *(select.args.get("joins") or [])]
    return [clause.this for clause in clauses if clause]


def _flatten(connective: str, node: exp.Expr) -> Iterator[tuple[str, exp.Expr]]:
    """Conditions from left to right, each with the AND or OR before it."""
    if isinstance(node, exp.Where | exp.Having | exp.Paren):
        yield from _flatten(connective, node.this)
    elif isinstance(node, exp.And | exp.Or):
        yield from _flatten(connective, node.this)
        yield from _flatten(node.key, node.expression)
    else:
        yield connective, node
