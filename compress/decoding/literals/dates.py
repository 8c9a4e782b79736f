"""Dates: as a question words them, and as a column stores them."""

import calendar
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import lru_cache

from compress.db.dialect import quote_text
from compress.db.results import ColumnProfile, Value

_MONTHS = (
    "january february march april may june july august september october november december"
).split()
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)}|sept|{'|'.join(name[:3] for name in _MONTHS)})\.?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>[12]\d{3})"
_WORDINGS = [
    re.compile(rf"(?<![\w/.-]){pattern}(?![\w/]|[.:-]\d| \d\d?:\d\d)", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<one>\d\d?)(?P<sign>[-/.])(?P<other>\d\d?)(?P=sign){_YEAR}",
        rf"{_MONTH} (?:the )?{_DAY},? (?:of )?{_YEAR}",
        rf"(?:the )?{_DAY}[ -](?:of )?{_MONTH},?[ -]{_YEAR}",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"{_YEAR}-(?P<month>\d\d)(?!-)",
        rf"(?P<month>\d\d?)/{_YEAR}",
        rf"Q(?P<quarter>[1-4]) (?:of )?{_YEAR}",
        _YEAR,
    )
]
"""The fuller ones first."""
_YEARLESS = re.compile(
    rf"\b(?:{_MONTH}(?: {_DAY})?|(?P<leading_day>\d\d?)(?:st|nd|rd|th)? (?:of )?"
    rf"(?P<later_month>{'|'.join(_MONTHS)}))(?= (?:and|to|through|until) (?:the )?$)",
    re.IGNORECASE,
)
"""The first date of "between March 1 and June 30, 2020"."""

