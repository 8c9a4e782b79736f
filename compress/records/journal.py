"""Finished pieces of a long job, kept so that an interrupted one resumes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from compress.records.base import write_atomically


@dataclass(frozen=True)
class Journal:
    """A cache on disk, whose entries are named by a hash of the `repr` of context and key.

    A key holds all that its entry depends on, so a job with other settings never finds it.
    """

    folder: Path
    context: str
    """What every entry depends on besides its key."""

    def path(self, key: object, suffix: str = "") -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        name = sha256(repr((self.context, key)).encode()).hexdigest()[:24]
        return self.folder / f"{name}{suffix}"

    def remember[T](self, key: object, kind: type[T], compute: Callable[[], T]) -> T:
        """Loads the key's entry, or else computes and stores it."""
        return next(self.remember_all([key], kind, lambda _: iter([compute()])))

    def remember_all[T](
        self, keys: Sequence[object], kind: type[T], compute: Callable[[list[int]], Iterator[T]]
    ) -> Iterator[T]:
        """Yields each key's entry in order, and stores each new one as soon as it is computed.

        `compute` is given the indices of the keys whose entries are missing, and yields those.
        """
        paths = [self.path(key, ".json") for key in keys]
        adapter = TypeAdapter(kind)
        entries = {}
        for index, path in enumerate(paths):
            with suppress(FileNotFoundError, ValidationError):
                entries[index] = adapter.validate_json(path.read_bytes())
        missing = [index for index in range(len(keys)) if index not in entries]
        computed = compute(missing) if missing else iter(())
        for index, path in enumerate(paths):
            if index not in entries:
                entries[index] = next(computed)
                write_atomically(path, adapter.dump_json(entries[index]))
            if index == len(paths) - 1:
                next(computed, None)  # So that it ends, and any progress bar with it.
            yield entries.pop(index)
