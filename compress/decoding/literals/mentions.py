"""The values that a question names."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from compress.data.tokens import Vocabulary
from compress.data.values import CellMatch, is_trivial
from compress.db.index_file import Cell
from compress.db.words import STOP_WORDS, have_same_suffix, words
from compress.decoding.literals.dates import find_periods

QUOTED = re.compile(r"""(?<!\w)(?:"([^"]+)"|“([^”]+)”|['‘](.+?)['’])(?!\w)""")
_CHUNK = re.compile(r"\S+")
_EDGE_SIGNS = "?!.,;:'\"“”‘’()"
NUMBER = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()
_COMPARISON = re.compile(r"[<>≤≥≠]=? ?[-$€£]?\.?\d")
_WITHIN_A_NAME = re.compile(
    r" (?:(?:&|of|of the|i|y|d[aeiou]s?|del|de la|l[ae]|v[ao]n|der|am|upon) )?"
)
_MAX_SPAN_WORDS = 8


@dataclass(frozen=True)
class Mention:
    """Some characters of the question."""

    start: int
    end: int
    text: str
    cells: tuple[Cell, ...] = ()
    """One for each column that has these words."""
    marked: bool = False
    """Quotes, capitals or its length set it apart as a value."""

    def overlaps(self, other: "Mention") -> bool:
        return self.start < other.end and other.start < self.end

    def contains(self, other: "Mention") -> bool:
        return self.start <= other.start and other.end <= self.end


