"""Rows of a CSV, JSON or JSON Lines file, each with the place that an error should name."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

from sqlglot.tokens import TokenType

from compress.db.dialect import sql_tokens
from compress.errors import CompressError
from compress.records.base import read_text

Row = tuple[str, dict[str, Any]]
"""Where it is, such as "Line 3 of questions.csv", and its fields."""

_DELIMITERS = ",;\t|"
_MAX_BYTES = 500 * 2**20
_QUOTED_TOKENS = (TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.IDENTIFIER)
_JOINERS = "\u200c\u200d"
_MAX_LINES_TO_HEADER = 50
_MAX_HEADER_CHARACTERS = 9999


class _Header(NamedTuple):
    line_number: int
    """Counted from 1."""
    delimiter: str
    names: list[str]


def read_rows(path: Path, required: Set[str] = frozenset()) -> Iterator[Row]:
    """Reads a file's rows, with their keys in lower case.

    A CSV file's header is its first row with the `required` names.
    """
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise CompressError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB.")
    text, suffix = read_text(path), path.suffix.lower()
    if suffix == ".csv":
        rows = _csv_rows(path, text, required)
    else:
        rows = _json_rows(path, text, by_line=suffix == ".jsonl")
    for place, row in rows:
        if not isinstance(row, dict):
            raise CompressError(f"{place} is not an object with named fields.")
        yield place, {_field_name(key): value for key, value in row.items()}


def plain_spaces(text: str) -> str:
    """Turns Unicode's other spaces into the plain one, and drops characters that have no width."""
    if text.isascii() and text.isprintable():
        return text
    kept: list[str] = []
    for character in text:
        if character.isspace() and character not in "\t\n":
            kept.append(" ")
        elif unicodedata.category(character) != "Cf":
            kept.append(character)
        elif character in _JOINERS and kept and not kept[-1].isascii():
            kept.append(character)  # Part of a word's spelling, as in Persian.
    return "".join(kept)


def plain_sql(sql: str) -> str:
    """Applies `plain_spaces` outside quotes, where SQLite takes odd spaces for part of a name."""
    if plain_spaces(sql) == sql:
        return sql
    parts, start = [], 0
    for token in sql_tokens(sql):
        if token.token_type in _QUOTED_TOKENS:
            parts.append(plain_spaces(sql[start : token.start]))
            parts.append(sql[token.start : token.end + 1])
            start = token.end + 1
    parts.append(plain_spaces(sql[start:]))
    return "".join(parts)


def _field_name(key: str) -> str:
    return "_".join(plain_spaces(key).lower().split())


def _find_header(lines: list[str], required: Set[str]) -> _Header | None:
    """The first line that some delimiter splits into the `required` names and at least one more."""
    for line_number, line in enumerate(lines[:_MAX_LINES_TO_HEADER], 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader(
                [line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True
            )
            names = [_field_name(cell) for cell in next(reader, [])]
            if required < set(names):
                return _Header(line_number, delimiter, names)
    return None


def _csv_rows(path: Path, text: str, required: Set[str]) -> Iterator[Row]:
    """The rows below the header, without blank ones and repeats of the header."""
    lines = io.StringIO(text).readlines()
    header = _find_header(lines, required)
    if header is None:
        raise CompressError(f"{path} has no header row with the columns question and query.")
    names = header.names
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise CompressError(f"{path} has two columns named {repeated[0]}.")
    # Spreadsheets pad the header with empty cells, under which there must be nothing.
    named_width = 1 + max(index for index, name in enumerate(names) if name)
    reader = csv.reader(
        lines[header.line_number :], delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    while True:
        # Noted before the row is read, since a quoted cell can span lines.
        place = f"Line {header.line_number + reader.line_num + 1} of {path}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise CompressError(f"{place} has a misplaced or unclosed quote: {error}.") from error
        if cells is None:
            return
        if any(cell.strip() for cell in cells[named_width:]):
            raise CompressError(
                f"{place} has more cells than the header. Put quotes around a cell that holds "
                f"{header.delimiter!r}."
            )
        is_blank = not any(cell.strip() for cell in cells)
        if not is_blank and [_field_name(cell) for cell in cells] != names:
            yield place, dict(zip(names, cells, strict=False))


def _json_rows(path: Path, text: str, by_line: bool) -> Iterator[tuple[str, Any]]:
    def parse(part: str, line: int) -> Any:
        try:
            return json.loads(part)
        except json.JSONDecodeError as error:
            place = f"Line {line + error.lineno - 1} of {path}"
            raise CompressError(f"{place} is not valid JSON: {error.msg}.") from error

    if by_line:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"Line {number} of {path}", parse(line, number)
        return
    items = parse(text, 1)
    if not isinstance(items, list):
        raise CompressError(f"{path} must hold a list of objects, one for each question.")
    for number, item in enumerate(items, 1):
        yield f"Item {number} of {path}", item
