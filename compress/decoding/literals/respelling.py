"""The question as the model can best copy from it. It drops whatever it cannot read."""

import re
from collections.abc import Iterator, Set

from compress.data.tokens import Vocabulary
from compress.db.dialect import Edit, apply_edits
from compress.db.words import words
from compress.decoding.literals.mentions import NUMBER, Mentions

_SIGNS = {
    "<=": "at most",
    "≤": "at most",
    ">=": "at least",
    "≥": "at least",
    "<>": "not equal to",
    "!=": "not equal to",
    "≠": "not equal to",
    "<": "less than",
    ">": "greater than",
}
_SIGN = re.compile(rf" ?({'|'.join(_SIGNS)}) ?(?=[-$€£]?\.?\d)")


def respell(mentions: Mentions, schema_words: Set[str], vocabulary: Vocabulary) -> str:
    """Puts signs in words, numbers without separators, dates in ISO form, and stand-ins for the
    characters that the model lacks."""

    def readable(chunk: re.Match[str]) -> str:
        # A word of a table's or a column's name stays as the schema shows it.
        foreign_words = [word for word in words(chunk[0]) if not word.isascii()]
        return (
            vocabulary.spellable(chunk[0]) if schema_words.isdisjoint(foreign_words) else chunk[0]
        )

    edits = [*_signs_and_numbers(mentions), *_dates(mentions), *_straight_quotes(mentions)]
    return re.sub(r"\S+", readable, apply_edits(mentions.question, edits))


def _signs_and_numbers(mentions: Mentions) -> list[Edit]:
    """Outside the question's values, which must stay as they are."""
    edits = [(*sign.span(), f" {_SIGNS[sign[1]]} ") for sign in _SIGN.finditer(mentions.question)]
    for number in NUMBER.finditer(mentions.question):
        if "," in number[0]:
            edits.append((*number.span(), number[0].replace(",", "")))
    values = (*mentions.named, *mentions.quoted)
    return [edit for edit in edits if not any(v.start <= edit[0] < v.end for v in values)]


def _dates(mentions: Mentions) -> Iterator[Edit]:
    for period in mentions.periods:
        is_cell = any(mention.start == period.start for mention in mentions.named)
        if not period.is_year and not is_cell:
            yield period.start, period.end, period.spelling


def _straight_quotes(mentions: Mentions) -> Iterator[Edit]:
    for quoted in mentions.quoted:
        if mentions.question[quoted.end] in "”’":
            yield quoted.start - 1, quoted.start, '"'
            yield quoted.end, quoted.end + 1, '"'
