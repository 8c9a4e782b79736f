"""Opening a user's SQLite file without harming a program that has it open.

Only SQLite ever opens the file. Closing any other descriptor of it would drop all of this process's
POSIX locks on it, and the host program could then lose committed rows.
"""

import sqlite3
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from compress.db.results import Version, file_version
from compress.errors import CompressError

_BUILT_IN_COLLATIONS = ("BINARY", "NOCASE", "RTRIM")
_NO_SIDE_FILES = ("SQLITE_READONLY_DIRECTORY", "SQLITE_READONLY_CANTINIT", "SQLITE_CANTOPEN")
_DIGESTS = """
import hashlib, os, sys
for name in sys.stdin.buffer.read().split(b"\\0"):
    with open(os.fsdecode(name), "rb") as file:
        print(hashlib.file_digest(file, "sha256").hexdigest())
"""


def version(path: Path) -> Version:
    """From the sizes and times of the database and its log. `PRAGMA data_version` would need a
    connection that stays open, which keeps the owner from removing the log or leaving WAL mode."""
    return file_version(path, _log(path))


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Read-only. A byte that is not UTF-8 comes back as an escape, such as `Zo\\xeb`."""
    before, unlocked = version(path), False
    try:
        try:
            connection = _open(path, "mode=ro")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in _NO_SIDE_FILES or _log(path).exists():
                raise
            # A WAL database in a read-only folder can only be read without locks.
            connection, unlocked = _open(path, "mode=ro&immutable=1"), True
    except sqlite3.Error as error:
        raise CompressError(f"Cannot read {path} as a SQLite database: {error}.") from error
    try:
        connection.text_factory = lambda cell: cell.decode(errors="backslashreplace")
        # Without them, SQLite will not even count the rows of a table that has such an index.
        for name in custom_collations(connection):
            connection.create_collation(name, lambda left, right: (left > right) - (left < right))
        yield connection
    finally:
        connection.close()
        _remove_empty_log(path)
    if unlocked and version(path) != before:
        raise CompressError(f"{path} changed while it was being read. Try again.")


def custom_collations(connection: sqlite3.Connection) -> list[str]:
    """Those that the schema uses, and that only the database's own program defines."""
    listed = connection.execute("PRAGMA collation_list").fetchall()
    return [name for _, name in listed if name.upper() not in _BUILT_IN_COLLATIONS]


def file_digests(paths: Sequence[Path]) -> list[str]:
    """Each file's SHA-256. Another process reads them, so that this one keeps its locks."""
    if not paths:
        return []
    names = b"\0".join(map(bytes, paths))
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _DIGESTS], input=names, capture_output=True
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CompressError(f"Cannot read a database: {reason}")
    return done.stdout.decode().split()


def _open(path: Path, parameters: str) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?{parameters}", uri=True)
    try:
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _remove_empty_log(path: Path) -> None:
    """A read-only connection leaves a WAL database's side files behind. One that may write has
    SQLite remove them as it closes, unless someone else is using them."""
    with suppress(FileNotFoundError, sqlite3.Error):
        if not _log(path).stat().st_size:
            with closing(_open(path, "mode=rw")):
                pass


def _log(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")
