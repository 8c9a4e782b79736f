"""Measures how many answers that are right on SQLite are right on the same data elsewhere.

python -m tests.db.agreement RUN SPIDER
"""

import json
import re
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb

from compress import Translator
from compress.data.dataset import load_split
from compress.db.database import Database
from compress.db.results import QueryError
from compress.db.sql.translation import translate
from compress.records.analysis import Analysis
from compress.scoring.execution import GoldResult, same_rows
from tests.db.servers import Mariadb, Postgres


def copy_tables(path, cursor, dialect):
    """Gives each column the type that all of its cells have, and keeps the primary keys."""
    quote = "`" if dialect == "mysql" else '"'
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as source:
        source.text_factory = lambda cell: cell.decode(errors="backslashreplace")
        for table in Database(path).schema().tables:
            info = source.execute("SELECT name, type, pk FROM pragma_table_info(?)", [table.name])
            rows = source.execute(f'SELECT * FROM "{table.name}"').fetchall()
            parts, columns, key = [], [], []
            for position, (name, declared, in_key) in enumerate(info.fetchall()):
                kind, cells = _typed(declared, [row[position] for row in rows])
                if dialect == "mysql":
                    kind = {
                        "TIMESTAMP": "DATETIME",
                        "TEXT": "VARCHAR(190)" if in_key else kind,
                    }.get(kind, kind)
                parts.append(f"{quote}{name}{quote} {kind}")
                columns.append(cells)
                key += [f"{quote}{name}{quote}"] if in_key else []
            parts += [f"PRIMARY KEY ({', '.join(key)})"] if key else []
            cursor.execute(f"CREATE TABLE {quote}{table.name}{quote} ({', '.join(parts)})")
            _insert(cursor, f"{quote}{table.name}{quote}", columns, dialect)


def _typed(declared, cells):
    """An empty text among numbers is a NULL."""
    kinds = {type(cell) for cell in cells if cell not in (None, "")}
    if kinds <= {int, float} and (kinds or not re.search("char|text", declared, re.I)):
        cells = [None if cell == "" else cell for cell in cells]
        return "DOUBLE PRECISION" if float in kinds else "BIGINT", cells
    if re.search("date|time", declared, re.I):
        for kind, form in (("DATE", ""), ("TIMESTAMP", r" \d\d:\d\d:\d\d")):
            if all(not c or re.fullmatch(rf"\d{{4}}-\d\d-\d\d{form}", str(c)) for c in cells):
                return kind, [cell or None for cell in cells]
    return "TEXT", [None if cell is None else str(cell) for cell in cells]


def _insert(cursor, table, columns, dialect):
    rows = list(zip(*columns, strict=True))
    if dialect == "postgres":
        with cursor.copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    elif dialect == "mysql":
        cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(columns))})", rows)
    elif rows:
        unnested = ", ".join(["unnest(CAST(CAST(? AS JSON) AS VARCHAR[]))"] * len(columns))
        cursor.execute(f"INSERT INTO {table} SELECT {unnested}", list(map(json.dumps, columns)))


def copy_to_server(path, server):
    server.execute(f"CREATE DATABASE {path.stem.lower()}")
    with closing(server.connect(path.stem.lower())) as connection, connection.cursor() as cursor:
        copy_tables(path, cursor, server.dialect)
    return server.url(path.stem.lower())


def copy_to_duckdb(path, folder):
    with duckdb.connect(copy := folder / f"{path.stem}.duckdb") as connection:
        copy_tables(path, connection, "duckdb")
    return copy


def rounded(rows):
    """Databases add floats up in different orders."""
    return [
        tuple(float(f"{c:.9g}") if isinstance(c, int | float) else c for c in row) for row in rows
    ]


def fault(sql, gold, original, copy):
    """Why the translated query lacks the rows that the gold query has on SQLite, if it does."""
    expected = rounded(Database(original).run(gold, max_rows=10**6).rows)
    try:
        translated = translate(sql, copy.catalog())
        rows = rounded(copy.run(translated, max_rows=10**6).rows)
    except QueryError as error:
        return str(error)
    return (
        None
        if same_rows(expected, rows, "order by" in gold.lower())
        else f"Other rows: {translated}"
    )


def report(cases):
    """A case is an answer, its gold query and their SQLite file."""
    paths = dict.fromkeys(path for *_, path in cases)
    with (
        Postgres.running() as postgres,
        Mariadb.running() as mariadb,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, copier in {
            "PostgreSQL": lambda path: copy_to_server(path, postgres),
            "DuckDB": lambda path: copy_to_duckdb(path, Path(folder)),
            "MariaDB": lambda path: copy_to_server(path, mariadb),
        }.items():
            copies = {path: Database(copier(path)) for path in paths}
            faults = [fault(sql, gold, path, copies[path]) for sql, gold, path in cases]
            for (sql, *_), reason in zip(cases, faults, strict=True):
                if reason:
                    print(f"  {sql}\n    {reason}")
            right = faults.count(None)
            print(f"{name}: {right} of {len(cases)}, {100 * right / len(cases):.1f}%")


def right_on_sqlite(answers):
    """With DISTINCT as it is written, since that is how a user runs a query."""
    return [
        case
        for case in answers
        if GoldResult(case[2], case[1], keep_distinct=True).matches(case[0])
    ]


if __name__ == "__main__":
    run, spider = (Path(argument).resolve() for argument in sys.argv[1:])
    held_out = Analysis.read(run / "analysis.json").subject.held_out_databases
    translator = Translator(run / "bundle")
    examples = [example for example in load_split(spider) if example.schema.db_id in held_out]
    answers = [
        (translator.answer(e.question, e.database).sql, e.query, e.database) for e in examples
    ]
    report(right_on_sqlite(answers))
