"""From what the model wrote to SQL for the user's database, in one pass over its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot.tokens import TokenType

from compress.data.output_text import sql_in_output
from compress.data.tokens import Vocabulary
from compress.db.dialect import Edit, apply_edits, quote_text
from compress.db.schema import Schema
from compress.decoding.literals.conditions import conditions
from compress.decoding.literals.resolver import LiteralResolver, LiteralSources
from compress.decoding.sql_tokens import Token, tokenize


@dataclass(frozen=True)
class Postprocessed:
    sql: str
    tokens: Sequence[Token]
    literals: LiteralResolver | None


def postprocess(
    text: str, schema: Schema, vocabulary: Vocabulary, sources: LiteralSources | None = None
) -> Postprocessed:
    """Takes the SQL from the output, quotes the names that need it, and puts strings in single
    quotes. With `sources`, it also takes each literal from them. All else stays as written."""
    sql = sql_in_output(text, schema, vocabulary.template)
    tokens = tokenize(sql, schema, vocabulary)
    edits, resolver = list[Edit](), None
    if sources:
        found = list(conditions(sql, tokens, schema))
        resolver = LiteralResolver(sources, schema, vocabulary, found, tokens)
        edits += resolver.edits()
    for token in tokens:
        if token.kind == TokenType.STRING:
            edits.append((token.start, token.end, quote_text(token.text)))
        elif token.spelling:
            edits.append((token.start, token.end, token.spelling))
    return Postprocessed(apply_edits(sql, edits), tokens, resolver)


def unaided_sql(ids: Sequence[int], schema: Schema, vocabulary: Vocabulary) -> str:
    """With the model's own literals, as published figures score it."""
    return postprocess(vocabulary.decode(list(ids)), schema, vocabulary).sql
