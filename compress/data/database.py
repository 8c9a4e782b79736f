"""Opening a user's SQLite file without changing or creating anything."""

import re
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from compress.errors import CompressError

Version = tuple[object, ...]

_HEADER_BYTES = 100
_WAL_VERSIONS = slice(18, 20)


def connect(path: Path, any_thread: bool = False) -> sqlite3.Connection:
    # Even a read-only connection creates the side files of a WAL database. Where there is no log,
    # nobody has the database open and the file holds everything.
    at_rest = _header(path)[_WAL_VERSIONS] == b"\2\2" and not _log(path).exists()
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable={at_rest:d}"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=not any_thread)
    connection.text_factory = lambda cell: cell.decode(errors="ignore")
    try:
        connection.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.Error as error:
        connection.close()
        raise CompressError(f"Cannot read {path} as a SQLite database: {error}.") from error
    return connection


def version(path: Path) -> Version:
    """Differs after any write. The header counts those that come within one tick of the clock."""
    header = _header(path)
    files = [path, _log(path)] if header[_WAL_VERSIONS] == b"\2\2" else [path]
    stats = (file.stat() for file in files if file.exists())
    return header, *((s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats)


def quote(name: str) -> str:
    # Backticks, because SQLite reads an unknown name in double quotes as a string.
    return "`" + name.replace("`", "``") + "`"


@lru_cache(8192)
def as_name(name: str) -> str:
    """Bare where SQLite reads it so, which it alone knows, and otherwise in double quotes."""
    quoted = '"' + name.replace('"', '""') + '"'
    if not re.fullmatch(r"[^\W\d]\w*", name):
        return quoted
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            found = connection.execute(f"SELECT {name} FROM (SELECT 'x' AS {quoted})").fetchone()
        except sqlite3.OperationalError:
            return quoted
    return name if found == ("x",) else quoted


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _header(path: Path) -> bytes:
    if not path.is_file():
        raise CompressError(f"There is no database file at {path}.")
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)
    except OSError as error:
        raise CompressError(f"Cannot read {path}: {error.strerror}.") from error


def _log(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")
