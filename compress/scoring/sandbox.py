"""Running SQL that a model wrote: read-only, and limited in time, work, rows and size."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compress.data.database import connect
from compress.errors import CompressError

Row = tuple[str | int | float | bytes | None, ...]

SECONDS = 10.0
MOST_ROWS = 1000

_MOST_CELL_BYTES = 16 << 20
_MOST_RESULT_BYTES = 256 << 20
_MOST_HEAP_BYTES = 1 << 30
_STEPS_PER_CHECK = 1000
_STOPPED = (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_AUTH)
_QUERY = re.compile(r"(\s|--.*\n|/\*(?s:.*?)\*/)*+(select|with|values)\b", re.IGNORECASE)
_READING = frozenset(
    (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
)
_VIRTUAL_TABLE_SETUP = (
    (sqlite3.SQLITE_UPDATE, "sqlite_master"),
    (sqlite3.SQLITE_PRAGMA, "data_version"),
)
"""What json_each and full-text tables ask for. On a read-only connection neither writes."""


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


class _Guard:
    """SQLite's callbacks for one query. They keep the cause, which SQLite's own error lacks."""

    def __init__(self, seconds: float, most_steps: int | None) -> None:
        self.steps = 0
        self.cause: str | None = None
        self._seconds, self._most_steps = seconds, most_steps
        self._deadline = time.monotonic() + seconds

    def authorise(self, action: int, subject: str | None, *_: str | None) -> int:
        if action in _READING or (action, subject) in _VIRTUAL_TABLE_SETUP:
            return sqlite3.SQLITE_OK
        self.cause = "only reading is allowed"
        return sqlite3.SQLITE_DENY

    def must_stop(self) -> bool:
        self.steps += _STEPS_PER_CHECK
        if self._most_steps is not None and self.steps > self._most_steps:
            self.cause = f"it ran past the limit of {self._most_steps:,} steps"
        elif time.monotonic() > self._deadline:
            self.cause = f"it ran past the limit of {self._seconds:g} seconds"
        return self.cause is not None


def run_query(
    database: Path,
    sql: str,
    most_rows: int = MOST_ROWS,
    seconds: float = SECONDS,
    most_steps: int | None = None,
) -> Rows:
    guard = _Guard(seconds, most_steps)
    with closing(connect(database)) as connection:
        # A large sort would otherwise spill into temporary files. The heap limit bounds it instead.
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA hard_heap_limit = {_MOST_HEAP_BYTES}")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_CELL_BYTES)
        connection.set_authorizer(guard.authorise)
        connection.set_progress_handler(guard.must_stop, _STEPS_PER_CHECK)
        try:
            cursor = connection.execute(sql)
            rows = _fetch(cursor, most_rows + 1)
        except MemoryError as error:
            raise QueryError("The query failed: it needs too much memory.") from error
        except (sqlite3.Error, UnicodeError) as error:
            if guard.cause is None and getattr(error, "sqlite_errorcode", None) in _STOPPED:
                # sqlite3 swallows what a callback raises, and Ctrl-C is raised inside one.
                raise KeyboardInterrupt from None
            cause = guard.cause or str(error).rstrip(".")
            raise QueryError(f"The query failed: {cause}.") from error
        if cursor.description is None:
            raise QueryError("The query failed: it selects nothing.")
        columns = tuple(name for name, *_ in cursor.description)
    return Rows(columns, rows[:most_rows], len(rows) > most_rows, guard.steps)


@contextmanager
def compiler(database: Path) -> Iterator[Callable[[str], str | None]]:
    """Gives why SQLite refuses a query, if it does. Nothing is run, so no cell is read."""

    def fault(sql: str) -> str | None:
        if not _QUERY.match(sql):
            return 'near "": it is no query'
        try:
            connection.execute(f"EXPLAIN {sql}").close()
        except (sqlite3.Error, UnicodeError) as error:
            return str(error)
        return None

    with closing(connect(database)) as connection:
        connection.set_authorizer(_Guard(SECONDS, None).authorise)
        yield fault


def _fetch(cursor: sqlite3.Cursor, count: int) -> list[Row]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(cell.__sizeof__() for cell in row)
        if size > _MOST_RESULT_BYTES:
            raise MemoryError
        if len(rows) == count:
            break
    return rows
