"""A user's own data: SQLite files beside one file of questions."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from compress.data.example import Example
from compress.data.formats.rows import plain_spaces, plain_sql, read_rows
from compress.db.database import Database
from compress.errors import CompressError

_FILES = ("questions.csv", "questions.json", "questions.jsonl")
_DATABASES = (".sqlite", ".sqlite3", ".db")
_SPLITS = {"train": "train", "dev": "dev", "validation": "dev", "test": "test"}
_TRAINING_SHARE = 0.6


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    files = sorted(path for path in folder.iterdir() if path.name.lower() in _FILES)
    if not files:
        return {}
    if len(files) > 1:
        raise CompressError(f"{folder} has both {files[0].name} and {files[1].name}. Keep one.")
    examples, given = _read(folder, files[0])
    names = given or _assign(examples)
    parts = {
        split: [example for example, own in zip(examples, names, strict=True) if own == split]
        for split in dict.fromkeys(names)
    }
    return {split: own.copy for split, own in (parts | {"all": examples}).items()}


def _read(folder: Path, path: Path) -> tuple[list[Example], list[str]]:
    """With each one's split, if the file gives them."""
    databases = [
        file
        for pattern in ("[!.]*", "[!.]*/[!.]*", "database/*/[!.]*")
        for file in sorted(folder.glob(pattern))
        if file.suffix.lower() in _DATABASES and file.is_file()
    ]
    if not databases:
        raise CompressError(f"{folder} has no database: no {', '.join(_DATABASES)} file.")
    rows, schema = list(read_rows(path, {"question"})), cache(Database.schema)
    if not rows:
        raise CompressError(f"{path} holds no questions.")
    examples, names = [], []
    divided = any(_text(place, row, "split") for place, row in rows)
    for place, row in rows:
        question = _text(place, row, "question")
        if not question:
            raise CompressError(f"{place} has no question.")
        query = _query(place, row)
        database = _database(place, _text(place, row, "db_id"), databases)
        examples.append(Example(question, query, schema(Database(database)), database))
        if divided:
            if (split := _text(place, row, "split").lower()) not in _SPLITS:
                raise CompressError(f"{place} has the split {split!r}. Use train, dev or test.")
            names.append(_SPLITS[split])
    return examples, names


def _query(place: str, row: dict[str, Any]) -> str:
    queries = {_text(place, row, "query", plain_sql)} - {""}
    # Spider's files have the parsed query under `sql`, beside its text.
    if not queries or not isinstance(row.get("sql"), dict | list):
        queries |= {_text(place, row, "sql", plain_sql)} - {""}
    if len(queries) != 1:
        raise CompressError(f"{place} has {'both query and sql' if queries else 'no query'}.")
    return queries.pop()


def _text(
    place: str, row: dict[str, Any], key: str, clean: Callable[[str], str] = plain_spaces
) -> str:
    value = row.get(key)
    if isinstance(value, dict | list):
        raise CompressError(f"{place} has a {key} that is not text.")
    return "" if value is None else clean(str(value)).strip()


def _database(place: str, name: str, databases: list[Path]) -> Path:
    def is_named(database: Path) -> bool:
        spellings = (plain_spaces(database.stem).lower(), plain_spaces(database.name).lower())
        return not name or name.lower() in spellings

    found = list(filter(is_named, databases))
    if len(found) == 1:
        return found[0]
    choices = ", ".join(own.name for own in (found or databases)[:10])
    fault = f"names the database {name!r}" if name else "has no db_id"
    raise CompressError(f"{place} {fault}, and the folder has {choices}.")


def _assign(examples: list[Example]) -> list[str]:
    """By gold query, in an order that does not depend on the file's."""
    groups = sorted({e.group for e in examples}, key=lambda group: sha256(group.encode()).digest())
    training = set(groups[: int(_TRAINING_SHARE * len(groups))])
    return ["train" if example.group in training else "dev" for example in examples]
