"""A database's text cells by their words, kept up with the database as it is written to."""

import time
import warnings
from collections.abc import Collection

from compress.db.database import Database
from compress.db.index_file import Cell, IndexFile, indexed_cells
from compress.db.results import Bookmarks, ColumnProfile
from compress.db.schema import Place, Schema
from compress.errors import CompressError, CompressWarning

MAX_CELLS = 5_000_000
"""Distinct text cells of one database in memory, where each takes about 250 bytes."""
_QUICK_SCAN_SECONDS = 0.05
_REST_PER_SCAN = 20
"""A slower scan is not repeated until this many times its length has passed."""
_SERVER_REST_SECONDS = 600.0
"""A server cannot tell whether it was written to, and other programs need it."""


class _Snapshot:
    """One scan, or one index file, with the rows that were added since."""

    def __init__(self, database: Database, schema: Schema, with_words: bool) -> None:
        self._database, self._schema, self._with_words = database, schema, with_words
        self.cells: dict[str, list[Cell]] = {}
        self.words = set[str]()
        self._count = 0
        self.profiles = database.column_profiles(schema, with_samples=True)
        start = time.monotonic()
        self.file = IndexFile.open(database, schema)
        self._bookmarks: Bookmarks = self.file.bookmarks if self.file else {}
        if not self.file:
            self.read_rows(new_only=False)
        self.scan_seconds = self.file.scan_seconds if self.file else time.monotonic() - start

    def read_rows(self, new_only: bool) -> bool:
        """Whether there were any."""
        before = dict(self._bookmarks)
        for key, cell in indexed_cells(self._database, self._schema, self._bookmarks, new_only):
            holders = self.cells.setdefault(key, [])
            if new_only and cell in holders:
                continue
            holders.append(cell)
            if self._with_words:
                self.words.update(key.split())
            self._count += 1
            if self._count > MAX_CELLS:
                raise CompressError(
                    f"The database has over {MAX_CELLS:,} distinct text values, which is the "
                    f"limit in memory. Run `compress index --db {self._database.source.label}`."
                )
        return self._bookmarks != before


class CellIndex:
    """A lookup costs the same however many rows there are."""

    def __init__(self, database: Database, schema: Schema, with_words: bool = False) -> None:
        self._database, self._schema, self._with_words = database, schema, with_words
        self._snapshot = _Snapshot(database, schema, with_words)
        if not self._snapshot.file and (path := IndexFile.path(database)).exists():
            message = f"{path} is out of date, so the database is scanned. Run `compress index`."
            warnings.warn(message, CompressWarning, stacklevel=1)
        self._scanned_at, self._rescanned = time.monotonic(), False
        self._behind = False

    @property
    def profiles(self) -> dict[Place, ColumnProfile]:
        return self._snapshot.profiles

    def find(self, keys: Collection[str]) -> dict[str, list[Cell]]:
        """The cells of each key that has any."""
        snapshot = self._snapshot
        found = snapshot.file.find(keys) if snapshot.file else {}
        for key in keys:
            if key in snapshot.cells:
                found[key] = found.get(key, []) + snapshot.cells[key]
        return found

    def known_words(self, candidates: list[str]) -> set[str]:
        snapshot = self._snapshot
        stored = snapshot.file.known_words(candidates) if snapshot.file else set()
        return stored | snapshot.words.intersection(candidates)

    def follow(self, written: bool) -> None:
        """Called when the database was `written` to, or may have been.

        New rows are read at once. Changed and deleted ones take a scan, which a large database gets
        at its first such write, and after that only once it has rested.
        """
        if self._database.source.server:
            self._behind = True
            return
        if self._snapshot.scan_seconds < _QUICK_SCAN_SECONDS:
            self._rescan()
            return
        appended = self._snapshot.read_rows(new_only=True)
        self._behind |= written
        if written and not appended and not self._rescanned:
            self._rescan()

    def catch_up(self) -> None:
        """Makes the scan that `follow` put off, if its time has come."""
        rest = _REST_PER_SCAN * self._snapshot.scan_seconds
        if self._database.source.server:
            rest = max(rest, _SERVER_REST_SECONDS)
        if self._behind and time.monotonic() - self._scanned_at > rest:
            self._rescan()

    def _rescan(self) -> None:
        self._snapshot = _Snapshot(self._database, self._schema, self._with_words)
        self._scanned_at, self._rescanned, self._behind = time.monotonic(), True, False
