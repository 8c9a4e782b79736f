"""A database's tables, columns and foreign keys."""

from dataclasses import dataclass, field
from functools import cached_property

ColumnName = tuple[str, str]
"""A table and one of its columns."""
Place = tuple[int, int]
"""The positions of a table and of one of its columns. Column -1 is the table's own name."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Schema:
    """Names are spelled as the database spells them. Stored runs hold a digest of its `repr`."""

    db_id: str
    tables: tuple[Table, ...]
    foreign_keys: tuple[tuple[ColumnName, ColumnName], ...] = ()
    primary_keys: tuple[ColumnName, ...] = field(default=(), repr=False, compare=False)
    types: tuple[tuple[ColumnName, str], ...] = field(default=(), repr=False, compare=False)
    """Each is one of Spider's five: text, number, time, boolean or others."""
    views: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    """The names of the tables that are views."""

    @cached_property
    def places(self) -> list[Place]:
        """Of every name."""
        return [
            (number, column)
            for number, table in enumerate(self.tables)
            for column in range(-1, len(table.columns))
        ]

    def full_name(self, place: Place) -> str:
        return f"{self.name(place[0], -1)}.{self.name(*place)}"

    def name(self, table: int, column: int) -> str:
        return self.tables[table].name if column < 0 else self.tables[table].columns[column]

    def restricted_to(self, tables: tuple[Table, ...]) -> "Schema":
        """With these tables and columns, and only the keys among them."""
        kept = {(t.name.lower(), column.lower()) for t in tables for column in t.columns}

        def is_kept(name: ColumnName) -> bool:
            return (name[0].lower(), name[1].lower()) in kept

        return Schema(
            self.db_id,
            tables,
            tuple(key for key in self.foreign_keys if all(map(is_kept, key))),
            tuple(filter(is_kept, self.primary_keys)),
            tuple((name, kind) for name, kind in self.types if is_kept(name)),
            self.views & {table.name for table in tables},
        )
