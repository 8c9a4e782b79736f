"""A DuckDB file, through DuckDB's own API, since SQLAlchemy has no dialect for it."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Timer
from typing import Any

import duckdb

from compress.db.catalog import Catalog, Reference, Relation, build_catalog
from compress.db.engines.typed import TypedEngine
from compress.db.results import QueryError, Version, file_version, past_time_limit
from compress.errors import CompressError, DatabaseUnavailable

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # Else a table's name could mean a variable of the host's.
    "temp_directory": "",
    "memory_limit": "1GiB",
    "lock_configuration": True,
}
_OURS = "database_name = current_database()"
_COLUMNS = f"""
SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns()
WHERE {_OURS} AND NOT internal ORDER BY table_oid, column_index
"""
_VIEWS = f"SELECT schema_name, view_name, sql FROM duckdb_views() WHERE {_OURS} AND NOT internal"
_KEYS = f"""
SELECT schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
FROM duckdb_constraints() WHERE {_OURS} AND constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
"""


class DuckdbFile(TypedEngine):
    def version(self) -> Version:
        return file_version(self.source.file, Path(f"{self.source.file.resolve()}.wal"))

    def stream(self, sql: str, seconds: float, batch: int) -> Generator[Sequence[Any]]:
        with self._reading() as connection:
            timer = Timer(seconds, connection.interrupt)
            timer.start()
            try:
                connection.execute(sql)
                yield [name for name, *_ in connection.description]
                while rows := connection.fetchmany(batch):
                    yield from rows
            except duckdb.Error as error:
                cause = str(error).partition("\n")[0].rstrip(".!")
                if "interrupt" in cause.lower():
                    cause = past_time_limit(seconds)
                raise QueryError(f"The query failed: {cause}.") from error
            finally:
                timer.cancel()
                timer.join()

    def reflect(self) -> Catalog:
        with self._reading() as connection:
            columns, views, keys = (
                connection.execute(query).fetchall() for query in (_COLUMNS, _VIEWS, _KEYS)
            )
        types: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for namespace, table, column, declared in columns:
            types[namespace, table][column] = declared
        definitions = {(namespace, view): sql for namespace, view, sql in views}
        primary_keys, references = {}, defaultdict(list)
        for namespace, table, names, target_table, targets in keys:
            if not target_table:
                primary_keys[namespace, table] = tuple(names)
            for name, target in zip(names, targets or [], strict=False):
                references[namespace, table].append(
                    Reference(name, namespace, target_table, target)
                )
        relations = [
            Relation(
                *key,
                types[key],
                primary_keys.get(key, ()),
                (*references[key],),
                definitions.get(key),
            )
            for key in types
        ]
        return build_catalog("duckdb", self.source.db_id, relations, "main")

    @contextmanager
    def _reading(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """The file is locked against writers only while a call lasts."""
        self.version()  # It refuses a path that is no file.
        try:
            connection = duckdb.connect(self.source.file, read_only=True, config=_SETTINGS)
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0].rstrip(".!")
            message = f"Cannot read {self.source.label} as a DuckDB database: {reason}."
            in_use = isinstance(error, duckdb.ConnectionException) or "set lock" in reason
            raise (DatabaseUnavailable if in_use else CompressError)(message) from error
        with connection:
            yield connection