class Mentions:
    def __init__(
        self,
        question: str,
        matches: Sequence[CellMatch],
        schema_words: Set[str],
        vocabulary: Vocabulary,
    ) -> None:
        self.question, self._schema_words, self._vocabulary = question, schema_words, vocabulary
        self.quoted = [
            Mention(*match.span(match.lastindex or 0), match[match.lastindex or 0], marked=True)
            for match in QUOTED.finditer(question)
        ]
        candidates = [self._cell_mention(match) for match in _without_singulars(matches)]
        self.cells = [mention for mention in candidates if mention.cells]
        self.named = [
            mention
            for mention in self.cells
            if mention.marked
            and not any(self._is_part(mention, m) for m in self.cells + self.quoted)
        ]
        """The cells that an answer is expected to hold."""
        self.periods = [
            period
            for period in find_periods(question)
            if not any(
                m.start <= period.start < m.end and len(m.text) > period.end - period.start
                for m in (*self.named, *self.quoted)
            )
        ]
        self.phrases = self.quoted + [
            run for run in self._capitalised() if not any(map(run.overlaps, self.quoted))
        ]
        """What looks like a value, whether or not a cell has it."""

    @cached_property
    def strings(self) -> list[str]:
        """What an answer's strings are likely to be, the likeliest first."""
        cells = [cell.text.strip() for mention in self.named for cell in mention.cells]
        dates = [period.spelling for period in self.periods if not period.is_year]
        phrases = [m.text for m in self.phrases if not any(map(m.overlaps, self.named))]
        return list(dict.fromkeys([*cells, *dates, *phrases]))

    def cells_missing_from(self, sql: str) -> list[str]:
        """The named cells of which the SQL's strings have no word."""
        strings = " ".join(sql.split("'")[1::2])
        written = set(words(self._vocabulary.spellable(strings))) if self.named else set()
        spellings = {m.text: self._vocabulary.spellable(m.cells[0].text) for m in self.named}
        return [text for text, cell in spellings.items() if written.isdisjoint(words(cell))]

    def numbers_missing_from(self, sql: str) -> list[str]:
        return [number for number in self.numbers if number not in sql]

    @cached_property
    def numbers(self) -> list[str]:
        """Without their separators, and in digits. Those of days and months are left out."""
        dates = [period for period in self.periods if not period.is_year]
        found = [
            match[0].replace(",", "")
            for match in NUMBER.finditer(self.question)
            if not any(period.start <= match.start() < period.end for period in dates)
        ]
        spelled = [word for word in words(self.question) if word in _NUMBER_WORDS]
        return found + [str(_NUMBER_WORDS.index(word)) for word in spelled]

    @cached_property
    def spans(self) -> list[Mention]:
        """Every short run of the question's words."""
        chunks = self._chunks
        return [
            Mention(first.start, last.end, self.question[first.start : last.end])
            for number, first in enumerate(chunks)
            for last in chunks[number : number + _MAX_SPAN_WORDS]
        ]

    @cached_property
    def _chunks(self) -> list[Mention]:
        """What stands between spaces, less the punctuation around it."""
        chunks = []
        for match in _CHUNK.finditer(self.question):
            if text := match[0].strip(_EDGE_SIGNS):
                start = match.start() + match[0].index(text)
                text = text.removesuffix("'s").removesuffix("’s") or text
                chunks.append(Mention(start, start + len(text), text))
        return chunks

    def _capitalised(self) -> Iterator[Mention]:
        """Runs of words that have a capital, or a character that the model lacks."""
        runs: list[list[Mention]] = []
        for chunk in self._chunks:
            if self._stands_out(chunk.start, chunk.text) and not self._is_ordinary(chunk.text):
                if runs and _WITHIN_A_NAME.fullmatch(self.question, runs[-1][-1].end, chunk.start):
                    runs[-1].append(chunk)
                else:
                    runs.append([chunk])
        for first, last in ((run[0], run[-1]) for run in runs):
            if not any(p.start <= first.start < p.end for p in self.periods):
                yield Mention(
                    first.start, last.end, self.question[first.start : last.end], marked=True
                )

    def _cell_mention(self, match: CellMatch) -> Mention:
        text = self.question[match.start : match.end]
        typed = text + self.question[match.end :].split(" ")[0].rstrip(_EDGE_SIGNS)
        cells = [cell for cell in match.cells if have_same_suffix(cell.text, typed)]
        in_quotes = any(words(quoted.text) == words(text) for quoted in self.quoted)
        rare_words = [word for word in words(text) if not self._is_ordinary(word)]
        capitals = self._stands_out(match.start, text)
        if is_trivial(match.key) or not rare_words:
            marked = in_quotes or (capitals and " " in match.key)
        else:
            marked = in_quotes or capitals or len(match.key) > 2
        return Mention(match.start, match.end, text, self._as_typed(cells), marked)

    def _is_part(self, mention: Mention, other: Mention) -> bool:
        """Of a longer value. "Sonoma" in "Sonoma County" is none where `county` is a name."""
        if not other.marked or not other.contains(mention):
            return False
        before, after = (
            self.question[other.start : mention.start],
            self.question[mention.end : other.end],
        )
        rest = words(f"{before} {after}")
        return bool(rest) and not (other.cells and self._schema_words >= set(rest))

    def _as_typed(self, cells: Sequence[Cell]) -> tuple[Cell, ...]:
        """Of each column's cells with the same words, the closest to the question's spelling."""
        lowered = self.question.lower()

        def closeness(cell: Cell) -> tuple[int, int, int, str]:
            text = cell.text.strip()
            in_any_case = len(text) * (text.lower() in lowered)
            return in_any_case, text in self.question, -len(cell.text), cell.text

        return tuple({cell.place: cell for cell in sorted(cells, key=closeness)}.values())

    def _stands_out(self, start: int, text: str) -> bool:
        begins_sentence = self.question[:start].rstrip()[-1:] in ("", ".", "?", "!")
        letters = text[1:] if begins_sentence else text
        unknown = self._vocabulary.spellable(text) != text and not _COMPARISON.search(f"{text}0")
        return letters != letters.lower() or unknown

    def _is_ordinary(self, text: str) -> bool:
        return all(
            word in STOP_WORDS or word == "i" or word.removesuffix("s") in self._schema_words
            for word in words(text)
        )


def _without_singulars(matches: Sequence[CellMatch]) -> list[CellMatch]:
    """A question's "Adams" means the cell 'Adam' only where there is no cell 'Adams'."""
    found = {(match.start, match.key) for match in matches}
    return [match for match in matches if (match.start, f"{match.key}s") not in found]
