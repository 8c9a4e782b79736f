"""PostgreSQL, through psycopg."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import psycopg
from sqlalchemy import Connection, inspect

from compress.db.catalog import Catalog, build_catalog
from compress.db.engines.server import (
    CONNECT_SECONDS,
    REFLECTION_SECONDS,
    ServerEngine,
    reflect_namespace,
)
from compress.db.results import past_time_limit

_READABLE_RELATIONS = """
SELECT n.nspname, c.relname,
    CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) END,
    ARRAY(SELECT attname::text FROM pg_attribute
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
          AND has_column_privilege(c.oid, attnum, 'SELECT'))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT c.relispartition
    AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    AND NOT EXISTS (SELECT FROM pg_depend
                    WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
ORDER BY c.oid
"""
"""SQLAlchemy would list too a table's partitions, an extension's tables, and those that the role
may not read."""


class Postgres(ServerEngine):
    driver = "postgresql+psycopg"

    def connection_defaults(self, seconds: float) -> Mapping[str, int]:
        return {
            "connect_timeout": CONNECT_SECONDS,
            "keepalives_idle": CONNECT_SECONDS,
            "keepalives_interval": 2,
            "tcp_user_timeout": 2000 * CONNECT_SECONDS,
        }

    def begin(self, connection: Connection, seconds: float) -> None:
        connection.exec_driver_sql(
            "SET TRANSACTION READ ONLY; SET LOCAL standard_conforming_strings = on; "
            f"SET LOCAL DateStyle = ISO; SET LOCAL client_encoding = UTF8; {_timeout(seconds)}"
        )

    def cause(self, error: Any, seconds: float) -> str:
        if isinstance(error, psycopg.errors.QueryCanceled) and "timeout" in str(error):
            return past_time_limit(seconds)
        return error.diag.message_primary or str(error)

    def stream(self, sql: str, seconds: float, batch: int) -> Generator[Sequence[Any]]:
        with self.reading(seconds) as connection:
            deadline = time.monotonic() + seconds
            connection.exec_driver_sql(f"DECLARE result NO SCROLL CURSOR FOR {sql}")
            for number in itertools.count():
                # The server times each fetch by itself.
                connection.exec_driver_sql(_timeout(deadline - time.monotonic()))
                result = connection.exec_driver_sql(f"FETCH {batch} FROM result")
                if number == 0:
                    yield list(result.keys())
                rows = result.fetchall()
                yield from rows
                if len(rows) < batch:
                    return

    def reflect(self) -> Catalog:
        definitions: dict[str, dict[str, str | None]] = defaultdict(dict)
        readable, relations = {}, []
        with self.reading(REFLECTION_SECONDS) as connection:
            for namespace, name, sql, columns in connection.exec_driver_sql(_READABLE_RELATIONS):
                if namespace in (self.server.namespaces or [namespace]):
                    definitions[namespace][name], readable[namespace, name] = sql, columns
            self.check_namespaces(definitions)
            # A foreign key then names the schema of its target, whichever that is.
            connection.exec_driver_sql("SET LOCAL search_path = pg_catalog")
            inspector = inspect(connection)
            for namespace, members in definitions.items():
                for relation in reflect_namespace(inspector, namespace, members):
                    columns = readable[namespace, relation.name]
                    types = {name: kind for name, kind in relation.types.items() if name in columns}
                    narrowed = len(types) < len(relation.types)
                    relations.append(replace(relation, types=types, narrowed=narrowed))
            default = inspector.default_schema_name or ""
        return build_catalog("postgres", self.source.db_id, relations, default)


def _timeout(seconds: float) -> str:
    return f"SET LOCAL statement_timeout = {max(math.ceil(seconds * 1000), 1)}"
