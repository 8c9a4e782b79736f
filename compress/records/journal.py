"""Finished pieces of a long job, kept so that an interrupted one resumes."""

from collections.abc import Callable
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
        path, adapter = self.path(key, ".json"), TypeAdapter(kind)
        try:
            return adapter.validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            result = compute()
        write_atomically(path, adapter.dump_json(result))
        return result
