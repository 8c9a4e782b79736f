"""Reading a SQLite file's schema."""

import sqlite3

from compress.db.catalog import Catalog, Relation, with_types_and_keys
from compress.db.schema import ColumnName, Schema, Table


def table_kinds(connection: sqlite3.Connection) -> dict[str, str]:
    """By name, in the order of creation: "table", "view", "virtual", or "shadow" for one that
    stores a virtual table's index."""
    listed = connection.execute("PRAGMA main.table_list").fetchall()
    kinds = {name: kind for _, name, kind, *_ in listed}
    names = connection.execute(
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY rowid"
    )
    return {name: kinds.get(name, "table") for (name,) in names}


def declared_types(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    """By column. There are none for a view of a dropped table, or for a virtual table without its
    module, which no query could use either."""
    try:
        query = "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1"
        return dict(connection.execute(query, [table]).fetchall())
    except sqlite3.OperationalError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise
        return {}


def read_catalog(connection: sqlite3.Connection, db_id: str, shadow_tables: bool) -> Catalog:
    tables, foreign_keys = [], list[tuple[ColumnName, ColumnName]]()
    kinds, relations = table_kinds(connection), {}
    # A virtual table, as a view does, can show the cells of another.
    definitions = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE rootpage = 0"))
    for name, kind in kinds.items():
        columns = declared_types(connection, name)
        internal = name.lower().startswith("sqlite_") or (kind == "shadow" and not shadow_tables)
        if internal or not columns:
            continue
        tables.append(Table(name, tuple(columns)))
        definition = definitions.get(name) if kind != "table" else None
        keyed = connection.execute(
            "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name]
        )
        key = tuple(column for (column,) in keyed)
        relations[name.lower()] = Relation("main", name, columns, key, definition=definition)
        references = connection.execute(
            'SELECT k."from", k."table", coalesce(k."to", (SELECT name FROM '
            'pragma_table_info(k."table") WHERE pk = k.seq + 1)) '
            "FROM pragma_foreign_key_list(?) AS k",
            [name],
        )
        for column, other_table, other_column in references:
            if other_column:
                foreign_keys.append(((name, column), (other_table, other_column)))
    views = frozenset(name for name, kind in kinds.items() if kind == "view")
    schema = Schema(db_id, tuple(tables), tuple(foreign_keys), views=views)
    return Catalog("sqlite", with_types_and_keys(schema, relations), relations, "main")
