"""The serving interface. It needs no torch."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import cast, get_args

import psutil

from compress.db.database import Database
from compress.db.results import Rows
from compress.decoding.answer import Answer
from compress.decoding.pipeline import EngineOptions
from compress.errors import CompressError, CompressWarning
from compress.records.cuts import MAX_BEAMS, Device, Matching
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import Engine

AnyPath = str | os.PathLike[str]

_MAX_DEFAULT_THREADS = 4
"""A step's products are too small to keep more threads busy."""


def default_threads() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or 1, _MAX_DEFAULT_THREADS)


class Translator:
    """Answers questions about SQLite files with SQL. One instance can serve many threads."""

    def __init__(
        self,
        bundle: AnyPath,
        device: str = "cpu",
        threads: int | None = None,
        values: str | None = None,
        beams: int | None = None,
        constrained: bool | None = None,
    ) -> None:
        """`values` is "exact", "fuzzy" or "none". It, `beams` and `constrained` are by default as
        the bundle was made."""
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
        self._options = EngineOptions(
            matching=cast(Matching | None, values), beams=beams, constrained=constrained
        )
        self._device, self._threads = cast(Device, device), threads or default_threads()
        self._files = BundleFiles(_path(bundle, "bundle"))
        self._engines: dict[tuple[int, int], Engine] = {}
        self._engine(self._threads)

    def answer(self, question: str, database: AnyPath) -> Answer:
        """The SQL, with how far to trust it."""
        return self._engine(self._threads).answer(question, _path(database, "database")).answer

    def answer_many(self, questions: Iterable[str], database: AnyPath) -> list[Answer]:
        """What `answer` gives, in order: one question to a core, or a GPU's batches."""
        if isinstance(questions, str | bytes) or not isinstance(questions, Iterable):
            raise CompressError(f"Give a list of questions, not a {type(questions).__name__}.")
        requests = [(question, _path(database, "database"), None) for question in questions]
        in_batches = self._files.manifest.target == "cuda"
        engine = self._engine(self._threads if in_batches else 1)
        return [outcome.answer for outcome in engine.answer_many(requests, self._threads)]

    def translate(self, question: str, database_path: AnyPath) -> str:
        """The SQL alone. The answer's warnings are issued as `CompressWarning`s."""
        return _sql(self.answer(question, database_path))

    def translate_many(self, questions: Iterable[str], database_path: AnyPath) -> list[str]:
        return list(map(_sql, self.answer_many(questions, database_path)))

    def run(self, sql: str, database: AnyPath) -> Rows:
        """One statement, read-only, for at most 10 seconds and 1,000 rows."""
        if not isinstance(sql, str):
            raise CompressError(f"The SQL must be text, not {type(sql).__name__}.")
        return Database(_path(database, "database")).run(sql)

    def _engine(self, threads: int) -> Engine:
        """A forked process has none of its parent's threads, so it makes engines of its own."""
        process = os.getpid()
        if (process, threads) not in self._engines:
            engine = Engine(self._files, threads, self._options, self._device)
            if sibling := self._engines.get((process, self._threads)):
                engine.databases = sibling.databases
            self._engines.setdefault((process, threads), engine)
        return self._engines[process, threads]


def _path(given: object, kind: str) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise CompressError(f"The {kind} must be a path, not {given!r}.")
    return Path(given)


def _sql(answer: Answer) -> str:
    for message in answer.warnings:
        warnings.warn(message, CompressWarning, stacklevel=3)
    return answer.sql
