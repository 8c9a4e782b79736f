"""Frozen records, and how they are read from and written to disk."""

import hashlib
import os
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from compress.errors import CompressError


class Record(BaseModel):
    # Unknown keys are refused, so that a typo in an edited plan is never silently ignored.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Document(Record):
    """A record that is a JSON file of its own."""

    format_version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_json(path, cls)

    def write(self, path: Path, indent: int | None = 1) -> None:
        write_atomically(path, (self.model_dump_json(indent=indent) + "\n").encode())


def read_text(path: Path) -> str:
    """Reads UTF-8 text, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CompressError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise CompressError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json[T](path: Path, kind: type[T]) -> T:
    return parse_json(read_text(path), kind, path)


def parse_json[T](content: str | bytes, kind: type[T], path: Path) -> T:
    """Validates JSON as a `kind`. `path` is where it came from, for the error message."""
    try:
        return TypeAdapter(kind).validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if field == "format_version" and isinstance(first["input"], int):
            raise CompressError(
                f"{path} has format version {first['input']!r}, and this release reads version 1. "
                "Upgrade compress."
            ) from error
        reason = first["msg"].removeprefix("Value error, ")
        if field:
            reason = f"{field}: {reason}"
        raise CompressError(f"{path} is not valid: {reason}") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    """Writes a file so that an interruption or a full disk leaves the old one, never half of it.

    With `durable` the content is on the disk before it replaces the old file.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
