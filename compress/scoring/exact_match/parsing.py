"""SQL text to clauses, by way of sqlglot, leaving out what exact match ignores."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from compress.db.schema import ColumnName, Schema
from compress.scoring.exact_match.clauses import Condition, Conditions, Query, Term
from compress.scoring.exact_match.grammar import official_reading
from compress.scoring.exact_match.names import Catalogue, Scope, Source, catalogue

_MAX_CHARACTERS = 20_000
_DEEPEST = 100
_MAX_BARE_PAIRS = 4
_VALUE = Term("value")


class _Unreadable(Exception):
    """Not a SELECT, or one that names a table or column that is not there."""


def parse(sql: str, schema: Schema) -> Query | None:
    """Any SELECT that SQLite knows. None if it is malformed or names what the schema lacks."""
    return _parse(sql, schema, official=False) if len(sql) <= _MAX_CHARACTERS else None


def parse_officially(sql: str, schema: Schema) -> Query | None:
    """As the official scorer understands the query. None where that would refuse it."""
    reading = official_reading(sql) if len(sql) <= _MAX_CHARACTERS else None
    return _parse(reading, schema, official=True) if reading else None


def is_readable(sql: str) -> bool:
    """To be asked before sqlglot is. It logs a warning for each statement of a kind that it lacks,
    and its time doubles with each join that has no condition."""
    links = " ".join(re.findall(r"\b(?:join|on|using)\b", sql.lower()))
    bare_joins = links.count("join join")
    is_select = sql.lstrip("( \t\n").lower().startswith(("select", "with", "--", "/*"))
    return is_select and bare_joins <= _MAX_BARE_PAIRS


def _parse(sql: str, schema: Schema, official: bool) -> Query | None:
    if not is_readable(sql):
        return None
    names = catalogue(schema)
    try:
        tree = sqlglot.parse(sql, dialect="sqlite")[0]
        if tree is None or any(leaf.depth > _DEEPEST for leaf in tree.walk() if leaf.is_leaf()):
            return None
        return _Reader(names, _shared_aliases(tree, names) if official else None).outermost(tree)
    except (SqlglotError, ValueError, _Unreadable, RecursionError):
        return None


def _shared_aliases(tree: exp.Expr, names: Catalogue) -> Scope:
    """The official scorer has one set of aliases for a whole query, in which the last use wins."""
    tables = sorted(tree.find_all(exp.Table), key=lambda table: table.this.meta.get("start", 0))
    aliases = {table.alias: table.name for table in tables if table.alias}
    if aliases.keys() & names.tables.keys() or not set(aliases.values()) <= names.tables.keys():
        raise _Unreadable
    return Scope(
        [*names.tables.items(), *((alias, names.tables[name]) for alias, name in aliases.items())]
    )


@dataclass(frozen=True)
class _Reader:
    """How to read one part of a query.

    The outermost query loses its values and DISTINCT, and linked columns become one. A subquery in
    a condition loses only its values, and one in FROM loses nothing.
    """

    names: Catalogue
    shared_aliases: Scope | None
    scope: Scope = field(default_factory=Scope)
    common_tables: Mapping[str, tuple[str, Source]] = field(default_factory=dict)
    labels: Mapping[str, Term | Query] = field(default_factory=dict)
    stand_ins: Mapping[ColumnName, ColumnName] = field(default_factory=dict)
    keeps_distinct: bool = False
    keeps_values: bool = False

    def outermost(self, tree: exp.Expr) -> Query:
        # Only the first SELECT's tables count here, even for the branches after a UNION.
        _, first = next(_branches(tree))
        tables = {source.name.lower() for source in _sources(first)}
        linked = {own: other for own, other in self.names.stand_ins.items() if own[0] in tables}
        return replace(self, stand_ins=linked).query(tree)

    def query(self, tree: exp.Expr) -> Query:
        tree = tree.unnest()
        reader = self._with_common_tables(tree)
        *earlier, (operator, last) = _branches(tree)
        # sqlglot hangs a final ORDER BY and LIMIT on the whole compound; Spider, on its last part.
        query = reader._select(last, last if last.args.get("order") else tree, None)
        for previous, select in reversed(earlier):
            query, operator = reader._select(select, select, (operator, query)), previous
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
        return replace(self, stand_ins={}, keeps_distinct=True)

    def _derived(self, node: exp.Expr) -> tuple[str, Source]:
        query = replace(self._nested(), keeps_values=True).query(node.this)
        names = node.alias_column_names or next(_branches(node.this))[1].named_selects
        # Written out in full, WITH tables that each use the last one twice would double in size.
        digest = sha256(ascii(query).encode()).hexdigest()
        return digest, Source("", None if "*" in names else frozenset(map(str.lower, names)))

    def _source(self, node: exp.Expr) -> tuple[str, Source]:
        name = node.name.lower()
        if isinstance(node, exp.Subquery):
            return self._derived(node)
        if isinstance(node.this, exp.Anonymous):
            return f"{node.this.name.lower()}()", Source("", None)
        if name in self.common_tables:
            return self.common_tables[name]
        if name in self.names.tables:
            return self.names.tables[name].table, self.names.tables[name]
        raise _Unreadable

    def _select(
        self, select: exp.Select, ending: exp.Expr, compound: tuple[str, Query] | None
    ) -> Query:
        sources = [(node.alias_or_name.lower(), *self._source(node)) for node in _sources(select)]
        outer = None if self.shared_aliases else self.scope
        scope = Scope([(alias, source) for alias, _, source in sources], outer)
        reader = replace(self, scope=scope, labels={})
        items = tuple(map(reader._term, select.expressions))
        labels = zip(select.expressions, items, strict=True)
        reader = replace(reader, labels={n.alias.lower(): item for n, item in labels if n.alias})

        def key(node: exp.Expr) -> Term | Query:
            if isinstance(node, exp.Literal) and node.is_int and 0 < int(node.name) <= len(items):
                return items[int(node.name) - 1]
            return reader._term(node)

        joins, group = select.args.get("joins") or [], select.args.get("group")
        order = ending.args["order"].expressions if ending.args.get("order") else []
        directions = [node.args["desc"] for node in order if node.args.get("desc") is not None]
        return Query(
            select=items,
            distinct=self.keeps_distinct and bool(select.args.get("distinct")),
            sources=tuple(source for _, source, _ in sources),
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
        """On the right of a comparison even a column counts as a value, but it has to exist."""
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
            for part in argument if isinstance(argument, list) else [argument]:
                if part:
                    parts.append(self._term(part) if isinstance(part, exp.Expr) else _lower(part))
        return Term(node.key, tuple(parts))

    def _value(self, value: Hashable) -> Term:
        return Term("value", (value,)) if self.keeps_values else _VALUE

    def _column(self, node: exp.Column) -> Term | Query:
        qualifier, name = node.table.lower(), node.name.lower()
        scope = self.shared_aliases if qualifier and self.shared_aliases else self.scope
        found = scope.find(qualifier, name)
        label = None if qualifier else self.labels.get(name)
        # As in SQLite, a result's label comes before a column only in ORDER BY.
        if label and (not found or isinstance(node.parent, exp.Ordered)):
            return label
        if found:
            return Term("column", self.stand_ins.get(found, found))
        if name == "rowid" and not self.shared_aliases:
            return Term(name)
        if not qualifier and not self.shared_aliases and node.this.args.get("quoted"):
            return self._value(node.name)  # SQLite reads an unknown "name" as a string.
        raise _Unreadable


def _lower(setting: object) -> str:
    return str(setting).lower()


def _branches(tree: exp.Expr, operator: str = "") -> Iterator[tuple[str, exp.Select]]:
    """The SELECTs of a compound from left to right, each with the operator before it."""
    tree = tree.unnest()
    if isinstance(tree, exp.SetOperation):
        yield from _branches(tree.this, operator)
        yield from _branches(tree.expression, tree.key + " all" * (not tree.args.get("distinct")))
    elif isinstance(tree, exp.Select) and tree.expressions:
        yield operator, tree
    else:
        raise _Unreadable


def _sources(select: exp.Select) -> list[exp.Expr]:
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
