"""What a database's columns mean, which settles a value that several of them hold."""

from pathlib import Path

from compress.db.schema import Schema
from compress.errors import CompressError
from compress.records.base import Record, read_json


class Annotation(Record):
    means: tuple[str, ...] = ()
    """Words or phrases by which a question points to this column."""
    preferred: bool = False
    """It takes a shared value when the question points to none of the columns."""


def annotations_path(database: Path) -> Path:
    return database.with_suffix(".annotations.json")


def read_annotations(database: Path, schema: Schema) -> dict[tuple[int, int], Annotation]:
    if not (path := annotations_path(database)).exists():
        return {}
    places = {
        f"{schema.name(t, -1)}.{schema.name(t, c)}".lower(): (t, c)
        for t, c in schema.places
        if c >= 0
    }
    given = read_json(path, dict[str, Annotation])
    if unknown := [name for name in given if name.strip().lower() not in places]:
        raise CompressError(
            f"{path} names {unknown[0]!r}, which is no table.column of the database."
        )
    return {places[name.strip().lower()]: own for name, own in given.items()}
