"""The serving interface. It needs no torch."""

import os
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import cast, get_args

import psutil

from compress.data.serialise import USUAL_TOKENS
from compress.data.tokens import MOST_NEW_TOKENS
from compress.errors import CompressError, CompressWarning
from compress.records.cuts import MOST_BEAMS, Device, Matching
from compress.runtime.engine import Answer, Engine, Levers

AnyPath = str | os.PathLike[str]

_MOST_DEFAULT_THREADS = 4
"""A step's products are too small to keep more threads busy."""


def default_threads() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or 1, _MOST_DEFAULT_THREADS)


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
        if beams not in (None, *range(1, MOST_BEAMS + 1)):
            raise CompressError(f"beams must be from 1 to {MOST_BEAMS}, not {beams!r}.")
        if values not in (None, *get_args(Matching)):
            raise CompressError(f"values must be 'exact', 'fuzzy' or 'none', not {values!r}.")
        self._levers = Levers(
            matching=cast(Matching | None, values), beams=beams, constrained=constrained
        )
        if device not in get_args(Device):
            raise CompressError(f"device must be 'cpu' or 'cuda', not {device!r}.")
        if threads is not None and threads < 1:
            raise CompressError(f"threads must be at least 1, not {threads}.")
        self._bundle, self._threads = Path(bundle).resolve(), threads or default_threads()
        self._engine = Engine(self._bundle, self._threads, self._levers, cast(Device, device))

    def translate(self, question: str, database_path: AnyPath) -> str:
        return _sql(self._engine.answer(question, Path(database_path)))

    def translate_many(self, questions: Iterable[str], database_path: AnyPath) -> list[str]:
        """The answers that `translate` gives, in order: one to a core, or a GPU's batches."""
        if isinstance(questions, str):
            raise CompressError("translate_many takes a list of questions, not one string.")
        requests = [(question, Path(database_path), None) for question in questions]
        return list(map(_sql, self._single_threaded.answer_many(requests, self._threads)))

    @cached_property
    def _single_threaded(self) -> Engine:
        return (
            self._engine
            if self._threads == 1 or self._engine.graphs.batch > 1
            else Engine(self._bundle, 1, self._levers)
        )


def _sql(answer: Answer) -> str:
    if answer.cut_off:
        message = f"The answer was cut off at {MOST_NEW_TOKENS} tokens, so the SQL is incomplete."
        warnings.warn(message, CompressWarning, stacklevel=3)
    if answer.left_out:
        names = ", ".join(answer.left_out[:5]) + ", …" * (len(answer.left_out) > 5)
        message = (
            f"The input is over {USUAL_TOKENS} tokens, so {len(answer.left_out):,} tables that the "
            f"question seems not to need were dropped: {names}"
        )
        warnings.warn(message, CompressWarning, stacklevel=3)
    return answer.sql
