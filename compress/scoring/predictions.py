"""A file of predicted SQL, one query a line."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from compress.data.formats.rows import plain_spaces, plain_sql
from compress.data.tokens import without_database_name
from compress.db.dialect import KEYWORDS
from compress.errors import CompressError
from compress.records.base import read_text

_QUOTED_CELL = re.compile(r'"|[^\t]*\t"select', re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w. -]*( \(\d+\))?")
_UNFINISHED = re.compile(r"(\b(from|join|as|by|and|or|on)|[,=<>])\s*$", re.IGNORECASE)


def read_predictions(path: Path, expected: int, db_ids: Sequence[str] = ()) -> list[str]:
    """An empty line stays in its place. With each question's `db_id`, even an odd one is told from
    the query beside it."""
    # Not splitlines(), which also breaks at characters that a string literal may hold.
    lines = read_text(path).split("\n")
    if not lines[-1]:
        lines.pop()
    while len(lines) > expected and not plain_spaces(lines[-1]).strip():
        lines.pop()
    if len(lines) != expected:
        raise CompressError(
            f"{path} has {len(lines)} lines, and the data has {expected} questions. "
            "Give one query a line, in the data's order, and an empty line where there is none."
        )
    return [_query(line, db_id) for line, db_id in zip_longest(lines, db_ids, fillvalue="\0")]


def _query(line: str, db_id: str) -> str:
    """Without the database's name, which may come before it or, after a tab, behind it."""
    name = re.escape(db_id)
    line = re.sub(rf"(?i)^\W*?{name}\s*[|\t]", "", _unquoted(line))
    line = plain_sql(without_database_name(line))
    suffix = re.search(rf"(?i)[\t;] *{name} *(\t.*)?$", line)
    if suffix and not _UNFINISHED.search(line[: suffix.start()]):
        return line[: suffix.start()].strip()
    query, tab, last = line.rstrip().rpartition("\t")
    is_name = _NAME.fullmatch(last.strip()) and KEYWORDS.isdisjoint(last.lower().split())
    return (query if tab and is_name and not _UNFINISHED.search(query) else line).strip()


def _unquoted(line: str) -> str:
    """Spreadsheets and pandas put quotes around a cell, and double those inside it."""
    if _QUOTED_CELL.match(line):
        with suppress(csv.Error):
            return "\t".join(next(csv.reader([line], delimiter="\t", strict=True)))
    return line
