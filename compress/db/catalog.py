"""A schema, with what only queries need to know of it: where its tables are, and their types."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from compress.db.schema import ColumnName, Schema, Table
from compress.db.source import Dialect

_SPIDER_TYPES = {
    "time": re.compile("date|time|year|interval", re.IGNORECASE),
    "boolean": re.compile("bool", re.IGNORECASE),
    "number": re.compile("(?<!po)int|real|floa|doub|num(?<!enum)|dec|serial", re.IGNORECASE),
    "others": re.compile("blob|binary|bytea", re.IGNORECASE),
}
"""By what a declared type's name holds. The first that matches counts, and the rest are text."""


@dataclass(frozen=True)
class Reference:
    """One column of a foreign key."""

    column: str
    namespace: str
    table: str
    target: str


@dataclass(frozen=True)
class Relation:
    """A table or a view, spelled as the database spells it."""

    namespace: str
    """Its SQL schema."""
    name: str
    types: Mapping[str, str]
    """Each column's declared type."""
    primary_key: tuple[str, ...] = ()
    references: tuple[Reference, ...] = ()
    definition: str | None = None
    """A view's SQL. It is empty where the database does not show it."""
    narrowed: bool = False
    """It has hidden columns besides these."""


@dataclass(frozen=True)
class Catalog:
    dialect: Dialect
    schema: Schema
    relations: Mapping[str, Relation]
    """By the names that they have in the schema, in lower case."""
    default_namespace: str = ""

    def narrowed_to(self, schema: Schema) -> "Catalog":
        """With only the tables and columns of a part of its schema."""
        relations = {}
        for table in schema.tables:
            relation = self.relations[table.name.lower()]
            if len(table.columns) < len(relation.types):
                types = {column: relation.types[column] for column in table.columns}
                key = relation.primary_key if set(relation.primary_key) <= set(types) else ()
                relation = replace(relation, types=types, primary_key=key, narrowed=True)
            relations[table.name.lower()] = relation
        return replace(self, schema=schema, relations=relations)


def build_catalog(
    dialect: Dialect, db_id: str, relations: Iterable[Relation], default_namespace: str
) -> Catalog:
    """The model knows no namespaces. Where two have a table of one name, the one outside the
    default namespace is shown to it as `namespace_table`."""
    ordered = sorted(
        (relation for relation in relations if relation.types),
        key=lambda relation: relation.namespace != default_namespace,
    )
    names = _distinct_names(ordered, default_namespace)
    name_of = {(r.namespace, r.name): name for r, name in zip(ordered, names, strict=True)}
    tables, views = [], set()
    foreign_keys: list[tuple[ColumnName, ColumnName]] = []
    for relation, name in zip(ordered, names, strict=True):
        tables.append(Table(name, tuple(relation.types)))
        if relation.definition is not None:
            views.add(name)
        for reference in relation.references:
            if target_table := name_of.get((reference.namespace, reference.table)):
                foreign_keys.append(((name, reference.column), (target_table, reference.target)))
    schema = Schema(db_id, tuple(tables), tuple(foreign_keys), views=frozenset(views))
    by_name = dict(zip(map(str.lower, names), ordered, strict=True))
    return Catalog(dialect, with_types_and_keys(schema, by_name), by_name, default_namespace)


def with_types_and_keys(schema: Schema, relations: Mapping[str, Relation]) -> Schema:
    """Adds the columns' types and the primary keys, which some input layouts show the model."""
    primary_keys, types = [], []
    for table in schema.tables:
        relation = relations[table.name.lower()]
        primary_keys += [(table.name, column) for column in relation.primary_key]
        for column, declared in relation.types.items():
            kinds = (kind for kind, pattern in _SPIDER_TYPES.items() if pattern.search(declared))
            types.append(((table.name, column), next(kinds, "text")))
    return replace(schema, primary_keys=tuple(primary_keys), types=tuple(types))


def _distinct_names(relations: Sequence[Relation], default_namespace: str) -> list[str]:
    bare = [relation.name.lower() for relation in relations]
    names, taken = [], set()
    for relation in relations:
        name = relation.name
        if relation.namespace != default_namespace and bare.count(name.lower()) > 1:
            name = f"{relation.namespace}_{name}"
        while name.lower() in taken:  # As "Orders" is beside "orders".
            name += "_2"
        taken.add(name.lower())
        names.append(name)
    return names
