"""What the engines with typed columns share: a cached catalog, and bounded reading of cells."""

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import batched
from threading import Lock
from typing import Any

from cachetools import LRUCache
from sqlglot import exp

from compress.db.catalog import Catalog, Relation
from compress.db.results import (
    MAX_CELL_CHARACTERS,
    Bookmarks,
    QueryError,
    Rows,
    TableRows,
    Version,
    fetch,
)
from compress.db.schema import Place, Schema
from compress.db.source import Source
from compress.db.sql.names import identifier, table_node
from compress.db.sql.types import Kind, as_text, kind_of_type
from compress.errors import CompressWarning

MAX_SCANNED_ROWS = 100_000
_MIN_SCANNED_ROWS = 1000
_MAX_SCANNED_CELLS = 2_000_000
"""Of a whole database. Its tables share them."""
_SCAN_SECONDS = 30.0
_WHOLE_SCAN_SECONDS = 3600.0
_BATCH_ROWS = 5000

_catalogs: LRUCache[Source, tuple[Version, Catalog]] = LRUCache(32)
_catalogs_lock = Lock()


class TypedEngine(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def reflect(self) -> Catalog: ...

    @abstractmethod
    def stream(self, sql: str, seconds: float, batch: int) -> Generator[Sequence[Any]]:
        """Runs a query read-only. Yields its columns' names, and then its rows, which it fetches
        `batch` at a time."""

    def catalog(self) -> Catalog:
        version = self.version()
        with _catalogs_lock:
            known = _catalogs.get(self.source)
        if known is None or known[0] != version:
            known = version, self.reflect()
            with _catalogs_lock:
                _catalogs[self.source] = known
        return known[1]

    def declared_types(self, schema: Schema) -> dict[Place, str]:
        return {
            (number, column): self._relation(table.name).types.get(name, "")
            for number, table in enumerate(schema.tables)
            for column, name in enumerate(table.columns)
        }

    def first_rows(self, schema: Schema, count: int) -> Iterator[TableRows]:
        for number, relation, columns in self.tables(schema, ("text", "integer", "real", "date")):
            rows = self._scan(relation, list(columns.values()), count, _SCAN_SECONDS)
            yield number, list(columns), [tuple(map(_plain, row)) for row in rows]

    def text_cells(
        self, schema: Schema, bookmarks: Bookmarks, new_only: bool, whole: bool
    ) -> Iterator[tuple[Place, set[str]]]:
        if new_only:  # New rows cannot be told from the old.
            return
        tables, unfinished = list(self.tables(schema, ("text",))), []
        share = _MAX_SCANNED_CELLS // (sum(len(columns) for *_, columns in tables) or 1)
        limit = None if whole else min(max(share, _MIN_SCANNED_ROWS), MAX_SCANNED_ROWS)
        seconds = _WHOLE_SCAN_SECONDS if whole else _SCAN_SECONDS
        for number, relation, columns in tables:
            rows, count = self._scan(relation, list(columns.values()), limit, seconds), 0
            for batch in batched(rows, _BATCH_ROWS):
                count += len(batch)
                for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
                    yield (number, column), {cell for cell in cells if isinstance(cell, str)}
            if count == limit:
                unfinished.append(relation.name)
        if unfinished:
            _warn(
                f"Values are matched in only the first {limit:,} rows of {', '.join(unfinished)}. "
                "`compress index` reads them all."
            )

    def run(self, sql: str, max_rows: int, seconds: float, max_steps: int | None) -> Rows:
        with closing(self.stream(sql, seconds, batch=50)) as stream:
            columns = tuple(next(stream))
            try:
                rows = fetch((tuple(map(_plain, row)) for row in stream), max_rows + 1)
            except MemoryError as error:
                raise QueryError("The query failed: it needs too much memory.") from error
        return Rows(columns, rows[:max_rows], len(rows) > max_rows)

    def tables(
        self, schema: Schema, kinds: Sequence[Kind]
    ) -> Iterator[tuple[int, Relation, dict[int, str]]]:
        """Each table's position, and its columns of these kinds by theirs.

        A view repeats its tables' cells, and can take any time.
        """
        for number, table in enumerate(schema.tables):
            relation = self._relation(table.name)
            columns = {
                position: name
                for position, name in enumerate(table.columns)
                if self._kind(relation, name) in kinds
            }
            if columns and relation.definition is None:
                yield number, relation, columns

    def _relation(self, name: str) -> Relation:
        """One that has been dropped since the schema was read has no columns."""
        return self.catalog().relations.get(name.lower(), Relation("", name, {}))

    def _kind(self, relation: Relation, column: str) -> Kind:
        kind = kind_of_type(relation.types.get(column, ""), self.source.dialect)
        return "text" if kind == "label" else kind

    def _scan(
        self, relation: Relation, columns: Sequence[str], limit: int | None, seconds: float
    ) -> Iterator[Sequence[Any]]:
        """Dates come as text, and a long text as None."""
        dialect, selected = self.source.dialect, list[exp.Expr]()
        for name in columns:
            cell: exp.Expr = exp.Column(this=identifier(name, dialect))
            if self._kind(relation, name) in ("text", "date"):
                fits = exp.Length(this=as_text(cell)) <= MAX_CELL_CHARACTERS
                cell = exp.case().when(fits, as_text(cell))
            selected.append(cell)
        query = exp.select(*selected).from_(table_node(relation, dialect))
        sql = (query.limit(limit) if limit else query).sql(dialect)
        try:
            with closing(self.stream(sql, seconds, _BATCH_ROWS)) as stream:
                next(stream)
                yield from stream
        except QueryError as error:
            _warn(f"The values of {relation.name} cannot all be read. {error}")


def _plain(cell: Any) -> Any:
    """As text, a number, bytes or None, which is what SQLite gives."""
    if cell is None or isinstance(cell, str | int | float | bytes):
        return cell
    if isinstance(cell, Decimal):
        return int(cell) if cell.as_tuple().exponent == 0 else float(cell)
    if isinstance(cell, dict | list | tuple):
        return json.dumps(cell, ensure_ascii=False, default=_plain_item)
    return str(cell)


def _plain_item(item: Any) -> Any:
    return item.hex() if isinstance(item, bytes) else _plain(item)


def _warn(message: str) -> None:
    warnings.warn(message, CompressWarning, stacklevel=1)
