"""What a `Database` gives back."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compress.errors import CompressError

SECONDS = 10.0
MAX_ROWS = 1000
MAX_CELL_CHARACTERS = 200
"""A longer text is not matched with questions."""
_MAX_RESULT_BYTES = 256 << 20
_SETTLING_NANOSECONDS = 2 * 10**9

Row = tuple[str | int | float | bytes | None, ...]
Value = str | int | float
Bookmarks = dict[int, int]
"""For a table's position, the last rowid that has been read."""
TableRows = tuple[int, Sequence[int], list[tuple[Value | None, ...]]]
"""A table's position, those of its readable columns, and their cells."""


class QueryError(CompressError):
    """The query is at fault, not the database."""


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


class Version(NamedTuple):
    """Differs after a write, and when another file takes the path."""

    stats: tuple[int, ...]
    written_at: int

    @property
    def inode(self) -> int:
        return self.stats[0]

    @property
    def settled(self) -> bool:
        """Until then a write can hide behind it: in the same tick of the file system's clock, or
        in a commit that has reached the log and is not yet visible."""
        return abs(time.time_ns() - self.written_at) > _SETTLING_NANOSECONDS


def file_version(path: Path, log: Path | None = None) -> Version:
    """From the sizes and times of a file and its write-ahead log, neither of which it opens."""
    if not path.is_file():
        raise CompressError(f"There is no database file at {path}.")
    main = path.stat()
    stats = (main.st_ino, main.st_size, main.st_mtime_ns, main.st_ctime_ns)
    with suppress(FileNotFoundError):
        # SQLite's readers create an empty log, and change its ctime when they run as root.
        if log and (logged := log.stat()).st_size:
            written_at = max(main.st_mtime_ns, logged.st_mtime_ns)
            return Version((*stats, logged.st_size, logged.st_mtime_ns), written_at)
    return Version(stats, main.st_mtime_ns)


def past_time_limit(seconds: float) -> str:
    return f"it ran past the limit of {seconds:g} seconds"


def fetch(cursor: Iterable[Row], count: int) -> list[Row]:
    """At most `count` rows. Too large a result is a `MemoryError`."""
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(cell.__sizeof__() for cell in row)
        if size > _MAX_RESULT_BYTES:
            raise MemoryError
        if len(rows) == count:
            break
    return rows
