"""From what the model wrote to SQL for the user's database.

A model writes names bare, and values in the letters that it has. Neither knows SQL's quoting.
"""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from compress.data.cells import words
from compress.data.database import as_name, quote_text
from compress.data.schema import Schema
from compress.data.serialise import Prompt
from compress.data.tokens import Vocabulary

DATABASE_FIRST = re.compile(r"^[^|'\"(]{0,80}? \| (?=\(?\s*(select|with)\b)", re.IGNORECASE)
_STRING = re.compile(r"""(?<!\w)(?P<open>['"“‘])(?P<text>.*?)(?:(?P=open)|[”’])(?=[\s),;]|$)""")
_BEFORE_NAME = r"(?:\b(?:select|distinct|from|join|where|on|and|or|not|by|having) |[(.,=<>] ?)"
_ALIKE = 0.75
_MOST_WORDS = 6


def finish(ids: list[int], prompt: Prompt, vocabulary: Vocabulary) -> str:
    sql = DATABASE_FIRST.sub("", vocabulary.decode(ids))
    cells = [cell for shown in prompt.values.values() for cell in shown]
    awkward = awkward_names(prompt.schema, vocabulary)
    if not awkward and not re.search("['\"“‘]", sql):
        return sql
    parts, start = [], 0
    for string in _STRING.finditer(sql):
        parts.append(_quote_names(sql[start : string.start()], awkward))
        parts.append(_respell(string, cells, prompt.question, vocabulary))
        start = string.end()
    return "".join([*parts, _quote_names(sql[start:], awkward)])


@lru_cache(64)
def awkward_names(schema: Schema, vocabulary: Vocabulary) -> dict[str, str]:
    """By how the model writes them, the longest first. They need quotes, or have letters that it
    may lack."""
    names = {schema.name(*place) for place in schema.places}
    awkward = [name for name in names if as_name(name) != name or not name.isascii()]
    return {
        own: name
        for name in sorted(awkward, key=lambda name: (-len(name), name))
        if (own := _as_written(name.lower(), vocabulary))
    }


def _quote_names(code: str, spelled: dict[str, str]) -> str:
    if not spelled:
        return code
    choices = "|".join(map(re.escape, spelled))
    # A keyword is a name only where a name may stand.
    pattern = rf"({_BEFORE_NAME})({choices})(?![\w(]| by\b)"
    return re.sub(pattern, lambda match: match[1] + as_name(spelled[match[2]]), code)


def _respell(string: re.Match[str], cells: list[str], question: str, vocabulary: Vocabulary) -> str:
    """A value as the database has it, or else as the question does, if the model could not copy
    it."""
    before, text, after = re.fullmatch("(%?)(.*?)(%?)", string["text"]).groups()  # type: ignore[union-attr]
    asked = set(words(question))
    lost = [
        c
        for c in cells
        if not c.isascii()
        or re.search("['\"]", c)
        or not {w.removesuffix("s") for w in words(c)} <= {w.removesuffix("s") for w in asked}
    ]
    if not question.isascii():
        parts = [word.strip("?!.,;:'\"“”‘’") for word in question.split()]
        spans = (
            " ".join(parts[n : n + size])
            for size in range(1, _MOST_WORDS)
            for n in range(len(parts))
        )
        lost += [own for own in spans if _as_written(own, vocabulary) != own and own not in cells]

    def likeness(value: str) -> float:
        """Against the value with its accents left off, and with its unknown letters left out."""
        forms = (words(value), words(_as_written(value, vocabulary)))
        own = " ".join(words(text))
        return max(SequenceMatcher(None, own, " ".join(form)).ratio() for form in forms) + 0.1 * (
            value in cells
        )

    best = max(lost, key=likeness, default=None)
    if text not in cells and best is not None and likeness(best) >= _ALIKE:
        return quote_text(before + best + after)
    whole = string[0][0] == string[0][-1] and string[0][0] not in text.replace(2 * string[0][0], "")
    return string[0] if whole else quote_text(string["text"])


def _as_written(text: str, vocabulary: Vocabulary) -> str:
    return vocabulary.decode(vocabulary.encode(text))
