"""What a `Database` gives back."""

from dataclasses import dataclass

from compress.errors import CompressError

Row = tuple[str | int | float | bytes | None, ...]
Value = str | int | float
Bookmarks = dict[int, int]
"""For a table's position, the last rowid that has been read."""


class QueryError(CompressError):
    """The query is at fault, not the database file."""


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    rows: list[Row]
    truncated: bool
    """The query has more rows than these."""
    steps: int = 0
    """SQLite's instructions: a measure of work that does not depend on the machine or its load."""


@dataclass(frozen=True)
class ColumnProfile:
    """What a column stores."""

    declared_type: str = ""
    samples: tuple[Value, ...] = ()
    """The distinct values of its first rows."""
