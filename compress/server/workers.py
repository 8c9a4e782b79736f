"""Where the model runs: in this process's threads, or in forked processes."""

import atexit
import gc
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from compress.decoding.answer import Answer
from compress.errors import CompressError, DatabaseUnavailable
from compress.runtime.translator import Translator


class WorkerLost(CompressError):
    """A worker process has ended."""


class WorkerThreads:
    """Gives a lone question all the threads, and under load each question one."""

    def __init__(self, translator: Translator, count: int) -> None:
        self._translator, self.count = translator, count

    def prepare(self, database: str) -> None:
        self._translator.prepare(database)
        self._translator.answer_many([], database)  # This loads the one-thread sessions.

    def answer(self, question: str, database: str, alone: bool) -> Answer:
        return _answer(self._translator, question, database, alone)

    def check(self) -> None:
        """A thread cannot be lost."""


class WorkerProcesses:
    """Answers one question in each process, so that no interpreter lock is shared.

    They are forked from a one-thread `Translator`, and share its pages: the weights, and
    onnxruntime's packed form of them. It must have opened no database yet, since a connection does
    not survive a fork.
    """

    def __init__(self, translator: Translator, count: int) -> None:
        if not hasattr(os, "fork"):
            raise CompressError("Several workers need fork, which this system lacks.")
        self.count = count
        gc.freeze()  # A collection writes to each object that it visits, which copies its page.
        self._workers = [_Worker(translator) for _ in range(count)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def prepare(self, database: str) -> None:
        for worker in self._workers:
            worker.send(Translator.prepare, database)
        for worker in self._workers:
            worker.receive()

    def answer(self, question: str, database: str, alone: bool) -> Answer:
        worker = self._idle.get()
        try:
            worker.send(_answer, question, database, True)  # It has the process to itself.
            return worker.receive()
        finally:
            self._idle.put(worker)

    def check(self) -> None:
        """Raises if a worker has ended. It is not replaced: a fork among threads could deadlock."""
        for worker in self._workers:
            if (status := worker.process.exitcode) is not None:
                raise WorkerLost(f"A worker process ended with status {status}.")


class _Worker:
    """A forked process, which calls functions on its `Translator`."""

    def __init__(self, translator: Translator) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, childs_end = context.Pipe()
        self.process = context.Process(target=self._work, args=(translator, childs_end))
        self.process.start()
        childs_end.close()
        atexit.register(self.process.kill)

    def send(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(ConnectionError):  # `receive` reports it.
            self._pipe.send((function, arguments))

    def receive(self) -> Any:
        try:
            result = self._pipe.recv()
        except (EOFError, ConnectionError) as error:
            raise WorkerLost("A worker process has ended.") from error
        if isinstance(result, Exception):
            raise result
        return result

    def _work(self, translator: Translator, pipe: Connection) -> None:
        """The child's loop. It ends when the parent's end of the pipe closes."""
        self._pipe.close()
        # Ctrl-C and systemd signal every process, and the parent still has questions to finish.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        translator.reuse_parent_sessions()
        with suppress(EOFError, ConnectionError):
            while True:
                function, arguments = pipe.recv()
                try:
                    result = function(translator, *arguments)
                except CompressError as error:
                    result = error
                except Exception:  # noqa: BLE001 - The parent raises it, with this traceback.
                    result = RuntimeError(traceback.format_exc())
                pipe.send(result)


def _answer(translator: Translator, question: str, database: str, all_threads: bool) -> Answer:
    """Answers, and raises `DatabaseUnavailable` for any error that is not the question's fault."""
    try:
        if all_threads:
            return translator.answer(question, database)
        return translator.answer_many([question], database)[0]
    except DatabaseUnavailable:
        raise
    except CompressError:
        try:
            translator.prepare(database)
        except CompressError as error:
            raise DatabaseUnavailable(str(error)) from error
        raise
