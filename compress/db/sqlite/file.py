"""A SQLite file as an `Engine`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from compress.db.catalog import Catalog
from compress.db.results import Bookmarks, Rows, TableRows, Version
from compress.db.schema import Place, Schema
from compress.db.sqlite import connection, queries, reflection, scanning
from compress.errors import CompressError


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def version(self) -> Version:
        return connection.version(self._path)

    def catalog(self, shadow_tables: bool = False) -> Catalog:
        with self._reading() as reader:
            return reflection.read_catalog(reader, self._path.stem, shadow_tables)

    def declared_types(self, schema: Schema) -> dict[Place, str]:
        types = {}
        with self._reading() as reader:
            for number, table in enumerate(schema.tables):
                declared = reflection.declared_types(reader, table.name)
                by_name = {name.lower(): kind for name, kind in declared.items()}
                for column, name in enumerate(table.columns):
                    types[number, column] = by_name.get(name.lower(), "")
        return types

    def first_rows(self, schema: Schema, count: int) -> Iterator[TableRows]:
        with self._reading() as reader:
            yield from scanning.first_rows(reader, schema, count)

    def text_cells(
        self, schema: Schema, bookmarks: Bookmarks, new_only: bool, whole: bool
    ) -> Iterator[tuple[Place, set[str]]]:
        with self._reading() as reader:
            yield from scanning.text_cells(reader, schema, bookmarks, new_only)

    def run(self, sql: str, max_rows: int, seconds: float, max_steps: int | None) -> Rows:
        with self._reading() as reader:
            return queries.run_query(reader, sql, max_rows, seconds, max_steps)

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with connection.connect(self._path) as reader:
                yield reader
        except sqlite3.Error as error:
            raise CompressError(f"Cannot read {self._path}: {error}.") from error
