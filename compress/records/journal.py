"""Finished pieces of a long job, kept so that an interrupted one resumes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from compress.records.base import write_atomically

T = TypeVar("T")


@dataclass(frozen=True)
class Journal:
    """An entry is named by all that it depends on, so other settings never find it."""

    folder: Path
    context: str

    def path(self, key: object, suffix: str = "") -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        name = sha256(repr((self.context, key)).encode()).hexdigest()[:24]
        return self.folder / f"{name}{suffix}"

    def remember(self, key: object, kind: type[T], compute: Callable[[], T]) -> T:
        return next(self.remember_all([key], kind, lambda _: iter([compute()])))

    def remember_all(
        self, keys: Sequence[object], kind: type[T], compute: Callable[[list[int]], Iterator[T]]
    ) -> Iterator[T]:
        """`compute` gives the entries that are missing, by their places among the keys."""
        paths, adapter, found = [self.path(key, ".json") for key in keys], TypeAdapter(kind), {}
        for place, path in enumerate(paths):
            with suppress(FileNotFoundError, ValidationError):
                found[place] = adapter.validate_json(path.read_bytes())
        missing = [place for place in range(len(keys)) if place not in found]
        fresh = compute(missing) if missing else iter(())
        for place, path in enumerate(paths):
            if place not in found:
                found[place] = next(fresh)
                write_atomically(path, adapter.dump_json(found[place]))
            if place == len(paths) - 1:
                next(fresh, None)  # So that it ends, and any progress bar with it.
            yield found.pop(place)
