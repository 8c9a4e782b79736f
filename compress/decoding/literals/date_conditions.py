"""Conditions on dates, in the column's own format. A year or a month is a range, and so is a day
in a column that has times."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from rapidfuzz.fuzz import partial_ratio, ratio
from sqlglot.tokens import TokenType as T

from compress.db.dialect import Edit, as_name, quote_text
from compress.db.results import ColumnProfile
from compress.db.schema import Place, Schema
from compress.decoding.literals.conditions import Condition, Operand
from compress.decoding.literals.dates import DateFormat, Period, date_format, find_periods
from compress.decoding.literals.mentions import Mentions
from compress.decoding.sql_tokens import Token
from compress.linking.features import name_parts

Profiles = Mapping[Place, ColumnProfile]

_YEAR = re.compile(r"(?<!\d)(?:1[6-9]|20)\d\d(?!\d)")
_BEFORE_A_YEAR = re.compile(r"\b(in|during|since|before|after|until|year|between|of) $", re.I)
_RELATIONS = {
    ">=": r"since|or after|starting( from| on| in)?",
    "<=": r"through|or before|no later than",
    ">": r"after|later than",
    "<": r"before|prior to|earlier than",
}
"""The words before a date that say how to compare with it."""
_RANGE_LINK = re.compile(r" (and|to|through|until) ", re.IGNORECASE)


def _is_date(period: Period, question: str) -> bool:
    """Four digits alone may be an amount."""
    return not period.is_year or bool(_BEFORE_A_YEAR.search(question[: period.start]))


def _resembles(text: str, period: Period) -> bool:
    if text.startswith(str(period.first.year)):
        return True
    return not period.is_year and ratio(text, period.spelling) > 70


class DateResolver:
    """For one answer."""

    def __init__(
        self, mentions: Mentions, profiles: Profiles, schema: Schema, written: Sequence[str]
    ) -> None:
        """`written` is all of the answer's literals."""
        self._question, self._asked = mentions.question, mentions.periods
        self._profiles, self._schema = profiles, schema
        self._used = [period for period in self._asked if period.spelling in written]
        self.warnings: list[str] = []

    def edits(self, condition: Condition) -> list[Edit]:
        """There are none unless the condition is about one of the question's dates."""
        if not self._asked or not condition.columns:
            return []
        column, edits = condition.columns[0], []
        if not self._format(column) and (better := self._date_column_for(condition)):
            column, name = better, condition.name
            edits.append((name.start, name.end, as_name(self._schema.name(*better).lower())))
        stored = self._format(column)
        if not stored or (condition.operator.kind == T.IN and len(condition.operands) > 1):
            return []
        periods = [period for operand in condition.operands if (period := self._period(operand))]
        if len(periods) < len(condition.operands):
            return []
        periods = [self._settled(period, stored) for period in periods]
        return [*edits, self._comparison(condition, periods, column, stored)]

    def _format(self, column: Place) -> DateFormat | None:
        profile = self._profiles.get(column)
        return date_format(self._schema.name(*column), profile) if profile else None

    def _date_column_for(self, condition: Condition) -> Place | None:
        """Where the model compares a date with a column that has nothing like one, the date column
        of the same table that the question comes closest to naming."""
        profile, table = self._profiles.get(condition.columns[0]), condition.columns[0][0]
        if not profile or not profile.samples or any(_YEAR.search(str(v)) for v in profile.samples):
            return None
        dates = [period for period in self._asked if _is_date(period, self._question)]
        for operand in condition.operands:
            if not any(_resembles(operand.text.strip("%"), period) for period in dates):
                return None
        if all(period.is_year for period in dates) and self._is_amount(condition, dates[0]):
            return None

        def closeness(column: Place) -> float:
            parts = [
                part
                for part in name_parts(self._schema.name(*column))
                if len(part) > 3 and part != "date"
            ]
            return max((partial_ratio(part, self._question.lower()) for part in parts), default=70)

        columns = [place for place in self._profiles if place[0] == table and self._format(place)]
        return max(columns, key=closeness, default=None)

    def _is_amount(self, condition: Condition, year: Period) -> bool:
        """As in "a weight between 1500 and 2000", which names the column just before."""
        nearby = "".join(self._question[: year.start].lower().split()[-3:])
        return partial_ratio(condition.name.text.lower().replace("_", ""), nearby) > 70

    def _period(self, operand: Operand) -> Period | None:
        """The question's date that the operand is a copy of, however poor."""
        text = operand.text.strip("%")
        has_time = ":" in text and text in self._question
        if has_time or not any(map(str.isdigit, text)):
            return None
        for written in find_periods(text):
            for period in self._asked:
                if (period.first, period.last) == (written.first, written.last):
                    return period
            # The model may itself have worked out where a year or a month begins or ends.
            bounds = {day for period in self._asked for day in (period.first, period.last)}
            if written.first == written.last and written.first in bounds:
                return written
        unused = [period for period in self._asked if period not in self._used] or self._asked
        best = max(unused, key=lambda period: ratio(period.spelling, text))
        self._used.append(best)
        return best

    def _settled(self, period: Period, stored: DateFormat) -> Period:
        if not period.ambiguous:
            return period
        typed = self._question[period.start : period.end]
        if stored.pattern.startswith("%d") or "." in typed:
            period = period.with_day_first()
        self.warnings.append(
            f"{typed} is ambiguous, and was read as {period.spelling}. Name the month, or write "
            "the year first."
        )
        return period

    def _comparison(
        self, condition: Condition, periods: Sequence[Period], column: Place, stored: DateFormat
    ) -> Edit:
        operator, operands = condition.operator, condition.operands
        first = stored.literal(min(period.first for period in periods), at_end=False)
        last = stored.literal(max(period.last for period in periods), at_end=True)
        end = operands[-1].end + (operator.kind == T.IN)  # With a list's closing bracket.
        sign = self._sign(operator, periods[0])
        negation = "not " if sign in ("!=", "<>") else ""
        if sign in ("<", "<=", ">", ">=", "between") and not stored.sortable:
            self.warnings.append(
                f"{self._schema.full_name(column)} stores dates in a form that does not sort by "
                "time, so the comparison may give the wrong rows."
            )
        if sign in ("<", "<=", ">", ">="):
            return operator.start, end, f"{sign} {last if sign in ('>', '<=') else first}"
        if first == last and sign != "between":
            return operands[0].start, operands[0].end, first
        if stored.sortable or sign == "between":
            return operator.start, end, f"{negation}between {first} and {last}"
        return operator.start, end, f"{negation}like {quote_text(stored.like_pattern(periods[0]))}"

    def _sign(self, operator: Token, period: Period) -> str:
        """The model's, unless it takes a bound for a date to match, or drops the bound itself."""
        worded, written = self._worded_sign(period), operator.text.lower()
        if worded and (operator.kind in (T.EQ, T.LIKE) or worded == f"{written}="):
            return worded
        return written

    def _worded_sign(self, period: Period) -> str | None:
        if period not in self._asked:
            return None
        before = self._question[: period.start]
        for earlier, later in pairwise(self._asked):
            opens_range = re.search(r"(between|from) $", self._question[: earlier.start], re.I)
            linked = _RANGE_LINK.fullmatch(self._question, earlier.end, later.start)
            if opens_range and linked and period in (earlier, later):
                return ">=" if period == earlier else "<="
        signs = (s for s, words in _RELATIONS.items() if re.search(rf"\b({words}) $", before, re.I))
        return next(signs, None)
