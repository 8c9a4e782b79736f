"""What is worked out once for a database, and kept up with it."""

from collections.abc import Callable
from dataclasses import astuple, replace
from threading import Lock

from cachetools import LRUCache

from compress.data.serialise import Serialiser
from compress.data.tokens import Vocabulary
from compress.data.values import ValueIndex
from compress.db.catalog import Catalog
from compress.db.database import Database
from compress.db.results import ColumnProfile, QueryError
from compress.db.schema import Place, Schema
from compress.db.source import Location, Source, locate
from compress.db.sqlite.queries import Compiler
from compress.decoding.answer import Answer
from compress.decoding.literals.aliases import Aliases
from compress.decoding.speculative.lexicon import SchemaNames
from compress.linking.features import name_parts
from compress.linking.linker import Linker
from compress.records.cuts import Matching

MAX_DATABASES = 32
_MAX_TOKENS_TO_FILTER = 16_384


class PreparedDatabase:
    def __init__(
        self,
        database: Database,
        schema: Schema,
        vocabulary: Vocabulary,
        linker: Linker,
        matching: Matching,
    ) -> None:
        self.schema = schema
        # It refuses a schema that is too large, before the scan for values.
        self.serialiser = Serialiser(schema, None, vocabulary, matching, _MAX_TOKENS_TO_FILTER)
        self.index = ValueIndex(schema, database.source, matching, vocabulary.shows_near_values)
        self.aliases = Aliases(schema, database.annotations_by_place(schema))
        self.catalog: Catalog | None = None
        """Where the database's dialect is not the model's."""
        self.names = SchemaNames(schema, vocabulary)
        self.linker_features = linker.prepare(schema)
        self.compiler = Compiler(schema)
        names = [schema.name(*place) for place in schema.places]
        self.name_words = {part.removesuffix("s") for name in names for part in name_parts(name)}
        self._declared = {} if self.index.cells else database.column_profiles(schema, False)

    @property
    def profiles(self) -> dict[Place, ColumnProfile]:
        return self.index.cells.profiles if self.index.cells else self._declared

    def in_dialect(self, answer: Answer) -> Answer:
        """The model's answer, which is SQLite's SQL, as this database takes it."""
        if not self.catalog or not answer.valid:
            return answer
        from compress.db.sql.translation import translate

        try:
            return replace(answer, sql=translate(answer.sql, self.catalog))
        except QueryError as error:
            warnings = (*answer.warnings, str(error))
            return replace(answer, valid=False, confidence=0.0, warnings=warnings)


Prepare = Callable[[Database, Schema], PreparedDatabase]


class DatabaseCache:
    """One entry for each database, however often it is written to."""

    def __init__(self, prepare: Prepare) -> None:
        self._prepare, self._lock = prepare, Lock()
        self._entries: LRUCache[tuple[Source, Schema | None], _Entry] = LRUCache(MAX_DATABASES)

    def get(self, location: Location, schema: Schema | None) -> PreparedDatabase:
        """`schema` stands in for the database's own, where a data set describes it."""
        source = locate(location)
        with self._lock:
            if (source, schema) not in self._entries:
                self._entries[source, schema] = _Entry(Database(source), schema, self._prepare)
            entry = self._entries[source, schema]
        return entry.current()


class _Entry:
    def __init__(self, database: Database, schema: Schema | None, prepare: Prepare) -> None:
        self._database, self._given_schema, self._prepare = database, schema, prepare
        self._lock = Lock()
        self._prepared: PreparedDatabase | None = None
        self._identity: object = None
        self._stats: tuple[int, ...] = ()
        self._settled = False

    def current(self) -> PreparedDatabase:
        with self._lock:
            version, notes = self._database.version(), self._database.source.annotations
            identity = (version.inode, notes and notes.exists() and notes.read_bytes())
            written, settled = version.stats != self._stats, version.settled
            if not self._prepared or identity != self._identity:
                self._prepared = self._prepare(self._database, self._read_schema())
            elif written or (settled and not self._settled):
                self._prepared = self._followed(self._prepared, written)
            elif self._prepared.index.cells:
                self._prepared.index.cells.catch_up()
            if self._database.source.dialect != "sqlite" and (
                written or not self._prepared.catalog
            ):
                self._prepared.catalog = self._database.catalog()
            self._identity, self._stats, self._settled = identity, version.stats, settled
            return self._prepared

    def _followed(self, prepared: PreparedDatabase, written: bool) -> PreparedDatabase:
        schema = self._read_schema()
        if astuple(schema) != astuple(prepared.schema):  # Types and primary keys count too.
            return self._prepare(self._database, schema)
        if prepared.index.cells:
            prepared.index.cells.follow(written)
            prepared.index.cells.catch_up()
        return prepared

    def _read_schema(self) -> Schema:
        return self._given_schema or self._database.schema()
