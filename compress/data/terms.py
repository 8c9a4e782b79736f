"""A gold query as the model would write it, with what each of its tokens spells."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from compress.data.tokens import Vocabulary, model_style
from compress.db.dialect import KEYWORDS, functions
from compress.db.schema import Schema

Kind = Literal["column", "table", "alias", "syntax", "string", "number", "lead"]

_GENERIC = re.compile(r"t\d|1|[ -/:-@]+|[\[\]`|]")
"""Spider's aliases, the 1 of LIMIT 1, and signs."""
_TERM = re.compile(
    r"""(?P<quote>['"])%?(?P<string>.*?)%?(?P=quote)
    |(?P<number>\d+(?:\.\d+)?\b)|(?P<word>\w+)\.?|[<>!]=|\S""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Term:
    kind: Kind
    text: str
    span: range

    @property
    def is_generic(self) -> bool:
        """It belongs to SQL, and gives away nothing of the data that it came from."""
        return self.text in KEYWORDS | functions() or bool(_GENERIC.fullmatch(self.text))


@dataclass(frozen=True)
class Target:
    ids: list[int]
    """Through `</s>`."""
    terms: list[Term]
    """They cover every token but `</s>`."""


def target(query: str, schema: Schema, vocabulary: Vocabulary) -> Target:
    text = model_style(query)
    ids, offsets = vocabulary.encode_with_offsets(text)
    lexemes = _lexemes(text, schema)
    starts = [start for start, _, _ in lexemes]
    # A token belongs where its first letter does, and a lone space to what follows it.
    owners = [bisect_right(starts, start + (text[start] == " ")) - 1 for start, _ in offsets]
    lead = vocabulary.lead(schema.db_id)
    terms, start = [Term("lead", "", range(len(lead)))] * bool(lead), len(lead)
    for owner, tokens in groupby(owners):
        end = start + len(list(tokens))
        terms.append(Term(*lexemes[owner][1:], range(start, end)))
        start = end
    return Target([*lead, *ids, vocabulary.end], terms)


def _lexemes(text: str, schema: Schema) -> list[tuple[int, Kind, str]]:
    tables = {table.name.lower() for table in schema.tables}
    columns = {column.lower() for table in schema.tables for column in table.columns}
    lexemes: list[tuple[int, Kind, str]] = []
    for match in _TERM.finditer(text):
        word, previous = match["word"], lexemes[-1][2] if lexemes else ""
        kind: Kind = "number" if match["number"] else "syntax"
        if word and (match[0].endswith(".") or previous in ("from", "join")):
            kind = "table" if word in tables else "alias"
        elif word and previous == "as":
            kind = "alias"
        elif word in columns and not text[match.end() :].lstrip().startswith("("):
            kind = "column"
        lexemes.append((match.start(), kind, word or match["quote"] or match[0]))
        if match["quote"]:
            lexemes.append((match.start("string"), "string", match["string"]))
            lexemes.append((match.end("string"), "syntax", match["quote"]))
    return lexemes
