"""Starting a system's process, and talking to it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from compress.bench import worker
from compress.errors import CompressError


@dataclass(frozen=True)
class Backend:
    name: str
    kind: str
    """The function in `worker` that loads it."""
    folder: Path
    weights: Sequence[Path] = ()
    """The files that make up its size on disk."""
    options: dict[str, Any] = field(default_factory=dict)
    python: Path = Path(sys.executable)
    most_questions: int | None = None
    """A slow system may answer only the first of the questions."""


@dataclass(frozen=True)
class Process:
    _entrant: Backend
    _child: "subprocess.Popen[str]"
    _log: IO[str]

    def ask(self, questions: Sequence[worker.Question]) -> dict[str, Any]:
        assert self._child.stdin
        print(json.dumps(questions), file=self._child.stdin, flush=True)
        return self.reply()

    def reply(self) -> dict[str, Any]:
        assert self._child.stdout
        if line := self._child.stdout.readline():
            return json.loads(line)
        self._child.wait()
        self._log.seek(0)
        last = self._log.read().strip().rpartition("\n")[2] or f"status {self._child.returncode}"
        raise CompressError(f"{self._entrant.name} stopped: {last}")


@contextmanager
def started(entrant: Backend, **options: Any) -> Iterator[Process]:
    # -P keeps this package's folder off the path, where its files would hide the libraries'.
    command = [entrant.python, "-P", worker.__file__, entrant.kind, entrant.folder]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [*map(str, command), json.dumps(entrant.options | options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as child,
    ):
        try:
            process = Process(entrant, child, log)
            process.reply()
            yield process
        finally:
            child.kill()
