"""A query's rows, written so that a cell stays text in a terminal and in a spreadsheet."""

import csv
import math
import re
from typing import Any, TextIO

from compress.db.results import Rows

# Control characters but tab and newline, line separators, and overrides of the text's direction.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+@-]|\t")


def visible(text: str) -> str:
    """Replaces each control character with an escape, such as `\\r` or `\\x1b`."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write_csv(result: Rows, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    for row in (result.columns, *result.rows):
        writer.writerow([_csv_cell(cell) for cell in row])


def as_json(result: Rows) -> dict[str, Any]:
    rows = [[_json_cell(cell) for cell in row] for row in result.rows]
    return {"columns": result.columns, "rows": rows, "truncated": result.truncated}


def _csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return _json_cell(cell)
    # A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
    return visible(f"'{cell}" if _FORMULA.match(cell) else cell)


def _json_cell(cell: object) -> object:
    """Writes as text what JSON cannot hold: a blob, as a SQL literal, and an infinity or NaN."""
    if isinstance(cell, bytes):
        return f"x'{cell.hex()}'"
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell
