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
    sources: list[tuple[str, Source]] = field(default_factory=list)
    """Each with its alias, in the order of the FROM clause."""
    outer: "Scope | None" = None

    def find(self, qualifier: str, column: str) -> ColumnName | None:
        for alias, source in self.sources:
            if qualifier in ("", alias) and (source.columns is None or column in source.columns):
                return source.table, column
        return self.outer.find(qualifier, column) if self.outer else None


@dataclass(frozen=True)
class Catalogue:
    """A schema in lower case."""

    tables: Mapping[str, Source]
    stand_ins: Mapping[ColumnName, ColumnName]
    """For a column with a foreign key, the first in the schema of those that it is linked to."""


@lru_cache(maxsize=256)
def catalogue(schema: Schema) -> Catalogue:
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
    stand_ins = {}
    for family in families:
        members = [column for column in in_order if column in family]
        stand_ins.update(dict.fromkeys(members, members[0]))
    tables = {table: Source(table, frozenset(columns)) for table, columns in names.items()}
    return Catalogue(tables, stand_ins)
