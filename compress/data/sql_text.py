"""SQL as the model writes it."""

import re

from compress.db.dialect import STRING

_QUERY_START = re.compile(r"[\s(]*(select|with)\s(?!$)", re.IGNORECASE)
_CAPTURED_STRING = re.compile(f"({STRING.pattern})")
_STRING_OR_COMMENT = re.compile(rf"(?P<string>{STRING.pattern})|--.*|/\*(?s:.*?)\*/")
"""Strings are matched too, so that `--` inside one does not start a comment."""


def without_database_name(text: str) -> str:
    """Strips the `db_id |` that PICARD's checkpoints write before the SQL.

    A name can hold any sign, so it is recognised by the query that starts after the bar.
    """
    name, bar, sql = text.partition("|")
    is_lead = bar and _QUERY_START.match(sql) and not _QUERY_START.match(name)
    return sql.lstrip() if is_lead else text


def model_style(query: str) -> str:
    """Normalises SQL to the style that the model writes.

    That is lower case outside quotes, no comments, single spaces, and none before a comma.
    """
    uncommented = _STRING_OR_COMMENT.sub(lambda match: match["string"] or " ", query)
    # The parts alternate: outside a string, a string, outside a string, and so on.
    parts = _CAPTURED_STRING.split(uncommented.strip().rstrip(";"))
    for outside in range(0, len(parts), 2):
        # T5 has a token for "<" only after a space.
        parts[outside] = parts[outside].lower().replace("<", " <")
    return " ".join("".join(parts).split()).replace(" , ", ", ")
