"""Finds what each name of a SQLite query means, and spells it as the database does.

sqlglot's `qualify` would do that too, but it writes out every alias and qualifier, and the query is
for people to read. Each column gets in its `meta` its `kind`, and the number of its `source`.
"""

from typing import NamedTuple

from sqlglot import exp

from compress.db.catalog import Catalog
from compress.db.results import QueryError
from compress.db.sql.names import (
    ancestors,
    cte_named_by,
    identifier,
    order_terms,
    sources,
    table_node,
)
from compress.db.sql.types import Kind, kind_of, kind_of_type


class _Field(NamedTuple):
    name: str
    kind: Kind


class Binder:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._dialect = catalog, catalog.dialect

    def bind(self, query: exp.Expr) -> None:
        for name in query.find_all(exp.Identifier):
            name.meta["written"] = name.name if name.quoted else None
            spelled = identifier(name.name.lower(), self._dialect)
            name.set("this", spelled.this)
            name.set("quoted", spelled.quoted)
        self._name_sources(query)
        for compound in list(query.find_all(exp.SetOperation)):
            _order_by_position(compound)
        for select in list(query.find_all(exp.Select)):
            self._expand_references(select)
        for column in list(query.find_all(exp.Column)):
            self._bind_column(column)
        for join in query.find_all(exp.Join):
            fields = self._fields(join.this) if join.args.get("using") else {}
            for name in join.args.get("using") or []:
                name.replace(identifier(fields[name.name].name, self._dialect))

    def columns(self, source: exp.Expr, qualified: bool = True) -> list[exp.Column]:
        """All of a source's, bound."""
        return [self._column(source, field, qualified) for field in self._fields(source).values()]

    def primary_key(self, source: exp.Expr, qualified: bool = True) -> list[exp.Column]:
        relation = self._catalog.relations.get(source.meta.get("relation", ""))
        columns = {column.name: column for column in self.columns(source, qualified)}
        return [columns[name] for name in relation.primary_key] if relation else []

    def expand_stars(self, select: exp.Select) -> None:
        expanded: list[exp.Expr] = []
        for item in select.expressions:
            if not isinstance(item, exp.Star | exp.Column) or not item.is_star:
                expanded.append(item)
                continue
            for source in sources(select):
                if item.text("table") in ("", source.alias_or_name):
                    expanded += self.columns(source, qualified=len(sources(select)) > 1)
        select.set("expressions", expanded)

    def _name_sources(self, query: exp.Expr) -> None:
        """Gives each a name that no other in its FROM clause has, which SQLite does not require."""
        number = 0
        for select in list(query.find_all(exp.Select)):
            taken = set()
            for source in sources(select):
                number += 1
                written = source.alias_or_name
                source.meta.update(source=number, written=written)
                if isinstance(source, exp.Table) and not cte_named_by(source):
                    self._name_table(source)
                if not written or source.alias_or_name.lower() in taken:
                    alias = identifier(f"{written or 'subquery'}_{number}", self._dialect)
                    source.set("alias", exp.TableAlias(this=alias))
                taken.add(source.alias_or_name.lower())

    def _name_table(self, table: exp.Table) -> None:
        if table.name not in self._catalog.relations:
            raise QueryError(f"no such table: {table.name}")
        relation = self._catalog.relations[table.name]
        table.meta["relation"] = table.name
        real = table_node(relation, self._dialect)
        is_default = relation.namespace == self._catalog.default_namespace
        table.set("this", real.this)
        table.set("db", None if is_default else real.args["db"])

    def _expand_references(self, select: exp.Select) -> None:
        """Writes out the results that its clauses name by position or by alias. SQLite takes an
        alias in any clause, and other databases only in some."""
        aliased = {item.alias: item.this for item in select.expressions if item.alias}
        group = select.args.get("group")
        terms = [*(group.expressions if group else []), *(t.this for t in order_terms(select))]
        for term in terms:
            if term.is_int:
                self.expand_stars(select)
                term.replace(select.expressions[int(term.name) - 1].unalias().copy())
        if not aliased:
            return
        fields = {name for source in sources(select) for name in self._fields(source)}
        for key in ("where", "group", "having", "order"):
            clause = select.args.get(key)
            for column in list(clause.find_all(exp.Column)) if clause else []:
                if column.table or column.name not in aliased or column.parent_select is not select:
                    continue
                if column.name not in fields or isinstance(column.parent, exp.Ordered):
                    meant = aliased[column.name].copy()
                    column.replace(exp.paren(meant) if isinstance(meant, exp.Binary) else meant)

    def _bind_column(self, column: exp.Column) -> None:
        if "source" in column.meta or not column.parent:
            return
        for select in ancestors(column):
            for source in sources(select) if isinstance(select, exp.Select) else []:
                if column.table not in ("", source.meta["written"]):
                    continue
                if any(source is outer for outer in ancestors(column)):
                    continue
                if column.is_star:
                    column.set("table", identifier(source.alias_or_name, self._dialect))
                    column.meta["source"] = source.meta["source"]
                    return
                if field := self._fields(source).get(column.name):
                    bound = self._column(source, field, bool(column.table))
                    column.set("this", bound.this)
                    column.set("table", bound.args.get("table"))
                    column.meta.update(bound.meta)
                    return
        # SQLite reads an unknown name in double quotes as a string.
        if column.table or (written := column.this.meta["written"]) is None:
            raise QueryError(f"no such column: {column.name}")
        column.replace(exp.Literal.string(written))

    def _column(self, source: exp.Expr, field: _Field, qualified: bool) -> exp.Column:
        table = identifier(source.alias_or_name, self._dialect) if qualified else None
        column = exp.Column(this=identifier(field.name, self._dialect), table=table)
        column.meta.update(source=source.meta["source"], kind=field.kind)
        return column

    def _fields(self, source: exp.Expr) -> dict[str, _Field]:
        """By their names in lower case."""
        if name := source.meta.get("relation"):
            types = self._catalog.relations[name].types
            return {c.lower(): _Field(c, kind_of_type(types[c], self._dialect)) for c in types}
        owner = cte_named_by(source) if isinstance(source, exp.Table) else source
        select = owner.this if owner else None
        while isinstance(select, exp.SetOperation | exp.Subquery):
            select = select.this
        if not owner or not isinstance(select, exp.Select):
            raise QueryError("its FROM clause holds more than tables and subqueries")
        if select.is_star:
            self.expand_stars(select)
        for item in list(select.expressions):
            for column in list(item.find_all(exp.Column)):
                self._bind_column(column)
        names = owner.alias_column_names or [item.output_name for item in select.expressions]
        fields = zip(names, map(kind_of, select.expressions), strict=True)
        return {name.lower(): _Field(name, kind) for name, kind in fields if name}


def branches(query: exp.Expr) -> list[exp.Select]:
    """The SELECTs of a compound query, from left to right."""
    if isinstance(query, exp.SetOperation):
        return branches(query.left) + branches(query.right)
    return [query] if isinstance(query, exp.Select) else branches(query.this)


def _order_by_position(compound: exp.SetOperation) -> None:
    """SQLite lets a compound query be ordered by an expression of any of its SELECTs."""
    for term in order_terms(compound):
        positions = [
            position
            for select in branches(compound)
            for position, item in enumerate(select.expressions, 1)
            if term.this == item.unalias()
            or (isinstance(term.this, exp.Column) and term.this.name == item.output_name)
        ]
        if positions and not term.this.is_int:
            term.set("this", exp.Literal.number(positions[0]))
