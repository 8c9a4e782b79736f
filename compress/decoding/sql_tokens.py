"""A model's output as sqlglot's tokens, with its names and strings told apart.

A model writes every name bare, even `unit price` or `order`, and strings in either kind of quote.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from sqlglot.tokens import TokenType as T

from compress.data.tokens import Vocabulary
from compress.db.dialect import as_name, sql_tokens
from compress.db.schema import Schema

COMPARISONS = frozenset((T.EQ, T.NEQ, T.GT, T.GTE, T.LT, T.LTE))
ARITHMETIC = frozenset((T.PLUS, T.DASH, T.STAR, T.SLASH, T.MOD, T.DPIPE))
_BEFORE_VALUE = COMPARISONS | {T.LIKE, T.GLOB, T.BETWEEN, T.THEN, T.ELSE, T.ESCAPE, T.DPIPE}
_BEFORE_NAME = (
    COMPARISONS
    | ARITHMETIC
    | {T.SELECT, T.DISTINCT, T.FROM, T.JOIN, T.WHERE, T.ON, T.AND, T.OR, T.NOT, T.HAVING}
    | {T.GROUP_BY, T.ORDER_BY, T.L_PAREN, T.DOT, T.COMMA, T.WHEN}
)
_AFTER_NAME = (
    COMPARISONS
    | ARITHMETIC
    | {T.FROM, T.ALIAS, T.JOIN, T.LEFT, T.INNER, T.ON, T.WHERE, T.AND, T.OR, T.NOT, T.HAVING}
    | {T.GROUP_BY, T.ORDER_BY, T.ASC, T.DESC, T.LIMIT, T.UNION, T.INTERSECT, T.EXCEPT}
    | {T.LIKE, T.IN, T.IS, T.BETWEEN, T.R_PAREN, T.DOT, T.COMMA, T.SEMICOLON}
)
_NOT_IN_BARE_NAMES = re.compile(r"""['"`\[\]]|--|/\*""")


@dataclass(frozen=True)
class Token:
    kind: T
    text: str
    """Without its quotes."""
    start: int
    end: int
    spelling: str | None = None
    """How SQL must have it, where the model wrote something else."""


def tokenize(sql: str, schema: Schema, vocabulary: Vocabulary) -> list[Token]:
    """Up to any quote that is left open."""
    awkward, masked = awkward_names(schema, vocabulary), sql
    for written in awkward:
        if _NOT_IN_BARE_NAMES.search(written):  # As in `men's score`, which opens no string.
            masked = masked.replace(written, "_" * len(written))
    raw = [Token(t.token_type, t.text, t.start, t.end + 1) for t in sql_tokens(masked)]
    tokens, position = list[Token](), 0
    while position < len(raw):
        token, count = raw[position], 1
        if sql[token.start] == '"':
            token = _double_quoted(token, tokens, raw[position + 1 :], schema)
        elif awkward and sql[token.start] not in "'`[":
            token, count = _awkward_name(sql, tokens, raw[position:], awkward) or (token, 1)
        tokens.append(token)
        position += count
    return tokens


@lru_cache(64)
def awkward_names(schema: Schema, vocabulary: Vocabulary) -> dict[str, str]:
    """By how the model writes them, the longest first. They need quotes, or have letters that it
    may lack."""
    names = {schema.name(*place) for place in schema.places}
    awkward = [name for name in names if as_name(name) != name or not name.isascii()]
    by_spelling = {}
    for name in sorted(awkward, key=lambda name: (-len(name), name)):
        if written := vocabulary.decode(vocabulary.encode(name.lower())):
            by_spelling[written] = name
    return by_spelling


@lru_cache(64)
def lower_case_names(schema: Schema) -> frozenset[str]:
    return frozenset(schema.name(*place).lower() for place in schema.places)


def expects_value(before: Sequence[Token]) -> bool:
    """Whether the next token is the right side of a comparison, or an item of an `IN` list."""
    kinds = [token.kind for token in before]
    if kinds and kinds[-1] in _BEFORE_VALUE:
        return True
    if kinds[-1:] == [T.AND]:
        opening = [kind for kind in kinds[:-1] if kind in (T.BETWEEN, T.AND)]
        return opening[-1:] == [T.BETWEEN]
    while kinds[-1:] == [T.COMMA] and kinds[-2:-1] in ([T.STRING], [T.NUMBER]):
        del kinds[-2:]
    return kinds[-2:] == [T.IN, T.L_PAREN]


def _double_quoted(
    token: Token, before: Sequence[Token], after: Sequence[Token], schema: Schema
) -> Token:
    """A string where a value belongs, and otherwise a name, which must then exist."""
    is_format = [t.text.lower() for t in before[-2:]] == ["strftime", "("]
    qualifies = bool(after) and after[0].kind == T.DOT
    in_join = [t.kind for t in before if t.kind in (T.ON, T.WHERE, T.HAVING)][-1:] == [T.ON]
    is_key = in_join and token.text.lower() in lower_case_names(schema)
    if (expects_value(before) or is_format) and not qualifies and not is_key:
        return replace(token, kind=T.STRING)
    return token


def _awkward_name(
    sql: str, before: Sequence[Token], rest: Sequence[Token], awkward: dict[str, str]
) -> tuple[Token, int] | None:
    """The name that `rest` begins with, as one token, and how many tokens it took.

    A keyword or a number is a name only between the tokens that can stand around one.
    """
    if not before or before[-1].kind not in _BEFORE_NAME:
        return None
    start = rest[0].start
    for written, name in awkward.items():
        end = start + len(written)
        if sql[start:end].lower() != written:
            continue
        count = sum(token.end <= end for token in rest)
        if not count or rest[count - 1].end != end:
            continue
        following = rest[count].kind if count < len(rest) else T.SEMICOLON
        if following not in _AFTER_NAME and before[-1].kind not in (T.FROM, T.JOIN):
            continue
        if count > 1 or not _keeps_its_meaning(rest[0], before, following):
            return Token(T.IDENTIFIER, name, start, end, as_name(name)), count
    return None


def _keeps_its_meaning(token: Token, before: Sequence[Token], following: T) -> bool:
    """Whether a number or a keyword is itself here, though a column has the same name."""
    if token.kind == T.NUMBER:
        return expects_value(before) or before[-1].kind in (T.STAR, T.SLASH)
    if token.kind in (T.SELECT, T.DISTINCT, T.ALL):
        return following in (T.STAR, T.DASH, T.NOT)
    if token.kind == T.NULL:
        return T.IS in [previous.kind for previous in before[-2:]]
    return token.kind == T.NOT and following in (T.IN, T.LIKE, T.BETWEEN)
