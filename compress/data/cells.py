"""A database's text cells by their words: in memory, or in a file beside the database."""

import json
import re
import shutil
import sqlite3
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from threading import Lock

from compress.data.database import connect, quote, version
from compress.data.schema import Schema, read_schema
from compress.errors import CompressError, CompressWarning

Holder = tuple[tuple[int, int], str]
"""A column, by the positions of its table and of itself, and a cell in it."""

MOST_CELLS = 5_000_000
"""Distinct text cells of one database in memory, where each takes about 250 bytes."""
MOST_WORDS = 8
STOP_WORDS = frozenset(
    "a an the of in on at to for by and or is are was were be no not all each with from that "  # noqa: SIM905
    "this it as has have what which who how many".split()
)
_ACCENT = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"\w+")
_APPLICATION = 0x636D7031
"""It marks an index file as ours, and of this layout."""


def words(text: str) -> list[str]:
    """In lower case, and without accents."""
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return _WORD.findall(text.lower())


class Scanned:
    def __init__(self, schema: Schema, database: Path | None, with_words: bool) -> None:
        self._cells: dict[str, tuple[Holder, ...]] = {}
        for count, (key, holder) in enumerate(_scan(schema, database) if database else ()):
            if count == MOST_CELLS:
                raise CompressError(
                    f"The database has over {MOST_CELLS:,} distinct text values, which is the "
                    f"limit in memory. Run `compress index --db {database}`."
                )
            self._cells[key] = (*self._cells.get(key, ()), holder)
        self._words = {word for key in self._cells for word in key.split()} if with_words else set()

    def holders(self, keys: Iterable[str]) -> Iterable[tuple[Holder, ...]]:
        """Those of each key that has any."""
        return filter(None, map(self._cells.get, keys))

    def known(self, candidates: list[str]) -> set[str]:
        return self._words.intersection(candidates)


class Stored:
    def __init__(self, schema: Schema, connection: sqlite3.Connection) -> None:
        self._connection, self._lock = connection, Lock()
        places = {_name(schema, *place): place for place in schema.places if place[1] >= 0}
        self._places = {n: places.get(name) for n, name in connection.execute("SELECT * FROM name")}

    def holders(self, keys: Iterable[str]) -> Iterable[tuple[Holder, ...]]:
        found: dict[str, tuple[Holder, ...]] = {}
        for key, number, cell in self._among("cell", keys):
            if place := self._places[number]:
                found[key] = (*found.get(key, ()), (place, cell))
        return found.values()

    def known(self, candidates: list[str]) -> set[str]:
        return {word for (word,) in self._among("word", candidates)}

    def _among(self, table: str, keys: Iterable[str]) -> list[tuple]:
        query = f"SELECT own.* FROM json_each(?) CROSS JOIN {table} AS own ON own.key = value"
        with self._lock:
            return self._connection.execute(query, [json.dumps([*keys])]).fetchall()


def open_cells(schema: Schema, database: Path | None, with_words: bool) -> Scanned | Stored:
    if database and (path := _beside(database)).exists():
        if _stamp(path) == repr(version(database)):
            connection = connect(path, any_thread=True)
            connection.execute(f"PRAGMA mmap_size = {path.stat().st_size}")
            return Stored(schema, connection)
        message = f"{path} is out of date, so the database is scanned. Run `compress index` again."
        warnings.warn(message, CompressWarning, stacklevel=1)
    return Scanned(schema, database, with_words)


def store(database: Path) -> Path:
    """Writes the index file, which only those who can read the database can read."""
    schema, stamp, path = read_schema(database), repr(version(database)), _beside(database)
    if path.exists() and _stamp(path) is None:
        raise CompressError(f"{path} exists, and is no index of ours. Move it away.")
    numbers = {place: number for number, place in enumerate(schema.places)}
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    try:
        with closing(sqlite3.connect(partial)) as index, index:
            index.executescript(
                f"PRAGMA application_id = {_APPLICATION}; PRAGMA journal_mode = OFF; "
                "PRAGMA cache_size = -200000; CREATE TABLE stamp (version); "
                "CREATE TABLE name (number, name); CREATE TABLE word (key PRIMARY KEY) WITHOUT "
                "ROWID; "
                "CREATE TABLE cell (key, number, text, PRIMARY KEY (key, number, text)) WITHOUT "
                "ROWID"
            )
            index.execute("INSERT INTO stamp VALUES (?)", [stamp])
            names = ((number, _name(schema, *place)) for place, number in numbers.items())
            index.executemany("INSERT INTO name VALUES (?, ?)", names)
            cells = ((key, numbers[place], cell) for key, (place, cell) in _scan(schema, database))
            index.executemany("INSERT OR IGNORE INTO cell VALUES (?, ?, ?)", cells)
            keys = index.execute("SELECT DISTINCT key FROM cell")
            every = ((word,) for (key,) in keys for word in key.split() if word.isalpha())
            index.executemany("INSERT OR IGNORE INTO word VALUES (?)", every)
        shutil.copymode(database, partial)
        return partial.replace(path)
    except sqlite3.Error as error:
        raise CompressError(f"Cannot write {path}: {error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def _beside(database: Path) -> Path:
    return database.with_name(f"{database.name}.values")


def _stamp(path: Path) -> str | None:
    """The version of the database that it was made from, if it is an index."""
    with closing(connect(path)) as connection:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            return None
        return connection.execute("SELECT version FROM stamp").fetchone()[0]


def _name(schema: Schema, table: int, column: int) -> str:
    return json.dumps(
        [schema.name(table, -1).lower(), column >= 0 and schema.name(table, column).lower()]
    )


def _scan(schema: Schema, database: Path) -> Iterator[tuple[str, Holder]]:
    with closing(connect(database)) as connection:
        # A view repeats its tables' cells, and reading it can take any time.
        views = connection.execute("SELECT lower(name) FROM sqlite_master WHERE type = 'view'")
        skipped = {name for (name,) in views}
        for t, table in enumerate(schema.tables):
            for c, column in enumerate(() if table.name.lower() in skipped else table.columns):
                try:
                    yield from _column(connection, table.name, column, (t, c))
                except sqlite3.OperationalError as error:
                    # tables.json can list what the file lacks, which then has no values.
                    if not str(error).startswith("no such"):
                        raise CompressError(f"Cannot read {database}: {error}.") from error
                except sqlite3.DatabaseError as error:
                    raise CompressError(f"{database} is damaged: {error}.") from error


def _column(
    connection: sqlite3.Connection, table: str, column: str, place: tuple[int, int]
) -> Iterator[tuple[str, Holder]]:
    name = quote(column)
    for (cell,) in connection.execute(
        f"SELECT DISTINCT {name} COLLATE BINARY FROM {quote(table)} WHERE typeof({name}) = 'text'"
    ):
        parts = words(cell := cell.strip())
        if len(cell) < 2 or len(parts) > MOST_WORDS:
            continue
        if not all(part.isdigit() or part in STOP_WORDS for part in parts):
            yield " ".join(parts), (place, cell)
