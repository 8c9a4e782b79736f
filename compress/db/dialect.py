"""How SQLite spells things: names, strings, keywords and functions."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, lru_cache

from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import TokenError
from sqlglot.tokens import Token

Edit = tuple[int, int, str]
"""Replaces the characters from a start to an end."""

_DIALECT = SQLite()
STRING = re.compile(r"""'[^']*'|"[^"]*\"""")
"""In either kind of quote. For SQL that is unfinished or malformed, where tokens will not do."""
CLAUSES = ("select", "from", "join", "on", "where", "group", "having", "order", "limit")
"""The words that begin one."""
KEYWORDS = frozenset(
    "all and as asc between by case cast collate cross current current_date current_time "
    "current_timestamp desc distinct else end escape except exclude exists false filter first "
    "following from full glob group groups having in inner integer intersect is isnull join last "
    "left like limit match materialized natural no nocase not notnull null nulls offset on or "
    "order others outer over partition preceding range recursive regexp right row rowid rows "
    "select then ties true unbounded union using values when where window with".split()
)
"""Those that a query can hold."""


@cache
def functions() -> frozenset[str]:
    with closing(sqlite3.connect(":memory:")) as connection:
        return frozenset(name for name, *_ in connection.execute("PRAGMA function_list"))


def sql_tokens(sql: str) -> list[Token]:
    """Up to any quote that is left open. A token's `end` is its last character."""
    tokenizer = _DIALECT.tokenizer()
    with suppress(TokenError):
        tokenizer.tokenize(sql)
    return tokenizer.tokens


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """Of edits that overlap, the first is made."""
    parts, done = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[0]):
        if start >= done:
            parts += [text[done:start], replacement]
            done = end
    return "".join([*parts, text[done:]])


def backticked(name: str) -> str:
    # SQLite would read an unknown name in double quotes as a string.
    return "`" + name.replace("`", "``") + "`"


@lru_cache(8192)
def as_name(name: str) -> str:
    """Bare where SQLite reads it so, which it alone knows, and otherwise in double quotes."""
    quoted = '"' + name.replace('"', '""') + '"'
    if not re.fullmatch(r"[^\W\d]\w*", name):
        return quoted
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            found = connection.execute(f"SELECT {name} FROM (SELECT 'x' AS {quoted})").fetchone()
        except sqlite3.OperationalError:
            return quoted
    return name if found == ("x",) else quoted


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
