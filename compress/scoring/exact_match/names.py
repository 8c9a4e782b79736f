"""Which table a column in a query belongs to, and which columns count as one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from compress.db.schema import ColumnName, Schema


@dataclass(frozen=True)
class Source:
    """A table, or with no name a subquery, in a FROM clause."""

    table: str
    columns: frozenset[str] | None
    """None when they are not known, as after `SELECT *`."""


@dataclass(frozen=True)
class Scope:
    """The sources that a SELECT sees: those of its FROM clause, then of the queries around it."""

    sources: list[tuple[str, Source]] = field(default_factory=list)
    """Each with its alias, in the order of the FROM clause."""
    outer: "Scope | None" = None

    def find(self, qualifier: str, column: str) -> ColumnName | None:
        """Resolves a column to the first source that has it. `qualifier` may be empty."""
        for alias, source in self.sources:
            if qualifier in ("", alias) and (source.columns is None or column in source.columns):
                return source.table, column
        return self.outer.find(qualifier, column) if self.outer else None


@dataclass(frozen=True)
class Catalogue:
    """A schema in lower case."""

    tables: Mapping[str, Source]
    representatives: Mapping[ColumnName, ColumnName]
    """Exact match treats columns linked by foreign keys as one. This maps each to the first of its
    family in the schema."""


def lowercase_names(schema: Schema) -> set[str]:
    """The name of every table and column."""
    return {schema.name(table, column).lower() for table, column in schema.places}


@lru_cache(maxsize=256)
def catalogue(schema: Schema) -> Catalogue:
    """Indexes a schema's tables, and groups its columns into families by foreign key."""
    names = {
        table.name.lower(): [column.lower() for column in table.columns] for table in schema.tables
    }
    in_order = [(table, column) for table, columns in names.items() for column in columns]
    families: list[set[ColumnName]] = []
    for key in schema.foreign_keys:
        ends = {(table.lower(), column.lower()) for table, column in key}
        # A key that bridges two families joins the first and does not merge them. Published
        # figures rest on that.
        family = next((family for family in families if family & ends), None)
        if family is None:
            families.append(ends)
        else:
            family |= ends
    representatives = {}
    for family in families:
        members = [column for column in in_order if column in family]
        representatives.update(dict.fromkeys(members, members[0]))
    tables = {table: Source(table, frozenset(columns)) for table, columns in names.items()}
    return Catalogue(tables, representatives)
