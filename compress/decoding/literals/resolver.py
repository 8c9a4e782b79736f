"""An answer's literals, each made a cell, the question's own words, or its number or date."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rapidfuzz.fuzz import ratio
from sqlglot.tokens import TokenType as T

from compress.data.tokens import Vocabulary
from compress.data.values import ValueIndex
from compress.db.dialect import Edit, quote_text
from compress.db.results import ColumnProfile, Value
from compress.db.schema import Place, Schema
from compress.decoding.literals.conditions import Condition, Operand
from compress.decoding.literals.date_conditions import DateResolver
from compress.decoding.literals.mentions import Mentions
from compress.decoding.literals.strings import StringMatcher
from compress.decoding.sql_tokens import Token

_PLAIN_NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:e\d+)?")
_SCALE = re.compile(r"hundred|thousand|illion|percent|%|\d ?[km]\b|'?\ds\b|half|dozen", re.I)
"""With these, the right number is not the one in the question."""
_EQUALITIES = (T.EQ, T.NEQ, T.IN)


@dataclass(frozen=True)
class LiteralSources:
    """All that one question's literals can come from."""

    mentions: Mentions
    index: ValueIndex
    profiles: Mapping[Place, ColumnProfile]


class LiteralResolver:
    """For one answer. Its attributes say afterwards what it found."""

    def __init__(
        self,
        sources: LiteralSources,
        schema: Schema,
        vocabulary: Vocabulary,
        conditions: Sequence[Condition],
        tokens: Sequence[Token],
    ) -> None:
        self._sources, self._mentions, self._schema = sources, sources.mentions, schema
        self._conditions = conditions
        written = [operand.text for condition in conditions for operand in condition.operands]
        self._strings = StringMatcher(sources.mentions, sources.index, vocabulary, written)
        self._written_numbers = {n for token in tokens for n in _PLAIN_NUMBER.findall(token.text)}
        self._dates = DateResolver(sources.mentions, sources.profiles, schema, written)
        self._warnings: list[str] = []
        self.absent = 0
        """Strings that are no cell of the column that they are compared with."""
        self.misplaced = 0
        """Those of them that are a cell of another column."""

    @property
    def unsure_dates(self) -> int:
        return len(self._dates.warnings)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self._warnings, *self._dates.warnings]))

    def edits(self) -> Iterator[Edit]:
        for condition in self._conditions:
            if date_edits := self._dates.edits(condition):
                yield from date_edits
                continue
            for operand in condition.operands:
                resolve = self._string if operand.quoted else self._bare
                yield operand.start, operand.end, resolve(operand, condition)

    def _samples(self, columns: Sequence[Place]) -> list[Value]:
        profiles = self._sources.profiles
        return [
            value for place in columns if place in profiles for value in profiles[place].samples
        ]

    def _string(self, operand: Operand, condition: Condition) -> str:
        columns, samples = condition.columns, self._samples(condition.columns)
        numeric = bool(samples) and not any(isinstance(value, str) for value in samples)
        if numeric and _PLAIN_NUMBER.fullmatch(operand.text) and condition.operator.kind != T.LIKE:
            return self._bare(operand, condition)
        typed = operand.text.strip("%").lower() in self._mentions.question.lower()
        if condition.name.kind == T.R_PAREN and (typed or not any(map(str.isalpha, operand.text))):
            value = operand.text  # A function's result, such as `lower(city)`, is no cell.
        elif condition.operator.kind == T.LIKE:
            value = self._strings.pattern(operand.text, columns, samples)
        else:
            value = self._strings.value(operand.text, columns, samples)
            if samples and value not in samples and condition.operator.kind in _EQUALITIES:
                self._check_cell(value, columns)
        return quote_text(value)

    def _check_cell(self, value: str, columns: Sequence[Place]) -> None:
        holders = [
            cell.place for cell in self._sources.index.cells_like(value) if cell.text == value
        ]
        # The index holds no cell of digits alone.
        if not set(holders) & set(columns) and any(map(str.isalpha, value)):
            self.absent += 1
            self.misplaced += bool(holders)
            elsewhere = f" It is in {self._schema.full_name(holders[0])}." if holders else ""
            self._warnings.append(
                f"No cell of {self._schema.full_name(columns[0])} is {value!r}.{elsewhere}"
            )

    def _bare(self, operand: Operand, condition: Condition) -> str:
        """A number, or a code that the model left unquoted."""
        text, samples = operand.text.strip("$%"), self._samples(condition.columns)
        is_text = bool(samples) and all(isinstance(value, str) for value in samples)
        if is_text and condition.operator.kind in _EQUALITIES and text not in samples:
            typed = [span.text for span in self._mentions.spans if span.text.lstrip("0") == text]
            named = any(c.place in condition.columns for m in self._mentions.named for c in m.cells)
            if named or typed or not _PLAIN_NUMBER.fullmatch(text):
                code = Operand(typed[0] if typed else text, True, operand.start, operand.end)
                return self._string(code, condition)
        if not _PLAIN_NUMBER.fullmatch(text):
            if text in self._mentions.question and sum(map(text.count, "-/:")) > 1:
                return self._string(operand, condition)
            return operand.text
        number = self._copied_number(text)
        return quote_text(number) if is_text and condition.operator.kind in _EQUALITIES else number

    def _copied_number(self, text: str) -> str:
        """The question's number, where this is one that the answer lacks with digits lost or
        repeated. Any other number may be meant, as 1970 is by "the sixties"."""
        asked, digits = self._mentions.numbers, text.removeprefix("-")
        if float(digits) in map(float, asked) or _SCALE.search(self._mentions.question):
            return text
        written = {abs(float(number)) for number in self._written_numbers}
        unused = [number for number in asked if float(number) not in written]
        best = max(unused, key=lambda number: ratio(number, digits), default="")
        resembles = ratio(best, digits) >= 50 and min(len(best), len(digits)) > 1
        if not resembles or (len(best) == len(digits) and "." not in best):
            return text
        self._written_numbers.add(best)
        return text.replace(digits, best)
