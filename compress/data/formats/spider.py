"""Spider's layout."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from compress.data.example import Example
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from compress.records.base import read_json

TABLES = "tables.json"
FILES = {"train": "train_spider.json", "dev": "dev.json", "test": "test.json"}


class _Question(BaseModel):
    db_id: str
    question: str
    query: str


class _Tables(BaseModel):
    db_id: str
    table_names_original: list[str]
    column_names_original: list[tuple[int, str]]
    foreign_keys: list[tuple[int, int]] = []
    primary_keys: list[int | list[int]] = []
    column_types: list[str] = []

    def to_schema(self) -> Schema:
        names, columns = self.table_names_original, self.column_names_original
        tables = tuple(
            Table(name, tuple(column for owner, column in columns if owner == index))
            for index, name in enumerate(names)
        )
        try:
            full = [(names[owner], column) for owner, column in columns]
            keys = tuple((full[own], full[other]) for own, other in self.foreign_keys)
            parts = (own if isinstance(own, list) else [own] for own in self.primary_keys)
            primary = tuple(full[column] for own in parts for column in own)
        except IndexError as error:
            raise CompressError(
                f"The schema of {self.db_id} refers to a table or column that it does not list."
            ) from error
        return Schema(
            self.db_id, tables, keys, primary, tuple(zip(full, self.column_types, strict=False))[1:]
        )


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    present = (split for split, name in FILES.items() if (folder / name).is_file())
    return {split: partial(_load, folder, split) for split in present}


def _load(folder: Path, split: str) -> list[Example]:
    """The databases are not opened."""
    prefix = "test_" if split == "test" and (folder / "test_tables.json").exists() else ""
    questions_file, tables_file = folder / FILES[split], folder / f"{prefix}{TABLES}"
    questions = read_json(questions_file, list[_Question])
    if not questions:
        raise CompressError(f"{questions_file} holds no questions.")
    schemas = {entry.db_id: entry.to_schema() for entry in read_json(tables_file, list[_Tables])}
    paths = {name: folder / f"{prefix}database" / name / f"{name}.sqlite" for name in schemas}
    for number, entry in enumerate(questions, 1):
        if entry.db_id not in schemas:
            raise CompressError(
                f"Question {number} of {questions_file} is about {entry.db_id!r}, "
                f"which {tables_file} does not describe."
            )
        if not entry.question.strip():
            raise CompressError(f"Question {number} of {questions_file} is empty.")
    return [Example(q.question, q.query, schemas[q.db_id], paths[q.db_id]) for q in questions]
