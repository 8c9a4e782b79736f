"""WikiSQL's layout. Each of its tables becomes a SQLite file in the user's cache folder."""

import re
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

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
    sel: NonNegativeInt
    agg: NonNegativeInt
    conds: list[tuple[NonNegativeInt, NonNegativeInt, Cell]]


class _Question(BaseModel):
    question: Annotated[str, Field(pattern=r"\S")]
    table_id: str
    sql: _Query


def splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    present = (own for own in ("train", "dev", "test") if (folder / f"{own}.tables.jsonl").exists())
    return {split: partial(_load, folder, split) for split in present}


def _load(folder: Path, split: str) -> list[Example]:
    tables = {}
    for place, row in read_rows(folder / f"{split}.tables.jsonl"):
        table = _parse(place, row, _Table)
        if {len(table.types), *map(len, table.rows)} != {len(table.header)}:
            raise CompressError(f"{place} has a row, or types, of another length than its header.")
        tables[table.id] = table, *_store(table)
    examples = []
    for place, row in read_rows(folder / f"{split}.jsonl"):
        entry = _parse(place, row, _Question)
        try:
            table, schema, path = tables[entry.table_id]
            query = _sql(entry.sql, schema.tables[0].columns, table)
        except LookupError as error:
            raise CompressError(
                f"{place} names a table, column or operator that is not there."
            ) from error
        examples.append(Example(entry.question, query, schema, path))
    if not examples:
        raise CompressError(f"{folder / f'{split}.jsonl'} holds no questions.")
    return examples


def _parse[Model: BaseModel](place: str, row: dict[str, Any], kind: type[Model]) -> Model:
    try:
        return kind.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        raise CompressError(f"{place} is not valid: {first['loc'][0]}: {first['msg']}.") from error


def _store(table: _Table) -> tuple[Schema, Path]:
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
            n: f"{kind} COLLATE NOCASE" for n, kind in zip(columns, table.types, strict=True)
        }
        rows = (list(map(_value, row, table.types)) for row in table.rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, single_table_file(_TABLE, declared, rows), durable=False)
    return Schema(table.id, (Table(_TABLE, tuple(columns)),)), path


def _value(cell: Cell, kind: str) -> Cell:
    """A number may be written with separators or a unit."""
    number = (
        _NUMBER.search(cell.replace(",", "")) if kind == "real" and isinstance(cell, str) else None
    )
    return float(number[0]) if number else cell


def _sql(query: _Query, columns: tuple[str, ...], table: _Table) -> str:
    def condition(column: int, operator: int, cell: Cell) -> str:
        value = _value(cell, table.types[column])
        written = (
            quote_text(str(value))
            if isinstance(value, str) or table.types[column] == "text"
            else f"{value or 0:.15g}"
        )
        return f"{as_name(columns[column])} {_OPERATORS[operator]} {written}"

    selected = _AGGREGATES[query.agg].format(as_name(columns[query.sel]))
    conditions = " and ".join(condition(*own) for own in query.conds)
    return f"select {selected} from {_TABLE}{' where ' * bool(conditions)}{conditions}"
