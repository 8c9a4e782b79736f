"""Opening a user's SQLite file without changing or creating anything."""

import sqlite3
from pathlib import Path

from compress.errors import CompressError


def connect(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise CompressError(f"There is no database file at {path}.")
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    connection.text_factory = lambda cell: cell.decode(errors="ignore")
    try:
        connection.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.Error as error:
        connection.close()
        raise CompressError(f"Cannot read {path} as a SQLite database: {error}.") from error
    return connection


def quote(name: str) -> str:
    # Backticks, because SQLite reads an unknown name in double quotes as a string.
    return "`" + name.replace("`", "``") + "`"
