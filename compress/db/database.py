"""The one interface to a database."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compress.db.results import Bookmarks, ColumnProfile, Rows, Value
from compress.db.schema import Place, Schema
from compress.db.sqlite import connection, queries, reflection, scanning
from compress.db.sqlite.connection import Version
from compress.db.sqlite.queries import MAX_ROWS, SECONDS
from compress.errors import CompressError


@dataclass(frozen=True)
class Database:
    """A SQLite file. It holds no connection between calls."""

    path: Path

    def version(self) -> Version:
        return connection.version(self.path)

    def schema(self, shadow_tables: bool = False) -> Schema:
        """Its tables and views, in the order in which they were created."""
        with self._reading() as reader:
            schema = reflection.read_schema(reader, self.path.stem, shadow_tables)
        if not schema.tables:
            raise CompressError(f"The database {self.path} has no tables.")
        return schema

    def column_profiles(self, schema: Schema, with_samples: bool) -> dict[Place, ColumnProfile]:
        with self._reading() as reader:
            return scanning.column_profiles(reader, schema, with_samples)

    def text_cells(
        self, schema: Schema, bookmarks: Bookmarks, new_only: bool = False
    ) -> Iterator[tuple[Place, set[str]]]:
        """Each column's texts, in batches, from the rows after the `bookmarks`."""
        with self._reading() as reader:
            yield from scanning.text_cells(reader, schema, bookmarks, new_only)

    def first_rows(
        self, schema: Schema, count: int
    ) -> list[tuple[int, Sequence[int], list[tuple[Value | None, ...]]]]:
        """For each table, its position, those of its readable columns, and their cells."""
        with self._reading() as reader:
            return list(scanning.first_rows(reader, schema, count))

    def run(
        self,
        sql: str,
        max_rows: int = MAX_ROWS,
        seconds: float = SECONDS,
        max_steps: int | None = None,
    ) -> Rows:
        """One statement, read-only, and limited in time, work, rows and memory."""
        with self._reading() as reader:
            return queries.run_query(reader, sql, max_rows, seconds, max_steps)

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with connection.connect(self.path) as reader:
                yield reader
        except sqlite3.Error as error:
            raise CompressError(f"Cannot read {self.path}: {error}.") from error
