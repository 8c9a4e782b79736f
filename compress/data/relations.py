"""RAT-SQL's relations (Wang et al. 2020) between a prompt's words, columns and tables.

Those of the column `*` are left out, since a linearised schema has no token for it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from compress.data.prompt import Prompt, nodes, question_offsets
from compress.data.tokens import Vocabulary
from compress.db.schema import ColumnName
from compress.db.words import STOP_WORDS, words

Match = Literal["exact", "partial", "none"]
_WORST_TO_BEST: tuple[Match, ...] = ("none", "partial", "exact")
_MAX_DISTANCE = 2
"""Distances between question words are clipped to this."""
_MAX_NAME_WORDS = 5
"""The longest run of question words that is compared with a name."""


class Item(NamedTuple):
    """A question word (q), a column (c) or a table (t), with its tokens' positions."""

    kind: Literal["q", "c", "t"]
    span: Sequence[int]
    word: int = -1
    """For a question word, its position among the words."""
    table: str = ""
    column: str = ""

    @property
    def name(self) -> ColumnName:
        return self.table, self.column


def text_match(name: str, question: str) -> Match:
    """How well the question mentions a name: exact for all of it, partial for one of its words."""
    stems = _stems(question)
    matches = (_match_at(name, stems, position) for position in range(len(stems)))
    return max(matches, key=_WORST_TO_BEST.index, default="none")


def pairs(prompt: Prompt, vocabulary: Vocabulary) -> dict[str, list[tuple[Item, Item]]]:
    """Groups every ordered pair of the prompt's items by relation, such as "qc_default"."""
    question_words = list(re.finditer(r"[^\W_]+", prompt.question))
    offsets = question_offsets(prompt, vocabulary)
    items = []
    for position, word in enumerate(question_words):
        span = [
            token
            for token, (start, end) in enumerate(offsets)
            if start < word.end() and end > word.start()
        ]
        items.append(Item("q", span, word=position))
    for node in nodes(prompt):
        if node.column is None:
            items.append(Item("t", node.span, table=node.table.lower()))
        else:
            items.append(Item("c", node.span, table=node.table.lower(), column=node.column.lower()))

    relations = _Relations(prompt, [word[0] for word in question_words])
    by_relation = defaultdict(list)
    for first, second in product([item for item in items if item.span], repeat=2):
        relation = first.kind + second.kind + relations.between(first, second)
        by_relation[relation].append((first, second))
    return by_relation


class _Relations:
    """Names the relation between two items of one prompt, as RAT-SQL does."""

    def __init__(self, prompt: Prompt, question_words: list[str]) -> None:
        schema = prompt.schema
        self._words = question_words
        self._stems = ["".join(_stems(word)) for word in question_words]
        self._foreign_keys = {
            (_lower(child), _lower(parent)) for child, parent in schema.foreign_keys
        }
        self._linked_tables = {(child, parent) for (child, _), (parent, _) in self._foreign_keys}
        self._primary_keys = set(map(_lower, schema.primary_keys))
        self._types = {_lower(name): kind for name, kind in schema.types}
        self._cell_stems = {
            _lower((schema.name(table, -1), schema.name(table, column))): _stems(" ".join(cells))
            for (table, column), cells in prompt.values.items()
        }

    def between(self, first: Item, second: Item) -> str:
        """The relation's name, without the two letters for the items' kinds."""
        if first.kind == second.kind == "q":
            distance = max(-_MAX_DISTANCE, min(second.word - first.word, _MAX_DISTANCE))
            return f"_dist({distance})"
        if first.kind == "q":
            return self._schema_link(word=first, node=second)
        if second.kind == "q":
            return self._schema_link(word=second, node=first)
        if first == second:
            return "_dist(0)"
        same_table = first.table == second.table
        if first.kind != second.kind:
            column = first if first.kind == "c" else second
            if same_table and column.name in self._primary_keys:
                return "_primary_key"
        elif self._refers_to(first, second):
            return "_foreign_key_forward"
        elif self._refers_to(second, first):
            return "_foreign_key_backward"
        return "_table_match" if same_table else "_default"

    def _refers_to(self, child: Item, parent: Item) -> bool:
        """Whether a foreign key leads from one column to another, or one table to another."""
        if child.kind == "c":
            return (child.name, parent.name) in self._foreign_keys
        return (child.table, parent.table) in self._linked_tables

    def _schema_link(self, word: Item, node: Item) -> str:
        """How a question word points to a table or column: by name, by type or by a cell."""
        match = _match_at(node.column or node.table, self._stems, word.word)
        if match != "none":
            # CEM, CPM, TEM or TPM: column or table, exact or partial, match.
            return f"{node.kind}{match[0]}M".upper()
        if self._words[word.word].isdigit() and self._types.get(node.name) in ("number", "time"):
            return self._types[node.name].upper()
        stem = self._stems[word.word]
        in_cell = stem in self._cell_stems.get(node.name, ()) and stem not in STOP_WORDS
        return "CELLMATCH" if in_cell else "_default"


def _match_at(name: str, question_stems: list[str], position: int) -> Match:
    """How the question's word at `position` matches a name, which may run its words together."""
    name_stems = _stems(name)
    for start in range(max(position + 1 - _MAX_NAME_WORDS, 0), position + 1):
        for end in range(position + 1, start + _MAX_NAME_WORDS + 1):
            if "".join(question_stems[start:end]) == "".join(name_stems):
                return "exact"
    stem = question_stems[position]
    return "partial" if stem in name_stems and stem not in STOP_WORDS else "none"


def _stems(text: str) -> list[str]:
    """Splits at spaces, underscores and camel case, and makes plurals singular."""
    split = words(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", text))
    return [
        re.sub("ies$", "y", word).removesuffix("s") if len(word) > 3 else word for word in split
    ]


def _lower(name: ColumnName) -> ColumnName:
    table, column = name
    return table.lower(), column.lower()
