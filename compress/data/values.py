"""Which cell values a question mentions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase

from compress.data.annotations import Annotation, read_annotations
from compress.data.cells import MOST_WORDS, Holder, open_cells, words
from compress.data.example import Example
from compress.data.schema import Schema
from compress.records.cuts import Matching

Matches = dict[tuple[int, int], tuple[str, ...]]
"""The values to show beside each column, by the positions of its table and of itself."""

_SHOWN = 2
_SHORTEST_FUZZY = 5


class ValueIndex:
    """A lookup costs the same however many rows there are."""

    def __init__(self, schema: Schema, database: Path | None, matching: Matching = "exact") -> None:
        read, self._fuzzy = None if matching == "none" else database, matching == "fuzzy"
        self._annotations = read_annotations(read, schema) if read else {}
        self._cells = open_cells(schema, read, self._fuzzy)

    def match(self, question: str) -> Matches:
        asked = words(question)
        parts = list(map(self._corrected, asked)) if self._fuzzy else asked
        keys = {
            " ".join(parts[start:end])
            for start in range(len(parts))
            for end in range(start + 1, min(start + MOST_WORDS, len(parts)) + 1)
        }
        found: dict[tuple[int, int], set[str]] = defaultdict(set)
        for holders in self._cells.holders(keys | {key.removesuffix("s") for key in keys}):
            for place, cell in self._settled(holders, asked):
                found[place].add(cell)
        return {
            place: tuple(sorted(cells, key=lambda cell: (-len(cell), cell))[:_SHOWN])
            for place, cells in sorted(found.items())
        }

    def _corrected(self, word: str) -> str:
        """A cell's word that is one letter away, if no cell has this one."""
        if len(word) < _SHORTEST_FUZZY or not word.isalpha():
            return word
        if self._cells.known([word, word.removesuffix("s")]):
            return word
        for place in range(1, len(word) + 1):
            head, tail = word[:place], word[place:]
            near = [head + tail[1:], head + tail[1::-1] + tail[2:]]
            near += [
                head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])
            ]
            if found := self._cells.known(near):
                return min(found)
        return word

    def _settled(self, holders: Sequence[Holder], asked: list[str]) -> Sequence[Holder]:
        """Of the columns that hold a value, those that the annotations point to."""
        if not self._annotations:
            return holders
        text = f" {' '.join(word.removesuffix('s') for word in asked)} "

        def rank(holder: Holder) -> tuple[bool, bool]:
            own = self._annotations.get(holder[0], Annotation())
            phrases = (" ".join(word.removesuffix("s") for word in words(p)) for p in own.means)
            meant = any(f" {phrase} " in text for phrase in phrases)
            return meant, own.preferred and not meant

        return [holder for holder in holders if rank(holder) == max(map(rank, holders))]


def training_matches(examples: Sequence[Example], matching: Matching) -> list[Matches]:
    """Some copies of Spider lack its largest training databases, which then have no values."""
    by_database, found = defaultdict(list), dict[int, Matches]()
    for number, example in enumerate(examples):
        by_database[example.database].append(number)
    for path, numbers in by_database.items():
        index = ValueIndex(examples[numbers[0]].schema, path if path.exists() else None, matching)
        found |= {number: index.match(examples[number].question) for number in numbers}
    return [found[number] for number in range(len(examples))]
