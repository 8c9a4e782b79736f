"""Which cell, or which of the question's words, a string that the model wrote stands for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from rapidfuzz.fuzz import ratio

from compress.data.tokens import Vocabulary
from compress.data.values import ValueIndex
from compress.db.index_file import Cell
from compress.db.results import Value
from compress.db.schema import Place
from compress.db.words import cell_key
from compress.decoding.literals.mentions import Mention, Mentions

_NAMED_CELL_BONUS = 0.3
_SAME_COLUMN_BONUS = 0.3
_PHRASE_BONUS = 0.2
_UNUSED_BONUS = 0.15
"""Each is added to a similarity from 0 to 1."""


class StringMatcher:
    """For one answer."""

    def __init__(
        self, mentions: Mentions, index: ValueIndex, vocabulary: Vocabulary, written: Iterable[str]
    ) -> None:
        """`written` is all of the answer's literals."""
        self._mentions, self._index, self._vocabulary = mentions, index, vocabulary
        keys = {self._key(text) for text in written}
        self._used = [m for m in (*mentions.cells, *mentions.phrases) if self._keys(m) & keys]

    def value(self, text: str, columns: Sequence[Place], samples: Sequence[Value]) -> str:
        """For a string that is compared with one of the `columns`."""
        key, mentions = self._key(text), self._mentions
        in_column = [cell for cell in self._index.cells_like(text) if cell.place in columns]
        if not text or text in map(str, samples) or text in [cell.text for cell in in_column]:
            return text
        for mention in mentions.named:
            if (
                mention not in self._used
                and not in_column
                and self._is_meant(mention, key, columns)
            ):
                return self._take(mention, text, columns)
        if in_column:
            return self._best_cell(in_column, text, columns)
        for mention in mentions.cells:
            if key in self._keys(mention) and any(c.place in columns for c in mention.cells):
                return self._take(mention, text, columns)
        return self._nearest(text, columns)

    def pattern(self, text: str, columns: Sequence[Place], samples: Sequence[Value]) -> str:
        """For the right side of LIKE. Its wildcards stay where they are."""
        core = text.strip("%")
        before, _, after = text.partition(core) if core else (text, "", "")
        wildcards = text.lower().replace("[", "[[]").replace("%", "*").replace("_", "?")
        finds_cells = any(fnmatchcase(str(sample).lower(), wildcards) for sample in samples)
        if not core or (finds_cells and not self._is_garbled(core)):
            return text
        for mention in self._mentions.named:
            if self._key(core) in self._keys(mention):
                cell = self._best_cell(mention.cells, core, columns).strip()
                same = cell.lower() in core.lower() or core.lower() in cell.lower()
                return text if same and core in self._mentions.question else before + cell + after
        parts = [part for part in core.replace("_", "%").split("%") if part]
        if all(part.lower() in self._mentions.question.lower() for part in parts):
            return text
        return before + self._nearest(core, columns).strip() + after

    def _is_garbled(self, core: str) -> bool:
        """A pattern that matches some cell may still be a poor copy of the question's."""
        typed = core.lower() in self._mentions.question.lower()
        return not typed and any(m not in self._used for m in self._mentions.quoted)

    def _is_meant(self, mention: Mention, key: str, columns: Sequence[Place]) -> bool:
        """Whether the string is a part of a named cell that the answer lacks, or that and more."""
        named_key = self._key(mention.text)
        if key in named_key:
            return not any(key in self._keys(other) for other in self._mentions.named)
        return named_key in key and any(cell.place in columns for cell in mention.cells)

    def _nearest(self, text: str, columns: Sequence[Place]) -> str:
        key, mentions = self._key(text), self._mentions

        def score(mention: Mention) -> float:
            similarity = max(ratio(key, other) for other in self._keys(mention)) / 100
            if not mention.marked:
                return similarity
            unused = mention not in self._used
            if similarity < 1 and not unused:
                return similarity
            bonus = _NAMED_CELL_BONUS if mention.cells else _PHRASE_BONUS
            bonus += _SAME_COLUMN_BONUS * any(cell.place in columns for cell in mention.cells)
            return similarity + bonus + _UNUSED_BONUS * unused

        exact = [m for m in (*mentions.named, *mentions.phrases) if key in self._keys(m)]
        if exact and (exact[0].cells or len(exact) == 1):
            return self._take(exact[0], text, columns)
        typed = [span for span in mentions.spans if self._key(span.text) == key]
        marked = [*mentions.named, *mentions.phrases]
        if typed:
            # The model's own copy stands, unless it is a piece of a value that is not yet used.
            marked = [m for m in marked if m.overlaps(typed[0]) and not self._is_shared(m, key)]
        best = max([*marked, *(typed or mentions.spans)], key=score, default=None)
        if best is None:
            return text
        return self._take(best, text, columns)

    def _is_shared(self, mention: Mention, key: str) -> bool:
        """As a full name is, between a first and a last name."""
        return any(m.overlaps(mention) and key not in self._keys(m) for m in self._used)

    def _take(self, mention: Mention, text: str, columns: Sequence[Place]) -> str:
        self._used.append(mention)
        return self._best_cell(mention.cells, text, columns) if mention.cells else mention.text

    def _best_cell(self, cells: Sequence[Cell], text: str, columns: Sequence[Place]) -> str:
        """Among cells with the same words: the column's, as typed, as the model wrote it."""
        question, lowered = self._mentions.question, self._mentions.question.lower()

        def rank(cell: Cell) -> tuple[bool, int, bool, int, str]:
            typed = len(cell.text) * (cell.text in question)
            in_any_case = len(cell.text) * (cell.text.lower() in lowered)
            return cell.place in columns, typed, cell.text == text, in_any_case, cell.text

        return max(cells, key=rank).text

    def _keys(self, mention: Mention) -> set[str]:
        return {self._key(text) for text in (mention.text, *(c.text for c in mention.cells[:1]))}

    def _key(self, text: str) -> str:
        """Its letters and digits as the model sees them, or else its signs."""
        return cell_key(self._vocabulary.spellable(text)).replace(" ", "") or text
