"""A database server, through SQLAlchemy.

Each call has a connection of its own. So none outlives a restart or a fork, and no query leaves a
setting behind for the next.
"""

import time
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar

import sqlalchemy
from sqlalchemy import URL, Connection, Inspector, NullPool
from sqlalchemy.engine import ObjectKind
from sqlalchemy.exc import DBAPIError, SAWarning
from sqlalchemy.types import Enum, NullType, TypeEngine

from compress.db.catalog import Reference, Relation
from compress.db.engines.typed import TypedEngine
from compress.db.results import QueryError, Version
from compress.db.source import Server, Source
from compress.errors import CompressError, DatabaseUnavailable

CONNECT_SECONDS = 10
REFLECTION_SECONDS = 60.0
SCHEMA_LIFE_SECONDS = 60.0
"""A server does not tell of changes, so its schema is read again this often."""
_STARTED = time.monotonic()


class ServerEngine(TypedEngine):
    driver: ClassVar[str]
    """SQLAlchemy's name for it."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        assert source.server
        self.server = source.server

    @abstractmethod
    def connection_defaults(self, seconds: float) -> Mapping[str, int]:
        """The driver's options that keep a silent network from holding a call for ever."""

    @abstractmethod
    def begin(self, connection: Connection, seconds: float) -> None:
        """Starts a read-only transaction under a time limit."""

    @abstractmethod
    def cause(self, error: Any, seconds: float) -> str:
        """Why a query failed, from the driver's exception."""

    def version(self) -> Version:
        age = time.monotonic() - _STARTED
        return Version((0, int(age // SCHEMA_LIFE_SECONDS)), written_at=0)

    @contextmanager
    def reading(self, seconds: float) -> Iterator[Connection]:
        """No error is chained, since the frames of a traceback can hold the password."""
        options = {**self.connection_defaults(seconds), **dict(self.server.options)}
        try:
            connection = _engine(self.driver, self.server, tuple(options.items())).connect()
        except DBAPIError as error:
            raise self._unavailable("Cannot connect to", error.orig) from None
        except (TypeError, ValueError, OSError) as error:  # The driver refuses an option.
            reason = self._without_password(error)
            raise CompressError(f"The URL of {self.source.label} is not valid: {reason}.") from None
        try:
            with connection:
                connection.execution_options(no_parameters=True)  # So that `%` is itself.
                self.begin(connection, seconds)
                yield connection
        except DBAPIError as error:
            if error.connection_invalidated:
                raise self._unavailable("Lost the connection to", error.orig) from None
            raise QueryError(f"The query failed: {self.cause(error.orig, seconds)}.") from None

    def check_namespaces(self, present: Iterable[str]) -> None:
        if missing := set(self.server.namespaces) - set(present):
            raise CompressError(
                f"{self.source.label} has no schema {min(missing)!r} with a table that its user "
                "may read."
            )

    def _unavailable(self, what: str, error: BaseException | None) -> DatabaseUnavailable:
        return DatabaseUnavailable(f"{what} {self.source.label}: {self._without_password(error)}.")

    def _without_password(self, error: BaseException | None) -> str:
        reason = str(error.args[-1]) if error and error.args else "no reason was given"
        if self.server.password:
            reason = reason.replace(self.server.password, "***")
        return reason.strip().partition("\n")[0].rstrip(".")


@lru_cache(64)
def _engine(driver: str, server: Server, options: tuple[tuple[str, Any], ...]) -> sqlalchemy.Engine:
    query = {name: str(value) for name, value in options}
    parts = (server.user, server.password, server.host, server.port, server.database)
    return sqlalchemy.create_engine(URL.create(driver, *parts, query), poolclass=NullPool)


def reflect_namespace(
    inspector: Inspector, namespace: str, definitions: Mapping[str, str | None]
) -> Iterator[Relation]:
    """The relations that `definitions` names, in its order. A table's definition is None."""
    wanted: dict[str, Any] = {"schema": namespace, "filter_names": list(definitions)}
    with warnings.catch_warnings(action="ignore", category=SAWarning):  # Of unknown types.
        columns = inspector.get_multi_columns(kind=ObjectKind.ANY, **wanted)
        primary_keys = inspector.get_multi_pk_constraint(**wanted)
        foreign_keys = inspector.get_multi_foreign_keys(**wanted)
    for name, definition in definitions.items():
        key = (namespace, name)
        types = {c["name"]: _type_name(c["type"], inspector) for c in columns.get(key, [])}
        references = [
            Reference(column, link["referred_schema"] or namespace, link["referred_table"], target)
            for link in foreign_keys.get(key, [])
            for column, target in zip(
                link["constrained_columns"], link["referred_columns"], strict=True
            )
        ]
        primary_key = primary_keys[key]["constrained_columns"] if key in primary_keys else []
        yield Relation(namespace, name, types, tuple(primary_key), tuple(references), definition)


def _type_name(declared: TypeEngine, inspector: Inspector) -> str:
    declared = getattr(declared, "data_type", declared)  # A domain stands for its base type.
    if isinstance(declared, Enum):
        return "ENUM"
    return "" if isinstance(declared, NullType) else declared.compile(inspector.dialect)
