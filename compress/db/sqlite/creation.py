"""Making a SQLite file from a table that came in another format."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

from compress.db.dialect import backticked


def single_table_file(name: str, columns: Mapping[str, str], rows: Iterable[Sequence]) -> bytes:
    """`columns` gives each one's declaration by its name."""
    declared = ", ".join(f'"{column}" {declaration}' for column, declaration in columns.items())
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {name} ({declared})")
        marks = ", ".join("?" * len(columns))
        connection.executemany(f"INSERT INTO {backticked(name)} VALUES ({marks})", rows)
        connection.commit()
        return connection.serialize()
