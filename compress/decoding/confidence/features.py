"""What tells a right answer from a wrong one, as the numbers that the confidence model weighs."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from sqlglot.tokens import TokenType as T

from compress.data.tokens import Vocabulary
from compress.db.results import ColumnProfile
from compress.db.schema import Place, Schema
from compress.decoding.literals.conditions import columns_named, tables_by_alias
from compress.decoding.literals.mentions import Mentions
from compress.decoding.postprocess import Postprocessed
from compress.decoding.sql_tokens import Token

Features = dict[str, float]

_NO_DOUBT = 1e-4
"""In nats. Less is rounding."""


def model_doubt(
    logits: np.ndarray, rivals: Sequence[int], answer: Sequence[int], vocabulary: Vocabulary
) -> Features:
    """From each position's logits over the sorted `rivals`, which hold the answer's own tokens.

    Strings are left out: they are copied, and the choice of quote means nothing.
    """
    quote, counted = "", []
    for token in answer:
        after = vocabulary.open_quote(quote, token)
        counted.append(not quote and not after and vocabulary.piece(token) != "▁")
        quote = after
    chosen = logits[np.arange(len(answer)), np.searchsorted(rivals, answer)]
    margins = (logits - chosen[:, None])[counted].clip(max=30)
    surprises = np.sort(np.log(np.exp(margins).sum(1)))[::-1] + _NO_DOUBT
    return {
        "surprise": math.log(surprises.sum()),
        "worst token": math.log(surprises[0]),
        "second worst token": math.log(surprises[:2][-1]),
        "fourth worst token": math.log(surprises[:4][-1]),
        "length": math.log(len(surprises)),
    }


def literal_doubt(processed: Postprocessed, mentions: Mentions) -> Features:
    literals = processed.literals
    return {
        "missing cell": bool(mentions.cells_missing_from(processed.sql)),
        "missing number": bool(mentions.numbers_missing_from(processed.sql)),
        "absent string": bool(literals and literals.absent),
        "misplaced string": bool(literals and literals.misplaced),
        "unsure date": bool(literals and literals.unsure_dates),
    }


def structure(
    tokens: Sequence[Token], schema: Schema, profiles: Mapping[Place, ColumnProfile]
) -> Features:
    kinds, tables = [token.kind for token in tokens], tables_by_alias(tokens, schema)

    def columns_ending_at(position: int) -> tuple[Place, ...]:
        return columns_named(tokens[max(position - 2, 0) : position + 1], tables, schema)

    def holds_words(position: int) -> bool:
        samples = [v for c in columns_ending_at(position) for v in profiles[c].samples[:3]]
        return bool(samples) and all(isinstance(v, str) and v[0].isalpha() for v in samples)

    odd_join, mistyped = kinds.count(T.ON) < kinds.count(T.JOIN), False
    for position, token in enumerate(tokens):
        following = kinds[position + 1 : position + 8]
        if token.kind == T.ON and following[3:4] == [T.EQ]:
            left, right = columns_ending_at(position + 3), columns_ending_at(position + 7)
            odd_join |= not any(_is_key(schema, one, other) for one in left for other in right)
        elif token.text in ("sum", "avg") and T.R_PAREN in following:
            mistyped |= holds_words(position + following.index(T.R_PAREN))
        elif token.kind == T.NUMBER and position > 2 and kinds[position - 1] != T.LIMIT:
            mistyped |= holds_words(position - 2)
    selected = tokens[1 : kinds.index(T.FROM)] if T.FROM in kinds else []
    results = "".join(token.text for token in selected).split(",")
    return {
        "odd join": odd_join,
        "mistyped column": mistyped,
        "repeated column": len(set(results)) < len(results),
        "nested": kinds.count(T.SELECT) > 1,
        "grouped": T.GROUP_BY in kinds,
        "conditions": min(kinds.count(T.WHERE) + kinds.count(T.AND) + kinds.count(T.OR), 4),
    }


def _is_key(schema: Schema, one: Place, other: Place) -> bool:
    """Whether the two are a foreign key or, since many databases declare none, share a name."""
    if one[0] != other[0] and schema.name(*one).lower() == schema.name(*other).lower() != "id":
        return True
    names = {schema.full_name(one).lower(), schema.full_name(other).lower()}
    return any({".".join(end).lower() for end in key} == names for key in schema.foreign_keys)
