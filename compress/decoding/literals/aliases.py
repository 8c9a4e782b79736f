"""The annotations' other names for tables and columns, replaced in a question by the real ones.

The model links a question to a schema by their shared words. Renaming the schema would do as well,
but only for one name of each column, and at the cost of the schema's cache.
"""

import re
from collections import Counter
from collections.abc import Mapping

from compress.data.values import ValueIndex
from compress.db.annotations import Annotation
from compress.db.dialect import Edit, apply_edits
from compress.db.schema import Place, Schema
from compress.db.words import words
from compress.decoding.literals.mentions import QUOTED
from compress.errors import CompressError

_WORD = re.compile(r"\w+")


class Aliases:
    def __init__(self, schema: Schema, annotations: Mapping[Place, Annotation]) -> None:
        self._names: dict[tuple[str, ...], str] = {}
        """What the model is to read, by an alias's words."""
        counts = Counter(schema.name(*place).lower() for place in schema.places)
        for place, annotation in annotations.items():
            name = schema.name(*place).lower()
            if place[1] >= 0 and counts[name] > 1:
                name = f"{schema.name(place[0], -1).lower()} {name}"
            for alias in annotation.aliases:
                if self._names.setdefault(_stems(alias), name) != name:
                    raise CompressError(f"The annotations give the alias {alias!r} to two names.")
        self._names.pop((), None)

    def replaced_in(self, question: str, index: ValueIndex) -> str:
        """The longest alias wins. One in quotes, or inside a longer cell, is a value and stays."""
        if not self._names:
            return question
        values = [quoted.span() for quoted in QUOTED.finditer(question)]
        values += [(match.start, match.end) for match in index.find(question)]
        found, longest = list(_WORD.finditer(question)), max(map(len, self._names))
        edits: list[Edit] = []
        for position, first in enumerate(found):
            for last in reversed(found[position : position + longest]):
                start, end = first.start(), last.end()
                name = self._names.get(_stems(question[start:end]))
                in_value = any(a <= start and end <= b and b - a > end - start for a, b in values)
                if name and not in_value:
                    edits.append((start, end, name))
        return apply_edits(question, edits)


def _stems(text: str) -> tuple[str, ...]:
    """The same for a word and its plural in `s` or `ies`."""
    return tuple(re.sub(r"(?<=\w\w)ies$", "y", word).removesuffix("s") for word in words(text))
