"""Spider's layout: tables.json, a JSON file for each split, and database/NAME/NAME.sqlite."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from compress.data.example import Example
from compress.db.database import Database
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
    """An entry of tables.json. Keys refer to columns, and columns to tables, by position."""

    db_id: str
    table_names_original: list[str]
    column_names_original: list[tuple[int, str]]
    foreign_keys: list[tuple[int, int]] = []
    primary_keys: list[int | list[int]] = []
    column_types: list[str] = []

    def to_schema(self) -> Schema:
        table_names, columns = self.table_names_original, self.column_names_original
        tables = tuple(
            Table(name, tuple(column for table, column in columns if table == index))
            for index, name in enumerate(table_names)
        )
        primary_columns: list[int] = []
        for key in self.primary_keys:
            primary_columns += key if isinstance(key, list) else [key]
        try:
            full_names = [(table_names[table], column) for table, column in columns]
            foreign_keys = tuple(
                (full_names[child], full_names[parent]) for child, parent in self.foreign_keys
            )
            primary_keys = tuple(full_names[column] for column in primary_columns)
        except IndexError as error:
            raise CompressError(
                f"The schema of {self.db_id} refers to a table or column that it does not list."
            ) from error
        # Spider's first column is `*`, which belongs to no table.
        types = tuple(zip(full_names, self.column_types, strict=False))[1:]
        return Schema(self.db_id, tables, foreign_keys, primary_keys, types)


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    """A loader for each split whose file is in the folder."""
    present = (split for split, name in FILES.items() if (folder / name).is_file())
    return {split: partial(_load, folder, split) for split in present}


def _load(folder: Path, split: str) -> list[Example]:
    """Reads a split's examples, and opens only the databases that hide something."""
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
    for name in {entry.db_id for entry in questions}:
        schemas[name] = Database(paths[name]).visible_part(schemas[name])
    return [Example(q.question, q.query, schemas[q.db_id], paths[q.db_id]) for q in questions]
