"""The one interface to a database. Nothing that the annotations hide passes through it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from compress.db.annotations import Annotation, Annotations
from compress.db.catalog import Catalog
from compress.db.results import (
    MAX_ROWS,
    SECONDS,
    Bookmarks,
    ColumnProfile,
    QueryError,
    Rows,
    TableRows,
    Value,
    Version,
)
from compress.db.schema import Place, Schema
from compress.db.source import Location, Source, locate
from compress.db.sqlite.file import SqliteFile
from compress.db.sqlite.queries import Compiler
from compress.errors import CompressError

_SAMPLED_ROWS = 200
_EXTRAS = {"postgres": "postgresql", "mysql": "mysql", "duckdb": "duckdb"}


class Engine(Protocol):
    """A kind of database. It knows no annotations, and reads the schema that it is given."""

    def version(self) -> Version: ...

    def catalog(self) -> Catalog: ...

    def declared_types(self, schema: Schema) -> dict[Place, str]: ...

    def first_rows(self, schema: Schema, count: int) -> Iterator[TableRows]: ...

    def text_cells(
        self, schema: Schema, bookmarks: Bookmarks, new_only: bool, whole: bool
    ) -> Iterator[tuple[Place, set[str]]]: ...

    def run(self, sql: str, max_rows: int, seconds: float, max_steps: int | None) -> Rows: ...


class Database:
    """A file, a server or a script of DDL. It holds no connection between calls."""

    def __init__(self, location: Location | str) -> None:
        self.source = locate(location)
        self._engine = _engine(self.source)

    def version(self) -> Version:
        return self._engine.version()

    def annotations(self) -> Annotations:
        return Annotations(self.source.annotations)

    def annotations_by_place(self, schema: Schema) -> dict[Place, Annotation]:
        annotations = self.annotations()
        if annotations.exist:
            annotations.check_names(self._engine.catalog().schema)
        return annotations.by_place(schema)

    def catalog(self) -> Catalog:
        whole = self._engine.catalog()
        if not whole.relations:
            raise CompressError(f"The database {self.source.label} has no tables.")
        visible = self.annotations().visible_catalog(whole)
        if not visible.relations:
            raise CompressError(f"{self.source.annotations} hides every table.")
        return visible

    def schema(self, shadow_tables: bool = False) -> Schema:
        """Its tables and views, in the order in which they were created, where that is known."""
        if shadow_tables and isinstance(self._engine, SqliteFile):
            return self._engine.catalog(shadow_tables=True).schema
        return self.catalog().schema

    def visible_part(self, described: Schema) -> Schema:
        """Of a schema that a data set gives for it."""
        if not self.annotations().hide_something:
            return described
        visible, tables = self.catalog().relations, []
        for table in described.tables:
            if relation := visible.get(table.name.lower()):
                names = set(map(str.lower, relation.types))
                columns = tuple(column for column in table.columns if column.lower() in names)
                tables.append(replace(table, columns=columns))
        return described.restricted_to(tuple(tables))

    def column_profiles(self, schema: Schema, with_samples: bool) -> dict[Place, ColumnProfile]:
        samples: dict[Place, tuple[Value, ...]] = {}
        for table, columns, rows in self.first_rows(schema, _SAMPLED_ROWS) if with_samples else []:
            for column, cells in zip(columns, zip(*rows, strict=True), strict=False):
                distinct = dict.fromkeys(cell for cell in cells if cell is not None and cell != "")
                samples[table, column] = tuple(distinct)
        return {
            place: ColumnProfile(declared, samples.get(place, ()))
            for place, declared in self._engine.declared_types(schema).items()
        }

    def text_cells(
        self, schema: Schema, bookmarks: Bookmarks, new_only: bool = False, whole: bool = False
    ) -> Iterator[tuple[Place, set[str]]]:
        """Each column's texts, in batches, from the rows after the `bookmarks`.

        Unless it is to be read `whole`, a large table outside SQLite gives only its first rows.
        """
        readable = self.annotations().readable(schema)
        for place, texts in self._engine.text_cells(readable, bookmarks, new_only, whole):
            table, column = place
            yield (table, _position(schema, readable, table, column)), texts

    def first_rows(self, schema: Schema, count: int) -> list[TableRows]:
        readable = self.annotations().readable(schema)
        return [
            (table, [_position(schema, readable, table, column) for column in columns], rows)
            for table, columns, rows in self._engine.first_rows(readable, count)
        ]

    def run(
        self,
        sql: str,
        max_rows: int = MAX_ROWS,
        seconds: float = SECONDS,
        max_steps: int | None = None,
    ) -> Rows:
        """One statement in the database's dialect, read-only, on its visible tables, and limited
        in time, rows and memory. Only SQLite counts steps."""
        if not self.is_sqlite_file or self.annotations().hide_something:
            from compress.db.sql.guard import guarded

            sql = guarded(sql, self.catalog(), max_rows + 1)
        return self._engine.run(sql, max_rows, seconds, max_steps)

    def check(self, sql: str) -> None:
        """Raises a `QueryError` with SQLite's message if the model's SQL does not compile."""
        if self.is_sqlite_file and not self.annotations().hide_something:
            self.run(f"EXPLAIN {sql}", max_rows=0)
        elif error := Compiler(self.schema(), double_quoted_strings=True).error(sql):
            raise QueryError(f"The query failed: {error}.")

    @property
    def is_sqlite_file(self) -> bool:
        return isinstance(self._engine, SqliteFile)


def _position(schema: Schema, part: Schema, table: int, column: int) -> int:
    """In the schema, of a column of its part."""
    if part is schema:
        return column
    return schema.tables[table].columns.index(part.name(table, column))


def _engine(source: Source) -> Engine:
    if source.is_script:
        from compress.db.engines.script import Script

        return Script(source)
    if source.dialect == "sqlite":
        return SqliteFile(source.file)
    try:
        if source.dialect == "duckdb":
            from compress.db.engines.duckdb_file import DuckdbFile

            return DuckdbFile(source)
        if source.dialect == "postgres":
            from compress.db.engines.postgres import Postgres

            return Postgres(source)
        from compress.db.engines.mysql import Mysql

        return Mysql(source)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[source.dialect]
        raise CompressError(
            f"{source.label} needs {error.name}, from the {extra} extra. In compress's source "
            f"folder, run `pip install '.[{extra}]'`."
        ) from error
