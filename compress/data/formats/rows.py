"""Rows of a CSV, JSON or JSON Lines file, each with the place that an error should name."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

from sqlglot.tokens import TokenType

from compress.db.dialect import sql_tokens
from compress.errors import CompressError
from compress.records.base import read_text

Row = tuple[str, dict[str, Any]]

_DELIMITERS = ",;\t|"
_MAX_BYTES = 500 * 2**20
_QUOTED = (TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.IDENTIFIER)
_JOINERS = "\u200c\u200d"


def read_rows(path: Path, required: Set[str] = frozenset()) -> Iterator[Row]:
    """Keys are in lower case. A CSV file's header is its first row with the `required` names."""
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise CompressError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB.")
    text, suffix = read_text(path), path.suffix.lower()
    found = (
        _csv(path, text, required) if suffix == ".csv" else _json(path, text, suffix == ".jsonl")
    )
    for place, row in found:
        if not isinstance(row, dict):
            raise CompressError(f"{place} is not an object with named fields.")
        yield place, {_name(key): value for key, value in row.items()}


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
    """`plain_spaces` outside quotes, where SQLite would read such characters as part of a name."""
    if plain_spaces(sql) == sql:
        return sql
    parts, start = [], 0
    for token in sql_tokens(sql):
        if token.token_type in _QUOTED:
            parts.append(plain_spaces(sql[start : token.start]))
            parts.append(sql[token.start : token.end + 1])
            start = token.end + 1
    parts.append(plain_spaces(sql[start:]))
    return "".join(parts)


def _name(key: str) -> str:
    return "_".join(plain_spaces(key).lower().split())


def _csv(path: Path, text: str, required: Set[str]) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    headers = (
        (number, delimiter, names)
        for number, line in enumerate(lines[:50])
        for delimiter in _DELIMITERS
        if required
        < set(
            names := [
                *map(
                    _name,
                    next(csv.reader([line[:9999]], delimiter=delimiter, skipinitialspace=True), []),
                )
            ]
        )
    )
    if not (header := next(headers, None)):
        raise CompressError(f"{path} has no header row with the columns question and query.")
    number, delimiter, names = header
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise CompressError(f"{path} has two columns named {twice[0]}.")
    reader = csv.reader(
        lines[number + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        place = f"Line {number + 2 + reader.line_num} of {path}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise CompressError(f"{place} has a misplaced or unclosed quote: {error}.") from error
        if cells is None:
            return
        named = len(names) - next(n for n, name in enumerate(reversed(names)) if name)
        if any(cell.strip() for cell in cells[named:]):
            raise CompressError(
                f"{place} has more cells than the header. Put quotes around a cell that holds "
                f"{delimiter!r}."
            )
        if any(cell.strip() for cell in cells) and [*map(_name, cells)] != names:
            yield place, dict(zip(names, cells, strict=False))


def _json(path: Path, text: str, by_line: bool) -> Iterator[tuple[str, Any]]:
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
    elif isinstance(items := parse(text, 1), list):
        yield from ((f"Item {number} of {path}", item) for number, item in enumerate(items, 1))
    else:
        raise CompressError(f"{path} must hold a list of objects, one for each question.")
