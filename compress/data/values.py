"""Which cell values a question mentions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

from compress.data.example import Example
from compress.data.near_values import near_cells
from compress.db.annotations import Annotation
from compress.db.cells import CellIndex
from compress.db.database import Database
from compress.db.index_file import MAX_WORDS, Cell
from compress.db.schema import Place, Schema
from compress.db.source import Location
from compress.db.words import STOP_WORDS, cell_key, have_same_suffix, words
from compress.records.cuts import Matching

Matches = dict[Place, tuple[str, ...]]
"""The values to show beside each column."""

_VALUES_PER_COLUMN = 2
_MAX_SHOWN_WORDS = 8
_MIN_FUZZY_LETTERS = 5
_WRITTEN_WORD = re.compile(r"[\w\u0300-\u036f]+")


class CellMatch(NamedTuple):
    """Characters of a question, and the cells that have the same words."""

    start: int
    end: int
    key: str
    cells: list[Cell]


class ValueIndex:
    def __init__(
        self,
        schema: Schema,
        location: Location | None,
        matching: Matching = "exact",
        near: bool = False,
    ) -> None:
        """With `near`, the model is also shown the cells that a question nearly spells."""
        self._schema, self._near = schema, near
        self._fuzzy = matching == "fuzzy"
        self._annotations: dict[Place, Annotation] = {}
        self.cells: CellIndex | None = None
        if location and matching != "none":
            database = Database(location)
            self._annotations = database.annotations_by_place(schema)
            self.cells = CellIndex(database, schema, self._fuzzy)

    def match(self, question: str) -> Matches:
        return self.shown(question, self.find(question))

    def find(self, question: str) -> list[CellMatch]:
        """Every run of the question's words that is a cell's. The last may have an added `s`."""
        if not self.cells:
            return []
        located = [
            (self._corrected(self.cells, word) if self._fuzzy else word, written)
            for written in _WRITTEN_WORD.finditer(question)
            for word in words(written[0])
        ]
        spans = defaultdict(list)
        for first, (_, opening) in enumerate(located):
            key = ""
            for word, closing in located[first : first + MAX_WORDS]:
                key = f"{key} {word}" if key else word
                spans[key].append((opening.start(), closing.end()))
                if key.endswith("s"):
                    spans[key[:-1]].append((opening.start(), closing.end()))
        found = self.cells.find(spans.keys())
        return [CellMatch(*span, key, cells) for key, cells in found.items() for span in spans[key]]

    def cells_like(self, text: str) -> list[Cell]:
        """Those that differ from it at most in case, accents and signs."""
        key = cell_key(text)
        found = self.cells.find([key]).get(key, []) if self.cells else []
        return [cell for cell in found if have_same_suffix(cell.text, text)]

    def shown(self, question: str, matches: Sequence[CellMatch]) -> Matches:
        """Those that the model was trained to see: each column's longest."""
        by_column: dict[Place, set[str]] = defaultdict(set)
        for key, cells in {match.key: match.cells for match in matches}.items():
            if key.count(" ") < _MAX_SHOWN_WORDS and not is_trivial(key):
                for cell in self._by_annotations(cells, question):
                    if len(cell.text.strip()) > 1:
                        by_column[cell.place].add(cell.text.strip())
        ranked = {place: _longest_first(texts) for place, texts in by_column.items()}
        if self._near and self.cells:
            for cell in sorted(near_cells(question, self.cells, self._schema)):
                ranked.setdefault(cell.place, []).append(cell.text.strip())
        return {
            place: tuple(dict.fromkeys(texts))[:_VALUES_PER_COLUMN]
            for place, texts in sorted(ranked.items())
        }

    @staticmethod
    def _corrected(cells: CellIndex, word: str) -> str:
        """A cell's word that is one letter away, if no cell has this one."""
        if len(word) < _MIN_FUZZY_LETTERS or not word.isalpha():
            return word
        if cells.known_words([word, word.removesuffix("s")]):
            return word
        for place in range(1, len(word) + 1):
            head, tail = word[:place], word[place:]
            near = [head + tail[1:], head + tail[1::-1] + tail[2:]]
            near += [
                head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])
            ]
            if found := cells.known_words(near):
                return min(found)
        return word

    def _by_annotations(self, cells: list[Cell], question: str) -> list[Cell]:
        """Of the columns that hold a value, those that the annotations point to."""
        if not self._annotations:
            return cells
        asked = _stems(question)
        ranks = {}
        for place in {cell.place for cell in cells}:
            annotation = self._annotations.get(place, Annotation())
            meant = any(_stems(phrase) in asked for phrase in annotation.means)
            ranks[place] = (meant, annotation.preferred and not meant)
        best = max(ranks.values())
        return [cell for cell in cells if ranks[cell.place] == best]


def is_trivial(key: str) -> bool:
    """Any question might have these words."""
    return all(word.isdigit() or word in STOP_WORDS for word in key.split())


def _longest_first(texts: set[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))


def _stems(text: str) -> str:
    return f" {' '.join(word.removesuffix('s') for word in words(text))} "


def training_matches(
    examples: Sequence[Example], matching: Matching, near: bool = False
) -> list[Matches]:
    """Some copies of Spider lack its largest training databases, which then have no values."""
    by_database, found = defaultdict(list), dict[int, Matches]()
    for number, example in enumerate(examples):
        by_database[example.database].append(number)
    for path, numbers in by_database.items():
        index = ValueIndex(
            examples[numbers[0]].schema, path if path.exists() else None, matching, near
        )
        found |= {number: index.match(examples[number].question) for number in numbers}
    return [found[number] for number in range(len(examples))]
