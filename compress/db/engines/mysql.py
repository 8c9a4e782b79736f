"""MySQL and MariaDB, through PyMySQL."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pymysql.constants import ER
from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import OperationalError

from compress.db.catalog import Catalog, Relation, build_catalog
from compress.db.engines.server import (
    CONNECT_SECONDS,
    REFLECTION_SECONDS,
    ServerEngine,
    reflect_namespace,
)
from compress.db.results import past_time_limit

_TIMEOUTS = (ER.QUERY_TIMEOUT, ER.STATEMENT_TIMEOUT)
"""MySQL's and MariaDB's."""
_VIEWS = text(
    "SELECT table_name, view_definition FROM information_schema.views WHERE table_schema = :name"
)
_COLUMNS = text(
    "SELECT table_name, column_name, data_type FROM information_schema.columns "
    "WHERE table_schema = :name ORDER BY table_name, ordinal_position"
)


class Mysql(ServerEngine):
    driver = "mysql+pymysql"

    def connection_defaults(self, seconds: float) -> Mapping[str, int]:
        patience = math.ceil(seconds) + CONNECT_SECONDS
        return {
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": patience,
            "write_timeout": patience,
        }

    def begin(self, connection: Connection, seconds: float) -> None:
        if getattr(connection.dialect, "is_mariadb", False):
            limit = f"max_statement_time = {seconds:f}"
        else:
            limit = f"max_execution_time = {math.ceil(seconds * 1000)}"
        # Other modes read quotes and backslashes otherwise than sqlglot writes them.
        connection.exec_driver_sql(f"SET SESSION sql_mode = '', {limit}")
        connection.exec_driver_sql("START TRANSACTION READ ONLY")

    def cause(self, error: Any, seconds: float) -> str:
        return past_time_limit(seconds) if error.args[0] in _TIMEOUTS else str(error.args[-1])

    def stream(self, sql: str, seconds: float, batch: int) -> Generator[Sequence[Any]]:
        with self.reading(seconds) as connection:
            streaming = connection.execution_options(stream_results=True, max_row_buffer=batch)
            with streaming.exec_driver_sql(sql) as result:
                yield list(result.keys())
                yield from result

    def reflect(self) -> Catalog:
        relations: list[Relation] = []
        with self.reading(REFLECTION_SECONDS) as connection:
            for namespace in self.server.namespaces or [self.server.database]:
                relations += _reflect_database(connection, namespace)
        self.check_namespaces(relation.namespace for relation in relations)
        return build_catalog("mysql", self.source.db_id, relations, self.server.database)


def _reflect_database(connection: Connection, namespace: str) -> Iterator[Relation]:
    """SQLAlchemy reads `SHOW CREATE TABLE`, which a user with only some of a table's columns, or
    only SELECT on a view, may not run. So the columns come from `information_schema`."""
    views = {view: sql or "" for view, sql in connection.execute(_VIEWS, {"name": namespace})}
    types: dict[str, dict[str, str]] = {}
    for table, column, declared in connection.execute(_COLUMNS, {"name": namespace}):
        types.setdefault(table, {})[column] = declared
    inspector = inspect(connection)
    for name, columns in types.items():
        if name in views:
            yield Relation(namespace, name, columns, definition=views[name])
            continue
        try:
            (relation,) = reflect_namespace(inspector, namespace, {name: None})
        except OperationalError as error:
            if not error.orig or error.orig.args[0] != ER.TABLEACCESS_DENIED_ERROR:
                raise
            relation = Relation(namespace, name, columns, narrowed=True)
        yield replace(relation, types=columns)
