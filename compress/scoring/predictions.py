"""A file of predicted SQL, one query a line."""

import re
from pathlib import Path

from compress.errors import CompressError
from compress.records.base import read_text

_DB_ID = re.compile(r"\t *[\w.-]+\s*$")


def read_predictions(path: Path, expected: int) -> list[str]:
    """An empty line stays in its place, as an empty query."""
    # Not splitlines(), which also breaks at characters that a string literal may hold.
    lines = read_text(path).split("\n")
    if not lines[-1]:
        lines.pop()
    while len(lines) > expected and not lines[-1].strip():
        lines.pop()
    if len(lines) != expected:
        raise CompressError(
            f"{path} has {len(lines)} lines, and the data has {expected} questions. "
            "Give one query a line, in the data's order, and an empty line where there is none."
        )
    return [_DB_ID.sub("", line).strip() for line in lines]
