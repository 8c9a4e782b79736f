"""A file of predicted SQL, one query a line."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from compress.data.formats.rows import plain_spaces, plain_sql
from compress.data.sql_text import without_database_name
from compress.db.dialect import KEYWORDS
from compress.errors import CompressError
from compress.records.base import read_text

_QUOTED_CELL = re.compile(r'"|[^\t]*\t"select', re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w. -]*( \(\d+\))?")
"""A plausible database name, such as "my shop (1)"."""
_UNFINISHED = re.compile(r"(\b(from|join|as|by|and|or|on)|[,=<>])\s*$", re.IGNORECASE)
"""SQL that ends like this needs the word after it, which is then no database name."""


def read_predictions(path: Path, expected: int, db_ids: Sequence[str] = ()) -> list[str]:
    """Reads `expected` queries, one a line. An empty line is a missing prediction.

    A database's name beside a query is dropped. Given each question's `db_id`, even an odd name is
    recognised.
    """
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
    # NUL, which is in no database's name, stands for a db_id that is not known.
    return [
        _query_of_line(line, db_id) for line, db_id in zip_longest(lines, db_ids, fillvalue="\0")
    ]


def _query_of_line(line: str, db_id: str) -> str:
    """Strips the database's name, which may come before the query or, after a tab, behind it."""
    name = re.escape(db_id)
    line = re.sub(rf"(?i)^\W*?{name}\s*[|\t]", "", _unquoted(line))
    line = plain_sql(without_database_name(line))
    suffix = re.search(rf"(?i)[\t;] *{name} *(\t.*)?$", line)
    if suffix and not _UNFINISHED.search(line[: suffix.start()]):
        return line[: suffix.start()].strip()
    # Any other name is dropped too, if it follows a tab and cannot be part of the query.
    query, tab, last = line.rstrip().rpartition("\t")
    is_name = _NAME.fullmatch(last.strip()) and KEYWORDS.isdisjoint(last.lower().split())
    if tab and is_name and not _UNFINISHED.search(query):
        return query.strip()
    return line.strip()


def _unquoted(line: str) -> str:
    """Undoes the quoting of spreadsheets and pandas: quotes around a cell, and doubled inside."""
    if _QUOTED_CELL.match(line):
        with suppress(csv.Error):
            return "\t".join(next(csv.reader([line], delimiter="\t", strict=True)))
    return line
