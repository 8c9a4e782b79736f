"""How well a question's words and its answer's names and constructs account for one another."""

import math
from collections.abc import Sequence

import numpy as np
from sqlglot.tokens import TokenType as T

from compress.data.prompt import Prompt
from compress.db.schema import Place, Schema
from compress.db.words import STOP_WORDS, words
from compress.decoding.confidence.features import Features
from compress.decoding.literals.conditions import columns_named, tables_by_alias
from compress.decoding.literals.mentions import Mentions
from compress.decoding.sql_tokens import Token
from compress.linking.features import QuestionFeatures, question_words

_CONSTRUCTS = {
    "average mean": "avg",
    "total sum combined altogether": "sum",
    "many number count": "count",
    "most least highest lowest largest smallest maximum minimum max min best worst top greatest "
    "fewest biggest longest shortest oldest youngest latest earliest newest cheapest": (
        "max min limit >= <="
    ),
    "each per every": "group",
    "not no never without except neither nor": "not != <> except",
    "ordered sorted sort ascending descending alphabetical alphabetically": "order",
    "than over under above below after before between exceed exceeds": "> < >= <= between",
}
"""Words of a question, and the SQL that they call for."""
_ASKING = (
    "show list find give return tell me us get display please s t i we our do does did there their "
    "they them its those these whose whom where when much more less some any both either also only "
    "different distinct unique along together well had been being can could would should will if "
    "then but so into out up about one ones other such same"
)
_FUNCTION_WORDS = STOP_WORDS | {*_ASKING.split(), *" ".join(_CONSTRUCTS).split()}


def coverage(
    tokens: Sequence[Token], prompt: Prompt, mentions: Mentions, evidence: QuestionFeatures
) -> Features:
    """`prompt` has the whole schema. A match runs from 0 to 1, by spelling or by meaning."""
    used, places = _places_used(tokens, prompt.schema), prompt.schema.places
    in_query = np.array([place in used for place in places])
    is_column = np.array([column >= 0 for _, column in places])
    # A join's keys, and a column that holds a named value, need no word of their own.
    needs_word = np.array(
        [used.get(place, False) and place not in prompt.values for place in places]
    )
    match = np.maximum(evidence.pairs[..., 0] ** 2, evidence.pairs[..., 2].clip(0, 1))

    asked = [word.lower() for word in question_words(prompt.question)]
    is_content = np.array([word not in _FUNCTION_WORDS and not word.isdigit() for word in asked])
    in_cells = {word for mention in mentions.named for word in words(mention.text)}
    in_strings = {word for t in tokens if t.kind == T.STRING for word in words(t.text)}
    plain = ["".join(words(word)) for word in asked]
    by_schema = np.maximum(match.max(1), [word in in_cells for word in plain])[is_content]
    by_query = match.max(1, initial=0, where=in_query)
    by_query = np.maximum(by_query, [word in in_strings for word in plain])[is_content]
    support = match[is_content].max(0, initial=0)
    return {
        "best match in schema": by_schema.max(initial=0),
        "mean match in schema": by_schema.sum() / max(len(by_schema), 1),
        "foreign words": math.log1p((by_schema < 0.5).sum()),
        "worst match in query": by_query.min(initial=1),
        "better match elsewhere": min((by_schema - by_query).clip(0).sum(), 2),
        "least named column": support[needs_word & is_column].min(initial=1),
        "least named table": support[in_query & ~is_column].min(initial=1),
        "most named table": support[in_query & ~is_column].max(initial=0),
        "missing construct": _lacks_construct(asked, tokens),
    }


def _lacks_construct(asked: Sequence[str], tokens: Sequence[Token]) -> bool:
    code = {token.text.lower().split(" ")[0] for token in tokens if token.kind != T.STRING}
    return any(
        not set(cues.split()).isdisjoint(asked) and code.isdisjoint(sql.split())
        for cues, sql in _CONSTRUCTS.items()
    )


def _places_used(tokens: Sequence[Token], schema: Schema) -> dict[Place, bool]:
    """The query's tables and columns, each with whether it stands anywhere but in a join."""
    tables = tables_by_alias(tokens, schema)
    used = {(table, -1): True for table in tables.get("", ())}
    joining = False
    for position, token in enumerate(tokens):
        if token.kind in (T.ON, T.JOIN, T.WHERE, T.GROUP_BY, T.ORDER_BY, T.SELECT):
            joining = token.kind == T.ON
        elif token.kind != T.STRING:
            for place in columns_named(tokens[max(position - 2, 0) : position + 1], tables, schema):
                used[place] = used.get(place, False) or not joining
    return used
