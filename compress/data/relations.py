"""RAT-SQL's relations (Wang et al. 2020) between a prompt's words, columns and tables.

Those of the column `*` are left out, since a linearised schema has no token for it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from compress.data.serialise import Prompt, nodes
from compress.data.tokens import Vocabulary
from compress.db.schema import ColumnName
from compress.db.words import STOP_WORDS, words

Match = Literal["exact", "partial", "none"]
_FARTHEST = 2


class Item(NamedTuple):
    kind: Literal["q", "c", "t"]
    span: Sequence[int]
    word: int = -1
    name: ColumnName = ("", "")


def text_match(name: str, question: str) -> Match:
    """Exact where the question spells the whole name, and partial where it has one of its words."""
    asked = _stems(question)
    return max(
        (_match(name, asked, place) for place in range(len(asked))),
        key=["none", "partial", "exact"].index,
        default="none",
    )


def pairs(prompt: Prompt, vocabulary: Vocabulary) -> dict[str, list[tuple[Item, Item]]]:
    """Every ordered pair of items, by its relation."""
    written = list(re.finditer(r"[^\W_]+", prompt.question))
    offsets = vocabulary.encode_with_offsets(prompt.question)[1]
    items = [
        Item(
            "q",
            [n for n, (a, b) in enumerate(offsets) if a < word.end() and b > word.start()],
            place,
        )
        for place, word in enumerate(written)
    ]
    items += [
        Item(
            "t" if n.column is None else "c",
            n.span,
            name=(n.table.lower(), (n.column or "").lower()),
        )
        for n in nodes(prompt, vocabulary)
    ]
    relations, found = _Relations(prompt, [word[0] for word in written]), defaultdict(list)
    for first, second in product([item for item in items if item.span], repeat=2):
        found[first.kind + second.kind + relations.of(first, second)].append((first, second))
    return found


class _Relations:
    def __init__(self, prompt: Prompt, written: list[str]) -> None:
        schema, self._written = prompt.schema, written
        self._asked = ["".join(_stems(word)) for word in written]
        self._keys = {(_lower(own), _lower(other)) for own, other in schema.foreign_keys}
        self._joins = {(own[0], other[0]) for own, other in self._keys}
        self._primary = set(map(_lower, schema.primary_keys))
        self._types = {_lower(name): kind for name, kind in schema.types}
        self._cells = {
            _lower((schema.name(t, -1), schema.name(t, c))): _stems(" ".join(cells))
            for (t, c), cells in prompt.values.items()
        }

    def of(self, first: Item, second: Item) -> str:
        kinds = first.kind + second.kind
        if kinds == "qq":
            return f"_dist({max(-_FARTHEST, min(second.word - first.word, _FARTHEST))})"
        if "q" in kinds:
            return self._linked(*sorted((first, second), key=lambda item: item.kind != "q"))
        if first == second:
            return "_dist(0)"
        same_table = first.name[0] == second.name[0]
        if kinds in ("ct", "tc"):
            column = first if first.kind == "c" else second
            own = "_primary_key" if column.name in self._primary else "_table_match"
            return own if same_table else "_default"
        known = self._keys if kinds == "cc" else self._joins
        ends = (first.name, second.name) if kinds == "cc" else (first.name[0], second.name[0])
        if ends in known or ends[::-1] in known:
            return "_foreign_key_forward" if ends in known else "_foreign_key_backward"
        return "_table_match" if same_table else "_default"

    def _linked(self, word: Item, node: Item) -> str:
        match = _match(node.name[1] or node.name[0], self._asked, word.word)
        if match != "none":
            return f"{node.kind}{match[0]}M".upper()
        if self._written[word.word].isdigit() and self._types.get(node.name) in ("number", "time"):
            return self._types[node.name].upper()
        stem = self._asked[word.word]
        matches = stem in self._cells.get(node.name, ()) and stem not in STOP_WORDS
        return "CELLMATCH" if matches else "_default"


def _match(name: str, asked: list[str], place: int) -> Match:
    """Of the question's word at `place`. A name may run its words together."""
    parts = _stems(name)
    for start in range(max(place - 4, 0), place + 1):
        for end in range(place + 1, start + 6):
            if "".join(asked[start:end]) == "".join(parts):
                return "exact"
    return "partial" if asked[place] in parts and asked[place] not in STOP_WORDS else "none"


def _stems(text: str) -> list[str]:
    split = words(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", text))
    return [
        re.sub("ies$", "y", word).removesuffix("s") if len(word) > 3 else word for word in split
    ]


def _lower(name: ColumnName) -> ColumnName:
    return name[0].lower(), name[1].lower()
