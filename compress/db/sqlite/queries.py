"""Running SQL that a model wrote: read-only, and limited in time, work, rows and size."""

import re
import sqlite3
import time
import weakref
from contextlib import suppress
from functools import partial
from threading import Lock

import psutil

from compress.db.dialect import backticked
from compress.db.results import SECONDS, QueryError, Rows, fetch, past_time_limit
from compress.db.schema import Schema
from compress.db.sqlite.connection import custom_collations
from compress.db.sqlite.reflection import table_kinds

_MAX_CELL_BYTES = 16 << 20
_MAX_MEMORY_GROWTH = 1 << 30
_STEPS_PER_CHECK = 200
_SECONDS_PER_MEMORY_CHECK = 0.02
_STOPPED = (sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_AUTH)
_QUERY = re.compile(r"(\s|--.*\n|/\*(?s:.*?)\*/)*+(select|with|values)\b", re.IGNORECASE)
_INTERNAL = re.compile(r"sqlite_(?!sequence$)|dbstat$", re.IGNORECASE)
"""Spider's schemas list sqlite_sequence as a table."""
_READING = frozenset(
    (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
)
_VIRTUAL_TABLE_SETUP = (
    (sqlite3.SQLITE_UPDATE, "sqlite_master"),
    (sqlite3.SQLITE_PRAGMA, "data_version"),
)
"""What json_each and full-text tables ask for. On a read-only connection neither writes."""


class _Guard:
    """SQLite's callbacks for one query. They keep the cause, which SQLite's own error lacks."""

    def __init__(self, seconds: float, max_steps: int | None) -> None:
        self.steps = 0
        self.cause: str | None = None
        self._seconds, self._max_steps = seconds, max_steps
        self._start = self._memory_checked_at = time.monotonic()
        self._first_memory: int | None = None

    def authorise(self, action: int, subject: str | None, column: str | None, *_: object) -> int:
        # To set a virtual table up, SQLite asks for the rowid of its own catalog.
        if action == sqlite3.SQLITE_READ and _INTERNAL.match(subject or "") and column != "ROWID":
            self.cause = f"{subject} is not one of the database's own tables"
            return sqlite3.SQLITE_DENY
        if action in _READING or (action, subject) in _VIRTUAL_TABLE_SETUP:
            return sqlite3.SQLITE_OK
        self.cause = "only reading is allowed"
        return sqlite3.SQLITE_DENY

    def refuse_collation(self, name: str, left: str, right: str) -> int:
        """A guess at its order could miss rows in an index."""
        self.cause = f"it compares text by the collation {name}, which only its own program has"
        return 0

    def must_stop(self) -> bool:
        self.steps += _STEPS_PER_CHECK
        now = time.monotonic()
        if self._max_steps is not None and self.steps > self._max_steps:
            self.cause = f"it ran past the limit of {self._max_steps:,} steps"
        elif now > self._start + self._seconds:
            self.cause = past_time_limit(self._seconds)
        elif now > self._memory_checked_at + _SECONDS_PER_MEMORY_CHECK:
            # SQLite's own heap limit would hold for the host program's connections too, for good.
            self._memory_checked_at, memory = now, psutil.Process().memory_info().rss
            self._first_memory = self._first_memory or memory
            if memory > self._first_memory + _MAX_MEMORY_GROWTH:
                self.cause = "it needs too much memory"
        return self.cause is not None


def run_query(
    connection: sqlite3.Connection, sql: str, max_rows: int, seconds: float, max_steps: int | None
) -> Rows:
    guard = _Guard(seconds, max_steps)
    _open_virtual_tables(connection)
    for name in custom_collations(connection):
        connection.create_collation(name, partial(guard.refuse_collation, name))
    # A large sort would otherwise spill into temporary files.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_CELL_BYTES)
    connection.set_authorizer(guard.authorise)
    connection.set_progress_handler(guard.must_stop, _STEPS_PER_CHECK)
    try:
        cursor = connection.execute(sql)
        rows = fetch(cursor, max_rows + 1)
    except MemoryError as error:
        raise QueryError("The query failed: it needs too much memory.") from error
    except (sqlite3.Error, UnicodeError) as error:
        if guard.cause is None and getattr(error, "sqlite_errorcode", None) in _STOPPED:
            # sqlite3 swallows what a callback raises, and Ctrl-C is raised inside one.
            raise KeyboardInterrupt from None
        cause = guard.cause or str(error).rstrip(".")
        raise QueryError(f"The query failed: {cause}.") from error
    if guard.cause or cursor.description is None:
        raise QueryError(f"The query failed: {guard.cause or 'it selects nothing'}.")
    columns = tuple(name for name, *_ in cursor.description)
    return Rows(columns, rows[:max_rows], len(rows) > max_rows, guard.steps)


class Compiler:
    """Tells why SQLite refuses a query. It compiles against empty tables in memory, so it reads no
    cell and takes no lock."""

    def __init__(self, schema: Schema, double_quoted_strings: bool = False) -> None:
        """With `double_quoted_strings`, an unknown name in double quotes passes as a string."""
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_DQS_DML, double_quoted_strings)
        self._lock = Lock()
        weakref.finalize(self, self._connection.close)
        for table in schema.tables:
            columns = ", ".join(map(backticked, table.columns))
            # Spider's tables.json lists sqlite_sequence, which cannot be created.
            with suppress(sqlite3.Error):
                self._connection.execute(f"CREATE TABLE {backticked(table.name)} ({columns})")
        self._connection.set_authorizer(_Guard(SECONDS, None).authorise)

    def error(self, sql: str) -> str | None:
        if not _QUERY.match(sql):
            return 'near "": it is no query'
        try:
            with self._lock:
                self._connection.execute(f"EXPLAIN {sql}").close()
        except (sqlite3.Error, UnicodeError) as error:
            return str(error)
        return None


def _open_virtual_tables(connection: sqlite3.Connection) -> None:
    """At its first use an R*Tree prepares statements that write, which the guard would refuse."""
    for name, kind in table_kinds(connection).items():
        if kind == "virtual":
            with suppress(sqlite3.OperationalError):
                connection.execute(f"SELECT 1 FROM {backticked(name)} LIMIT 0")
