"""A user's notes on what columns mean, which decide between columns that hold the same value."""

from pathlib import Path

from compress.db.schema import Place, Schema
from compress.errors import CompressError
from compress.records.base import Record, read_json


class Annotation(Record):
    means: tuple[str, ...] = ()
    """Words or phrases by which a question points to this column."""
    preferred: bool = False
    """It takes a shared value when the question points to none of the columns."""


def annotations_path(database: Path) -> Path:
    return database.with_suffix(".annotations.json")


def read_annotations(database: Path, schema: Schema) -> dict[Place, Annotation]:
    """Reads the annotations file beside the database, if there is one, keyed by column."""
    path = annotations_path(database)
    if not path.exists():
        return {}
    places = {
        schema.full_name((table, column)).lower(): (table, column)
        for table, column in schema.places
        if column >= 0
    }
    annotations = {}
    for name, annotation in read_json(path, dict[str, Annotation]).items():
        place = places.get(name.strip().lower())
        if place is None:
            raise CompressError(f"{path} names {name!r}, which is no table.column of the database.")
        annotations[place] = annotation
    return annotations
