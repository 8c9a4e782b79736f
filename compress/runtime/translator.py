"""The serving interface. It needs no torch."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import cast, get_args

from compress.db.database import Database
from compress.db.results import Rows
from compress.db.source import Source, dialect_named, locate
from compress.decoding.answer import Answer
from compress.decoding.pipeline import EngineOptions
from compress.errors import CompressError, CompressWarning
from compress.records.cuts import MAX_BEAMS, Device, Matching
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cores import default_threads
from compress.runtime.engine import Engine

AnyPath = str | os.PathLike[str]


class Translator:
    """Answers questions about databases with SQL. One instance can serve many threads.

    A database is the path of a SQLite file, a DuckDB file or a `.sql` script of DDL, or the URL of
    a PostgreSQL or MySQL server.
    """

    def __init__(
        self,
        bundle: AnyPath,
        device: str = "cpu",
        threads: int | None = None,
        values: str | None = None,
        beams: int | None = None,
        constrained: bool | None = None,
        dialect: str | None = None,
    ) -> None:
        """`values` is "exact", "fuzzy" or "none". It, `beams` and `constrained` are by default as
        the bundle was made. `dialect` is that of scripts: other databases have their own."""
        if beams not in (None, *range(1, MAX_BEAMS + 1)):
            raise CompressError(f"beams must be from 1 to {MAX_BEAMS}, not {beams!r}.")
        if values not in (None, *get_args(Matching)):
            raise CompressError(f"values must be 'exact', 'fuzzy' or 'none', not {values!r}.")
        if device not in get_args(Device):
            raise CompressError(f"device must be 'cpu' or 'cuda', not {device!r}.")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise CompressError(f"threads must be at least 1, not {threads!r}.")
        if constrained not in (None, True, False):
            raise CompressError(f"constrained must be True or False, not {constrained!r}.")
        self._dialect = None if dialect is None else dialect_named(dialect)
        self._options = EngineOptions(
            matching=cast(Matching | None, values), beams=beams, constrained=constrained
        )
        self._device, self._threads = cast(Device, device), threads or default_threads()
        self._files = BundleFiles(_bundle_path(bundle))
        self._engines: dict[tuple[int, int], Engine] = {}
        self._engine(self._threads)

    def prepare(self, database: AnyPath) -> None:
        """Reads a database's schema and values, so that its first question need not wait."""
        self._engine(self._threads).databases.get(locate(database, self._dialect), None)

    def answer(self, question: str, database: AnyPath) -> Answer:
        """The SQL, with how far to trust it."""
        source = locate(database, self._dialect)
        outcome = self._engine(self._threads).answer(question, source)
        return self._in_dialect(outcome.answer, source)

    def answer_many(self, questions: Iterable[str], database: AnyPath) -> list[Answer]:
        """What `answer` gives, in order: one question to a core, or a GPU's batches."""
        if isinstance(questions, str | bytes) or not isinstance(questions, Iterable):
            raise CompressError(f"Give a list of questions, not a {type(questions).__name__}.")
        source = locate(database, self._dialect)
        requests = [(question, source, None) for question in questions]
        in_batches = self._files.manifest.target == "cuda"
        engine = self._engine(self._threads if in_batches else 1)
        outcomes = engine.answer_many(requests, self._threads)
        return [self._in_dialect(outcome.answer, source) for outcome in outcomes]

    def translate(self, question: str, database_path: AnyPath) -> str:
        """The SQL alone. The answer's warnings are issued as `CompressWarning`s."""
        return _sql(self.answer(question, database_path))

    def translate_many(self, questions: Iterable[str], database_path: AnyPath) -> list[str]:
        return list(map(_sql, self.answer_many(questions, database_path)))

    def run(self, sql: str, database: AnyPath) -> Rows:
        """One statement in the database's dialect, read-only, on the tables and columns that are
        not hidden, for at most 10 seconds and 1,000 rows."""
        if not isinstance(sql, str):
            raise CompressError(f"The SQL must be text, not {type(sql).__name__}.")
        return Database(locate(database, self._dialect)).run(sql)

    def _in_dialect(self, answer: Answer, source: Source) -> Answer:
        if source.dialect == "sqlite":
            return answer
        return self._engine(self._threads).databases.get(source, None).in_dialect(answer)

    def reuse_parent_sessions(self) -> None:
        """In a forked child, goes on with the parent's one-thread sessions, and so shares their
        packed weights. The parent must have made this with `threads=1`, and asked it nothing."""
        self._engines[os.getpid(), 1] = self._engines[os.getppid(), 1]

    def _engine(self, threads: int) -> Engine:
        """A forked process has none of its parent's threads, so it makes engines of its own."""
        process = os.getpid()
        if (process, threads) not in self._engines:
            engine = Engine(self._files, threads, self._options, self._device)
            if sibling := self._engines.get((process, self._threads)):
                engine.databases = sibling.databases
            self._engines.setdefault((process, threads), engine)
        return self._engines[process, threads]


def _bundle_path(given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise CompressError(f"The bundle must be a path, not {given!r}.")
    return Path(given)


def _sql(answer: Answer) -> str:
    for message in answer.warnings:
        warnings.warn(message, CompressWarning, stacklevel=3)
    return answer.sql
