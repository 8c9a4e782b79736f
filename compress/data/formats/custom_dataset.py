"""A custom data set: databases beside one file of questions."""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any

from compress.data.example import Example
from compress.data.formats.rows import plain_spaces, plain_sql, read_rows
from compress.db.database import Database
from compress.db.source import DUCKDB_SUFFIXES, SCRIPT_SUFFIX, SQLITE_SUFFIXES, URL_SUFFIX
from compress.errors import CompressError

_QUESTION_FILES = ("questions.csv", "questions.json", "questions.jsonl")
_PREFERENCE = (SQLITE_SUFFIXES, (*DUCKDB_SUFFIXES, URL_SUFFIX), (SCRIPT_SUFFIX,))
"""A database is often kept beside the script that made it, which is then passed over."""
_DATABASE_SUFFIXES = tuple(chain(*_PREFERENCE))
_SPLIT_NAMES = {"train": "train", "dev": "dev", "validation": "dev", "test": "test"}
_TRAINING_SHARE = 0.6


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    """A loader for each split, or none if the folder has no file of questions."""
    files = sorted(path for path in folder.iterdir() if path.name.lower() in _QUESTION_FILES)
    if not files:
        return {}
    if len(files) > 1:
        raise CompressError(f"{folder} has both {files[0].name} and {files[1].name}. Keep one.")
    examples, given_splits = _read_examples(folder, files[0])
    by_split: dict[str, list[Example]] = {}
    for example, split in zip(examples, given_splits or _assign_splits(examples), strict=True):
        by_split.setdefault(split, []).append(example)
    by_split["all"] = examples
    return {split: members.copy for split, members in by_split.items()}


def _read_examples(folder: Path, path: Path) -> tuple[list[Example], list[str]]:
    """Reads the examples, and each one's split. The splits are empty if the file gives none."""
    databases = [
        file
        for pattern in ("[!.]*", "[!.]*/[!.]*", "database/*/[!.]*")
        for file in sorted(folder.glob(pattern))
        if file.suffix.lower() in _DATABASE_SUFFIXES and file.is_file()
    ]
    if not databases:
        raise CompressError(f"{folder} has no database: no {', '.join(_DATABASE_SUFFIXES)} file.")
    rows = list(read_rows(path, {"question"}))
    if not rows:
        raise CompressError(f"{path} holds no questions.")
    schema_of = cache(lambda database: Database(database).schema())
    examples, given_splits = [], []
    has_splits = any(_text_field(place, row, "split") for place, row in rows)
    for place, row in rows:
        question = _text_field(place, row, "question")
        if not question:
            raise CompressError(f"{place} has no question.")
        query = _gold_query(place, row)
        database = _find_database(place, _text_field(place, row, "db_id"), databases)
        examples.append(Example(question, query, schema_of(database), database))
        if has_splits:
            split = _text_field(place, row, "split").lower()
            if split not in _SPLIT_NAMES:
                raise CompressError(f"{place} has the split {split!r}. Use train, dev or test.")
            given_splits.append(_SPLIT_NAMES[split])
    return examples, given_splits


def _gold_query(place: str, row: dict[str, Any]) -> str:
    """The row's SQL, from its field `query` or `sql`."""
    queries = {_text_field(place, row, "query", plain_sql)} - {""}
    # Spider's files have the parsed query under `sql`, beside its text.
    if not queries or not isinstance(row.get("sql"), dict | list):
        queries |= {_text_field(place, row, "sql", plain_sql)} - {""}
    if not queries:
        raise CompressError(f"{place} has no query.")
    if len(queries) > 1:
        raise CompressError(f"{place} has both query and sql.")
    return queries.pop()


def _text_field(
    place: str, row: dict[str, Any], key: str, normalise: Callable[[str], str] = plain_spaces
) -> str:
    value = row.get(key)
    if isinstance(value, dict | list):
        raise CompressError(f"{place} has a {key} that is not text.")
    return "" if value is None else normalise(str(value)).strip()


def _find_database(place: str, name: str, databases: list[Path]) -> Path:
    """The one database with that name, or the only one if the name is empty."""

    def is_named(database: Path) -> bool:
        spellings = (plain_spaces(database.stem).lower(), plain_spaces(database.name).lower())
        return not name or name.lower() in spellings

    named = list(filter(is_named, databases))
    by_kind = ([file for file in named if file.suffix.lower() in kind] for kind in _PREFERENCE)
    matching = next(filter(None, by_kind), [])
    if len(matching) == 1:
        return matching[0]
    choices = ", ".join(database.name for database in (matching or databases)[:10])
    fault = f"names the database {name!r}" if name else "has no db_id"
    raise CompressError(f"{place} {fault}, and the folder has {choices}.")


def _assign_splits(examples: list[Example]) -> list[str]:
    """Assigns train or dev by a hash of the gold query, so the file's order does not matter."""
    groups = sorted({e.group for e in examples}, key=lambda group: sha256(group.encode()).digest())
    training = set(groups[: int(_TRAINING_SHARE * len(groups))])
    return ["train" if example.group in training else "dev" for example in examples]
