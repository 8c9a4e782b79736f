"""WikiSQL's layout. Each of its tables becomes a SQLite file in the user's cache folder."""

import re
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from platformdirs import user_cache_path
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from compress.data.example import Example
from compress.data.formats.rows import read_rows
from compress.db.dialect import as_name, quote_text
from compress.db.schema import Schema, Table
from compress.db.sqlite.creation import single_table_file
from compress.errors import CompressError
from compress.records.base import write_atomically

_AGGREGATES = ("{}", "max({})", "min({})", "count({})", "sum({})", "avg({})")
_OPERATORS = ("=", ">", "<")
_TABLE = "data"
_NUMBER = re.compile(r"[-+]?\d*\.?\d+")

Cell = str | int | float | None


class _Table(BaseModel):
    id: str
    header: Annotated[list[str], Field(min_length=1)]
    types: list[Literal["text", "real"]]
    rows: list[list[Cell]]


class _Query(BaseModel):
    """A selected column, its aggregate, and (column, operator, value) conditions, by position."""

    sel: NonNegativeInt
    agg: NonNegativeInt
    conds: list[tuple[NonNegativeInt, NonNegativeInt, Cell]]


class _Question(BaseModel):
    question: Annotated[str, Field(pattern=r"\S")]
    table_id: str
    sql: _Query


class _StoredTable(NamedTuple):
    types: list[Literal["text", "real"]]
    schema: Schema
    path: Path


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    """A loader for each split whose tables are in the folder."""
    present = (
        split for split in ("train", "dev", "test") if (folder / f"{split}.tables.jsonl").exists()
    )
    return {split: partial(_load, folder, split) for split in present}


def _load(folder: Path, split: str) -> list[Example]:
    tables = {}
    for place, row in read_rows(folder / f"{split}.tables.jsonl"):
        table = _parse(place, row, _Table)
        if {len(table.types), *map(len, table.rows)} != {len(table.header)}:
            raise CompressError(f"{place} has a row, or types, of another length than its header.")
        tables[table.id] = _store(table)
    examples = []
    for place, row in read_rows(folder / f"{split}.jsonl"):
        entry = _parse(place, row, _Question)
        try:
            stored = tables[entry.table_id]
            query = _sql(entry.sql, stored)
        except LookupError as error:
            raise CompressError(
                f"{place} names a table, column or operator that is not there."
            ) from error
        examples.append(Example(entry.question, query, stored.schema, stored.path))
    if not examples:
        raise CompressError(f"{folder / f'{split}.jsonl'} holds no questions.")
    return examples


def _parse[Model: BaseModel](place: str, row: dict[str, Any], kind: type[Model]) -> Model:
    try:
        return kind.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        raise CompressError(f"{place} is not valid: {first['loc'][0]}: {first['msg']}.") from error


def _store(table: _Table) -> _StoredTable:
    """Gives the columns distinct plain names, and writes the SQLite file unless it is cached."""
    columns: list[str] = []
    for header in table.header:
        name = "_".join(re.findall(r"[^\W_]+", header.lower())) or "column"
        while name in columns:
            name += "_2"
        columns.append(name)
    digest = sha256(table.model_dump_json().encode()).hexdigest()[:24]
    path = user_cache_path("compress") / "wikisql" / f"{digest}.sqlite"
    if not path.exists():
        declared = {
            column: f"{kind} COLLATE NOCASE"
            for column, kind in zip(columns, table.types, strict=True)
        }
        rows = (list(map(_value, row, table.types)) for row in table.rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, single_table_file(_TABLE, declared, rows), durable=False)
    schema = Schema(table.id, (Table(_TABLE, tuple(columns)),))
    return _StoredTable(table.types, schema, path)


def _value(cell: Cell, kind: str) -> Cell:
    """The cell as it is stored. A numeric column's text loses its separators and its unit."""
    if kind != "real" or not isinstance(cell, str):
        return cell
    number = _NUMBER.search(cell.replace(",", ""))
    return float(number[0]) if number else cell


def _sql(query: _Query, table: _StoredTable) -> str:
    """Writes a structured query as SQL text."""
    columns = table.schema.tables[0].columns
    selected = _AGGREGATES[query.agg].format(as_name(columns[query.sel]))
    conditions = []
    for column, operator, cell in query.conds:
        value = _value(cell, table.types[column])
        if isinstance(value, str) or table.types[column] == "text":
            literal = quote_text(str(value))
        else:
            literal = f"{value or 0:.15g}"
        conditions.append(f"{as_name(columns[column])} {_OPERATORS[operator]} {literal}")
    sql = f"select {selected} from {_TABLE}"
    if conditions:
        sql += " where " + " and ".join(conditions)
    return sql
