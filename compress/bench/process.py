"""Starting a backend's worker process, and talking to it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from compress.bench import worker
from compress.errors import CompressError


@dataclass(frozen=True)
class Backend:
    """A system to time: a model's files, and how a worker runs them."""

    name: str
    loader: str
    """The function in `worker` that loads it."""
    folder: Path
    weights: Sequence[Path] = ()
    """The files that make up its size on disk."""
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the loader."""
    python: Path = Path(sys.executable)
    max_questions: int | None = None
    """A slow system may answer only the first of the questions."""


class Reply(NamedTuple):
    answers: list[worker.Prediction]
    seconds: float
    """Measured inside the worker, so the pipe's time is left out."""
    peak_memory: int | None


@dataclass(frozen=True)
class WorkerProcess:
    _backend: Backend
    _child: "subprocess.Popen[str]"
    _log: IO[str]

    def ask(self, questions: Sequence[worker.Question]) -> Reply:
        """Has the worker answer the questions in one timed call."""
        assert self._child.stdin
        print(json.dumps(questions), file=self._child.stdin, flush=True)
        message = self._receive()
        answers = [worker.Prediction(sql, confidence) for sql, confidence in message["answers"]]
        return Reply(answers, message["seconds"], message["peak"])

    def wait_until_loaded(self) -> None:
        self._receive()

    def _receive(self) -> dict[str, Any]:
        """Reads the worker's next message. If it has died, raises with the last line of its log."""
        assert self._child.stdout
        if line := self._child.stdout.readline():
            return json.loads(line)
        self._child.wait()
        self._log.seek(0)
        last_line = self._log.read().strip().rpartition("\n")[2]
        reason = last_line or f"status {self._child.returncode}"
        raise CompressError(f"{self._backend.name} stopped: {reason}")


@contextmanager
def started(backend: Backend, **options: Any) -> Iterator[WorkerProcess]:
    """Runs a worker with the backend loaded. `options` add to the backend's, or override them."""
    # -P keeps this package's folder off the path, where its files would hide the libraries'.
    command = [backend.python, "-P", worker.__file__, backend.loader, backend.folder]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [*map(str, command), json.dumps(backend.options | options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as child,
    ):
        try:
            process = WorkerProcess(backend, child, log)
            process.wait_until_loaded()
            yield process
        finally:
            child.kill()
