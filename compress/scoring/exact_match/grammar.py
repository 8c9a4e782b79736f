"""Spider's subset of SQL: whether the official scorer would accept a query, and what it would read.

Each token becomes one letter, so that the grammar is a regular expression over those letters.
"""

import re
from typing import NamedTuple

# This table and the patterns below mirror the official scorer, faults included, rather than SQLite.
# So they do not use the keywords and strings of `compress.db.dialect`: here, for one, either kind
# of quote closes a string.
_LETTERS = {
    word: letter
    for letter, words in {
        "S": "select",
        "D": "distinct",
        "F": "from",
        "J": "join",
        "N": "on",
        "A": "as",
        "W": "where",
        "G": "group",
        "H": "having",
        "O": "order",
        "B": "by",
        "L": "limit",
        "U": "union intersect except",
        "a": "and",
        "o": "or",
        "x": "not",
        "b": "between",
        "c": "= != < > <= >= in like is",
        "g": "count sum avg min max",
        "d": "asc desc",
        "m": "+ - /",
        "s": "*",
        "<": "(",
        ">": ")",
        ",": ",",
        ";": ";",
    }.items()
    for word in words.split()
}
"""Besides these: n is a name, v a value, Q a bracketed query and ? anything else."""
SPIDER_KEYWORDS = frozenset(word for word in _LETTERS if word.isalpha())
"""The keywords and aggregates that the official scorer knows."""

# The official scorer splits SQL as if it were English, so `a=1` and `1,2` are each one word.
_TOKEN = re.compile(
    r"""[<>!]\s*=(?![^\s()*])|(?:['"][^'"]*['"]|,(?=\d)|[^\s'"()<>!*;,])+|\S""",
)
_VALUE = re.compile(r"""['"][^'"]*['"]|[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?""", re.IGNORECASE)
_NAME = re.compile(r"\w+(\.\w+)?")

_COLUMN = "(?:g<D?[ns]>|D?[ns]|<D?[ns]>)"
_TERM = f"(?><{_COLUMN}(?:[ms]{_COLUMN})?>|{_COLUMN}(?:[ms]{_COLUMN})?)"
_OPERAND = "(?:[vnQ]|<[vQ]>)"
_CONDITION = f"{_TERM}x?(?:c{_OPERAND}|b{_OPERAND}a{_OPERAND})"
_CLAUSE_END = "(?=[SFWGOLU>;]|$)"
_CONDITIONS = f"{_CONDITION}(?:[ao]{_CONDITION})*(?:{_CLAUSE_END}|(?=[JNA]))"
# Once a clause's keyword is there, the clause must parse: hence the (?!...) alternatives.
_SELECT = (
    f"SD?g?+{_TERM}(?:,g?+{_TERM})*"
    f"F(?:Q|n(?:An)?)(?:Jn(?:An)?|N{_CONDITIONS})*{_CLAUSE_END}"
    f"(?:W{_CONDITIONS}|(?!W))"
    f"(?:GB{_COLUMN}(?:,{_COLUMN})*+(?!,)|(?!G))"
    f"(?:H{_CONDITIONS}|(?!H))"
    f"(?:OB(?>{_TERM}d?(?:,{_TERM}d?)*)(?!,|(?<!d)[ms])|(?!O))"
    "(?:L.?)?+;*+"
)
_QUERY = f"(?:Q|{_SELECT})(?:U(?:Q|{_SELECT}))*+(?!U)"
_WHOLE = re.compile(_QUERY)
_BRACKETED = re.compile(f"<(?=S){_QUERY}>")
_SKIPPED = re.compile("(?<=cn)[^,>aSFWGOLUJNA]+")
"""After a column on the right of a comparison, all up to the next AND or clause goes unread."""


class _Token(NamedTuple):
    letter: str
    text: str


def official_reading(sql: str) -> str | None:
    """The part of the query that the official scorer reads, or None if its grammar refuses it.

    It stops quietly at whatever follows a complete query. Names are not checked here.
    """
    if (sql.count("'") + sql.count('"')) % 2:
        return None
    tokens = [_classify(text) for text in _TOKEN.findall(sql)]
    while skipped := _SKIPPED.search(_letters(tokens)):
        del tokens[skipped.start() : skipped.end()]
    # Subqueries collapse to one token from the inside out, as a regular expression cannot nest.
    while inner := _BRACKETED.search(_letters(tokens)):
        span = slice(*inner.span())
        tokens[span] = [_Token("Q", _to_sql(tokens[span]))]
    whole = _WHOLE.match(_letters(tokens))
    return _to_sql(tokens[: whole.end()]) if whole else None


def _classify(text: str) -> _Token:
    """Gives a token its letter, and spells it so that sqlglot reads it in the same way."""
    word = "".join(text.lower().split())
    if word in _LETTERS:
        return _Token(_LETTERS[word], word)
    if _VALUE.fullmatch(text):
        return _Token("v", text.replace('"', "'"))
    if _NAME.fullmatch(text):
        # Quoted, since to this grammar a word that SQL reserves is a name like any other.
        return _Token("n", ".".join(f"`{part}`" for part in word.split(".")))
    return _Token("?", text)


def _letters(tokens: list[_Token]) -> str:
    return "".join(token.letter for token in tokens)


def _to_sql(tokens: list[_Token]) -> str:
    words, previous = [], ""
    for letter, text in tokens:
        # Any word will do after LIMIT, or none, and is never compared.
        if letter != ";" and previous != "L":
            words.append("limit 1" if letter == "L" else text)
        previous = letter
    return " ".join(words)
