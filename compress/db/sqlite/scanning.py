"""Reading a SQLite file's cells, a batch of rows at a time, so that no writer waits for long."""

import sqlite3
from collections.abc import Iterator

from compress.db.dialect import backticked
from compress.db.results import MAX_CELL_CHARACTERS, Bookmarks, TableRows
from compress.db.schema import Place, Schema
from compress.db.sqlite.reflection import table_kinds

_BATCH_CELLS = 100_000
_BEFORE_FIRST_ROWID = -(2**63)


def text_cells(
    connection: sqlite3.Connection, schema: Schema, bookmarks: Bookmarks, new_only: bool = False
) -> Iterator[tuple[Place, set[str]]]:
    """A column's texts, batch by batch, from the rows after the `bookmarks`, which it moves on.
    `new_only` passes over the tables whose new rows cannot be told from the old."""
    for number, kind, columns in _readable_tables(connection, schema):
        table = schema.tables[number]
        selected = ", ".join(_short(table.columns[column], "'text'") for column in columns)
        size = _BATCH_CELLS // len(columns) + 1
        if kind == "table" and _can_read(connection, table.name, "_rowid_"):
            batches = _by_rowid(connection, table.name, selected, size, bookmarks, number)
        elif new_only:
            continue
        else:
            batches = _in_one_pass(connection, table.name, selected, size)
        for rows in batches:
            for column, cells in zip(columns, zip(*rows, strict=True), strict=False):
                yield (number, column), set(cells) - {None}


def first_rows(connection: sqlite3.Connection, schema: Schema, count: int) -> Iterator[TableRows]:
    """Blobs and long texts are None."""
    for number, _, columns in _readable_tables(connection, schema):
        table = schema.tables[number]
        kinds = "'text', 'integer', 'real'"
        selected = ", ".join(_short(table.columns[column], kinds) for column in columns)
        query = f"SELECT {selected} FROM {backticked(table.name)} LIMIT {count}"
        yield number, columns, connection.execute(query).fetchall()


def _readable_tables(
    connection: sqlite3.Connection, schema: Schema
) -> Iterator[tuple[int, str, list[int]]]:
    """Each one's position, its kind, and the positions of the columns that can be read.

    A view repeats its tables' cells, and can take any time. A contentless index cannot be read, nor
    can a column that its program's own function generates, or one that only `tables.json` lists.
    """
    kinds = {name.lower(): kind for name, kind in table_kinds(connection).items()}
    for number, table in enumerate(schema.tables):
        kind = kinds.get(table.name.lower(), "absent")
        if kind not in ("table", "virtual") or not table.columns:
            continue
        names = dict(enumerate(map(backticked, table.columns)))
        if not _can_read(connection, table.name, ", ".join(names.values())):
            names = {
                n: name for n, name in names.items() if _can_read(connection, table.name, name)
            }
        if names:
            yield number, kind, list(names)


def _can_read(connection: sqlite3.Connection, table: str, selected: str) -> bool:
    try:
        connection.execute(f"SELECT {selected} FROM {backticked(table)} LIMIT 1").fetchall()
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_ERROR"):
            raise
        return False
    return True


def _short(column: str, kinds: str) -> str:
    name = backticked(column)
    fits = f"typeof({name}) IN ({kinds}) AND length({name}) <= {MAX_CELL_CHARACTERS}"
    return f"CASE WHEN {fits} THEN {name} END"


def _by_rowid(
    connection: sqlite3.Connection,
    table: str,
    selected: str,
    size: int,
    bookmarks: Bookmarks,
    number: int,
) -> Iterator[list[tuple]]:
    """Each batch is a statement of its own, so the lock is let go between them."""
    query = (
        f"SELECT {selected}, _rowid_ FROM {backticked(table)} WHERE _rowid_ > ? ORDER BY _rowid_"
    )
    while True:
        last = bookmarks.get(number, _BEFORE_FIRST_ROWID)
        rows = connection.execute(f"{query} LIMIT {size}", [last]).fetchall()
        if not rows:
            return
        bookmarks[number] = rows[-1][-1]
        yield rows


def _in_one_pass(
    connection: sqlite3.Connection, table: str, selected: str, size: int
) -> Iterator[list[tuple]]:
    cursor = connection.execute(f"SELECT {selected} FROM {backticked(table)}")
    while rows := cursor.fetchmany(size):
        yield rows
