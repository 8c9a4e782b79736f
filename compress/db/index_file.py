"""The file that `compress index` writes for a database, so that no command has to scan it."""

import json
import shutil
import sqlite3
import time
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import NamedTuple, Self

from compress.db.database import Database
from compress.db.results import Bookmarks
from compress.db.schema import Place, Schema
from compress.db.source import Source
from compress.db.sqlite.connection import connect
from compress.db.words import words
from compress.errors import CompressError

MAX_WORDS = 16
_APPLICATION_ID = 0x636D7031
"""It marks the file as ours."""
_LAYOUT = 2
_TABLES = """
CREATE TABLE stamp (version, scan_seconds);
CREATE TABLE name (number, name, bookmark);
CREATE TABLE word (key PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE cell (key, number, text, PRIMARY KEY (key, number, text)) WITHOUT ROWID;
"""


class Cell(NamedTuple):
    place: Place
    text: str
    """Letter for letter, with any spaces around it."""


def indexed_cells(
    database: Database,
    schema: Schema,
    bookmarks: Bookmarks,
    new_only: bool = False,
    whole: bool = False,
) -> Iterator[tuple[str, Cell]]:
    """Each distinct text with its key. Those of digits alone, such as dates, are left out."""
    seen: dict[Place, set[str]] = defaultdict(set)
    for place, texts in database.text_cells(schema, bookmarks, new_only, whole):
        if seen and place[0] != next(iter(seen))[0]:
            seen.clear()
        texts -= seen[place]
        for text in texts:
            parts = words(text)
            if len(parts) <= MAX_WORDS and not all(map(str.isdigit, parts)):
                seen[place].add(text)
                yield " ".join(parts), Cell(place, text)


class IndexFile:
    def __init__(self, path: Path, schema: Schema) -> None:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        self._connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._lock = Lock()
        weakref.finalize(self, self._connection.close)
        places = {_name(schema, place): place for place in schema.places}
        self._places: dict[int, Place] = {}
        self.bookmarks: Bookmarks = {}
        for number, name, bookmark in self._connection.execute("SELECT * FROM name"):
            if name in places:
                self._places[number] = places[name]
                if bookmark is not None:
                    self.bookmarks[places[name][0]] = bookmark
        (self.scan_seconds,) = self._connection.execute("SELECT scan_seconds FROM stamp").fetchone()

    @staticmethod
    def path(database: Database) -> Path:
        """Beside the database's file. A URL has none, so its index is in the user's cache."""
        source = database.source
        if source.path:
            return source.path.with_name(f"{source.path.name}.values")
        from platformdirs import user_cache_path

        name = sha256(_server_identity(source).encode()).hexdigest()[:16]
        return user_cache_path("compress") / "indexes" / f"{name}.values"

    @classmethod
    def open(cls, database: Database, schema: Schema) -> Self | None:
        """None unless there is one that was made from the database as it is now."""
        path = cls.path(database)
        current = path.exists() and _stamp(path) == _current_stamp(database)
        return cls(path, schema) if current else None

    def find(self, keys: Collection[str]) -> dict[str, list[Cell]]:
        found = defaultdict(list)
        for key, number, text in self._rows_with("cell", keys):
            if number in self._places:
                found[key].append(Cell(self._places[number], text))
        return dict(found)

    def known_words(self, candidates: list[str]) -> set[str]:
        return {word for (word,) in self._rows_with("word", candidates)}

    def _rows_with(self, table: str, keys: Collection[str]) -> list[tuple]:
        query = f"SELECT t.* FROM json_each(?) CROSS JOIN {table} AS t ON t.key = value"
        with self._lock:
            return self._connection.execute(query, [json.dumps([*keys])]).fetchall()


def write_index(database: Database) -> Path:
    """Only those who can read the database's file can read it, and a server's only its maker."""
    if database.source.is_script:
        raise CompressError(f"{database.source.label} is a schema, and has no values to index.")
    schema, path = database.schema(), IndexFile.path(database)
    if path.exists() and _stamp(path) is None:
        raise CompressError(f"{path} exists, and is no index of ours. Move it away.")
    partial = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    try:
        with closing(sqlite3.connect(partial)) as index, index:
            _fill(index, database, schema)
        if not database.source.server:
            shutil.copymode(database.source.file, partial)
        return partial.replace(path)
    except sqlite3.Error as error:
        raise CompressError(f"Cannot write {path}: {error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def _fill(index: sqlite3.Connection, database: Database, schema: Schema) -> None:
    stamp, start = _current_stamp(database), time.monotonic()
    numbers = {place: number for number, place in enumerate(schema.places)}
    bookmarks: Bookmarks = {}
    index.executescript(
        f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA journal_mode = OFF; "
        f"PRAGMA cache_size = -200000; {_TABLES}"
    )
    cells = indexed_cells(database, schema, bookmarks, whole=True)
    index.executemany(
        "INSERT INTO cell VALUES (?, ?, ?)",
        ((key, numbers[cell.place], cell.text) for key, cell in cells),
    )
    index.executemany(
        "INSERT INTO name VALUES (?, ?, ?)",
        ((n, _name(schema, place), bookmarks.get(place[0])) for place, n in numbers.items()),
    )
    keys = index.execute("SELECT DISTINCT key FROM cell")
    index.executemany(
        "INSERT OR IGNORE INTO word VALUES (?)",
        ((word,) for (key,) in keys for word in key.split() if word.isalpha()),
    )
    index.execute("INSERT INTO stamp VALUES (?, ?)", [stamp, time.monotonic() - start])


def _current_stamp(database: Database) -> str:
    """A server's writes cannot be seen, so its index lasts until it is made again."""
    source = database.source
    content = _server_identity(source) if source.server else database.version().stats
    return repr((_LAYOUT, content, *database.annotations().unread))


def _server_identity(source: Source) -> str:
    """Without the password. The options that name a socket tell local servers apart."""
    options = dict(source.server.options) if source.server else {}
    return repr((source.server, [options.get(name) for name in ("host", "port", "unix_socket")]))


def _stamp(path: Path) -> str | None:
    """What it was made from, if it is an index."""
    with connect(path) as connection:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            return None
        return connection.execute("SELECT version FROM stamp").fetchone()[0]


def _name(schema: Schema, place: Place) -> str:
    table, column = place
    return json.dumps([schema.name(table, -1).lower(), column >= 0 and schema.name(*place).lower()])