_SORTABLE = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_UNSORTABLE = ("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
_TIME = re.compile(r"([ T])\d\d:\d\d(:\d\d)?(\.\d+)?(Z|[+-]\d\d:?\d\d)?")
_DATE_NAME = re.compile(r"date|time|day|_at$|_on$|created|updated|born", re.IGNORECASE)
_SAMPLES_READ = 40
_UNIX_SECONDS = range(10**8, 5 * 10**9)


@dataclass(frozen=True)
class Period:
    """A day, a month, a quarter or a year that some characters of a text name."""

    start: int
    end: int
    first: date
    last: date
    ambiguous: bool = False
    """As 03/04/2020 is, which is read with the month first."""

    @property
    def is_year(self) -> bool:
        return (self.last - self.first).days > 360

    @property
    def spelling(self) -> str:
        """As the model is shown it, since it copies ISO dates best."""
        if self.is_year:
            return str(self.first.year)
        return self.first.isoformat()[: 10 if self.first == self.last else 7]

    def with_day_first(self) -> "Period":
        day = date(self.first.year, self.first.day, self.first.month)
        return Period(self.start, self.end, day, day)


def find_periods(text: str) -> list[Period]:
    found: list[Period] = []
    if not re.search(_YEAR, text):
        return found
    for wording in _WORDINGS:
        for match in wording.finditer(text):
            if not any(p.start < match.end() and match.start() < p.end for p in found):
                with suppress(ValueError):  # There is no such day.
                    found.append(_period(match, match.groupdict()))
    for later in [period for period in found if not period.is_year]:
        if earlier := _YEARLESS.search(text[: later.start]):
            month, day = (
                earlier["month"] or earlier["later_month"],
                earlier["day"] or earlier["leading_day"],
            )
            with suppress(ValueError):
                parts = {"year": str(later.first.year), "month": month, "day": day}
                found.append(_period(earlier, parts))
    return sorted(found, key=lambda period: period.start)


def _period(match: re.Match[str], parts: dict[str, str]) -> Period:
    year, month, day, ambiguous = int(parts["year"]), parts.get("month"), parts.get("day"), False
    if "one" in parts:
        month, day = parts["one"], parts["other"]
        ambiguous = int(month) != int(day) and max(int(month), int(day)) <= 12
        if int(month) > 12:
            month, day = day, month
    if month:
        names = [name[:3] for name in _MONTHS]
        months = [int(month) if month.isdigit() else 1 + names.index(month[:3].lower())]
    elif quarter := parts.get("quarter"):
        months = [3 * int(quarter) - 2, 3 * int(quarter)]
    else:
        months = [1, 12]
    first = date(year, months[0], int(day or 1))
    last = date(year, months[-1], int(day or calendar.monthrange(year, months[-1])[1]))
    return Period(match.start(), match.end(), first, last, ambiguous)


@dataclass(frozen=True)
class DateFormat:
    pattern: str
    """For strftime, or "unix" for a count of seconds since 1970 in UTC."""
    day_start: str = ""
    day_end: str = ""
    """What follows the date in a day's first and last instant, where the column has times."""
    numeric: bool = False
    per_second: int = 1
    padded: bool = True

    @property
    def has_time(self) -> bool:
        return bool(self.day_end) or self.pattern == "unix"

    @property
    def sortable(self) -> bool:
        return self.padded and self.pattern not in _UNSORTABLE

    def literal(self, day: date, at_end: bool) -> str:
        """The day's first instant, or its last."""
        if self.pattern == "unix":
            midnight = int(datetime.combine(day, time(), UTC).timestamp())
            next_day = (midnight + 86_400) * self.per_second
            return str(next_day - 1 if at_end else midnight * self.per_second)
        text = self._spell(self.pattern, day) + (self.day_end if at_end else self.day_start)
        return text if self.numeric else quote_text(text)

    def like_pattern(self, period: Period) -> str:
        """Matches the period's days, in a column that cannot be searched by range."""
        pattern = self.pattern
        if period.first != period.last:
            pattern = pattern.replace("%d", "%%")
        if period.first.month != period.last.month:
            pattern = pattern.replace("%m", "%%")
        return self._spell(pattern, period.first) + ("%" if self.has_time else "")

    def _spell(self, pattern: str, day: date) -> str:
        if not self.padded:
            pattern = pattern.replace("%m", str(day.month)).replace("%d", str(day.day))
        return day.strftime(pattern)


@lru_cache(1024)
def date_format(name: str, profile: ColumnProfile) -> DateFormat | None:
    """None unless the column holds dates. Without samples, its declared type decides."""
    samples, declared = profile.samples[:_SAMPLES_READ], profile.declared_type.lower()
    if not samples:
        if "timestamp" in declared or "datetime" in declared:
            return DateFormat(_SORTABLE[0], "", " 23:59:59")
        return DateFormat(_SORTABLE[0]) if "date" in declared else None
    if _DATE_NAME.search(name) or _DATE_NAME.search(declared):
        for per_second in (1, 1000):
            if all(isinstance(v, int) and v // per_second in _UNIX_SECONDS for v in samples):
                return DateFormat("unix", per_second=per_second)
        if all(len(str(v)) == 8 and _parses(str(v), "%Y%m%d") for v in samples):
            return DateFormat("%Y%m%d", numeric=isinstance(samples[0], int))
    parts = list(_days_and_times(samples))
    if len(parts) < 0.8 * len(samples):
        return None
    days = [day for day, _ in parts]
    counts = Counter({p: sum(_parses(day, p) for day in days) for p in (*_SORTABLE, *_UNSORTABLE)})
    pattern, count = counts.most_common(1)[0]
    if count < 0.8 * len(samples):
        return None
    padded = all(len(day) == 10 for day in days)
    times = [clock for _, clock in parts if clock]
    if not times:
        return DateFormat(pattern, padded=padded)
    separator, seconds, fraction, zone = times[0].groups("")
    start = f"{separator}00:00{seconds and ':00'}{re.sub(r'[0-9]', '0', fraction)}{zone}"
    end = f"{separator}23:59{seconds and ':59'}{re.sub(r'[0-9]', '9', fraction)}{zone}"
    return DateFormat(pattern, start if len(times) == len(parts) else "", end, padded=padded)


def _days_and_times(samples: tuple[Value, ...]) -> Iterator[tuple[str, re.Match[str] | None]]:
    for sample in samples:
        if isinstance(sample, str) and sample[:1].isdigit():
            clock = _TIME.search(sample)
            yield sample[: clock.start()] if clock else sample, clock


def _parses(text: str, pattern: str) -> bool:
    # strptime is slow, and most patterns fail at their first sign.
    if pattern[2] != "%" and pattern[2] not in text:
        return False
    try:
        datetime.strptime(text, pattern)
    except ValueError:
        return False
    return True
