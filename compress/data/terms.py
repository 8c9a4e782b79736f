"""The decoder's target for a gold query, with what each of its tokens spells."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compress.data.output_text import skeleton, written_query
from compress.data.tokens import Vocabulary
from compress.db.dialect import KEYWORDS, STRING, functions
from compress.db.schema import Schema

Kind = Literal["column", "table", "alias", "syntax", "string", "number", "lead"]

_GENERIC = re.compile(r"t\d|1|[ -/:-@]+|[\[\]`|_]")
"""Spider's aliases, the 1 of LIMIT 1, and signs."""
_LEXEME = re.compile(
    rf"(?P<string>{STRING.pattern})"
    r"|(?P<number>\d+(?:\.\d+)?\b)"
    r"|(?P<word>\w+)\.?"  # A qualifier takes its dot with it.
    r"|[<>!]=|\S"
)


class _Lexeme(NamedTuple):
    """A term, placed by its first character rather than by its tokens."""

    start: int
    kind: Kind
    text: str


@dataclass(frozen=True)
class Term:
    """One name, keyword, sign or value of a query. The kind "lead" is what comes before it."""

    kind: Kind
    text: str
    span: range
    """Its tokens' positions in the target."""

    @property
    def is_generic(self) -> bool:
        """Whether it belongs to SQL, and so gives away nothing of the data that it came from."""
        return self.text in KEYWORDS | functions() or bool(_GENERIC.fullmatch(self.text))


@dataclass(frozen=True)
class Target:
    """A gold query's tokens, and the terms that they spell."""

    ids: list[int]
    """Up to and including `</s>`."""
    terms: list[Term]
    """They cover every token but `</s>`."""


def target(query: str, schema: Schema, vocabulary: Vocabulary) -> Target:
    """Tokenises a gold query as the model would write it, and groups the tokens into terms."""
    return answer_target(written_query(query, schema, vocabulary.template), schema, vocabulary)


def answer_target(sql: str, schema: Schema, vocabulary: Vocabulary) -> Target:
    """Like `target`, for a query that is in the model's style already."""
    ids = vocabulary.lead(schema.db_id)
    terms = [Term("lead", "", range(len(ids)))] if ids else []
    text = " " if vocabulary.names_database else ""
    lexemes = []
    if vocabulary.template.output.form == "resdsql":
        text += f"{skeleton(sql)} | "
        lexemes = [_Lexeme(word.start(), "lead", word[0]) for word in re.finditer(r"\S+", text)]
    lexemes += [each._replace(start=len(text) + each.start) for each in _lexemes(sql, schema)]
    parts = vocabulary.encode_in_parts(text + sql, [lexeme.start for lexeme in lexemes])
    for lexeme, tokens in zip(lexemes, parts, strict=True):
        if tokens:
            terms.append(Term(lexeme.kind, lexeme.text, range(len(ids), len(ids) + len(tokens))))
            ids += tokens
    return Target([*ids, vocabulary.end], terms)


def _lexemes(text: str, schema: Schema) -> list[_Lexeme]:
    """Splits SQL in the model's style into lexemes, and tells their kinds from their neighbours."""
    tables = {table.name.lower() for table in schema.tables}
    columns = {column.lower() for table in schema.tables for column in table.columns}
    lexemes: list[_Lexeme] = []
    for match in _LEXEME.finditer(text):
        if match["string"]:
            lexemes += _string_lexemes(match["string"], match.start())
            continue
        word = (match["word"] or "").lower()
        previous = lexemes[-1].text if lexemes else ""
        kind: Kind = "number" if match["number"] else "syntax"
        if word and (match[0].endswith(".") or previous in ("from", "join")):
            kind = "table" if word in tables else "alias"
        elif word and previous == "as":
            kind = "alias"
        elif word in columns and not text[match.end() :].lstrip().startswith("("):
            kind = "column"
        lexemes.append(_Lexeme(match.start(), kind, word or match[0]))
    return lexemes


def _string_lexemes(literal: str, start: int) -> list[_Lexeme]:
    """Splits a string literal into its opening quote, its value and its closing quote.

    A LIKE wildcard at either end goes with the quote, since it is no part of the value.
    """
    quote, inside = literal[0], literal[1:-1]
    value = inside.removeprefix("%").removesuffix("%")
    value_start = start + (2 if inside.startswith("%") else 1)
    return [
        _Lexeme(start, "syntax", quote),
        _Lexeme(value_start, "string", value),
        _Lexeme(value_start + len(value), "syntax", quote),
    ]
