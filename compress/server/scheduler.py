"""The bounded queue between the event loop and the work that would block it."""

from asyncio import wrap_future
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from compress.db.results import Rows
from compress.decoding.answer import Answer
from compress.errors import CompressError
from compress.runtime.translator import Translator
from compress.server.workers import WorkerProcesses, WorkerThreads

_QUERIES_AT_ONCE = 8


class QueueFull(CompressError):
    """The server has as many questions as it may hold."""


class Scheduler:
    """Answers questions in the order of their arrival. Only the event loop's thread may call it."""

    def __init__(
        self, translator: Translator, workers: WorkerThreads | WorkerProcesses, capacity: int
    ) -> None:
        self._translator, self._workers, self._capacity = translator, workers, capacity
        self._model_threads = ThreadPoolExecutor(workers.count, "answer")
        # A slow query waits in a thread of its own, and keeps no question from the model.
        self._query_threads = ThreadPoolExecutor(_QUERIES_AT_ONCE, "query")
        self.in_flight = 0
        """The questions that have been admitted, and have no reply yet."""
        self._unanswered = 0

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Holds a place in the queue, for a question's answer and its query."""
        if self.in_flight >= self._capacity:
            raise QueueFull(f"The server is busy: its queue of {self._capacity:,} is full.")
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    async def answer(self, question: str, database: str) -> Answer:
        alone = self._unanswered == 0
        self._unanswered += 1
        try:
            work = self._model_threads.submit(self._workers.answer, question, database, alone)
            return await wrap_future(work)
        finally:
            self._unanswered -= 1

    async def run(self, sql: str, database: str) -> Rows:
        return await wrap_future(self._query_threads.submit(self._translator.run, sql, database))
