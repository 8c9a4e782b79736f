"""Execution match: whether a prediction returns the gold query's rows."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from compress.scoring.sandbox import QueryError, Row, Rows, run_query

_GOLD_SECONDS = 60.0
_MOST_GOLD_ROWS = 1_000_000
_SECONDS = 30.0
_FREE_STEPS = 100_000_000
_STEPS_PER_GOLD_STEP = 20

_REWRITES = re.compile(
    r"""(?P<kept>'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/)
    | (?P<dropped>\bdistinct\b(?!\s+from\b) | ;.* | (?<=[<>!])\ (?==))
    | (?P<year>\byear\s*\(\s*curdate\s*\(\s*\)\s*\))""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def as_executed(sql: str) -> str:
    """The first statement, without DISTINCT, with `> =` closed up and MySQL's year set to 2020."""
    return _REWRITES.sub(lambda found: "2020" if found["year"] else found["kept"] or "", sql)


class GoldResult:
    """A gold query's rows on one database file, to hold predictions against."""

    def __init__(self, database: Path, query: str) -> None:
        self._database, self._query = database, as_executed(query)
        self._ordered = "order by" in " ".join(query.lower().split())
        self._result: Rows | None = None
        self.error: str | None = None
        try:
            result = run_query(database, self._query, _MOST_GOLD_ROWS, _GOLD_SECONDS)
        except QueryError as error:
            self.error = str(error)
        else:
            if result.truncated:
                self.error = f"The query returns over {_MOST_GOLD_ROWS:,} rows."
            else:
                self._result = result

    def matches(self, sql: str) -> bool | None:
        """None when the gold query itself fails."""
        if self._result is None:
            return None
        sql, gold = as_executed(sql), self._result
        if sql == self._query:
            return True
        # One row too many already is a miss, so most cross joins end here at once. The rest are
        # stopped by their work, which gives the same verdict on a busy machine as on an idle one.
        most_steps = _FREE_STEPS + _STEPS_PER_GOLD_STEP * gold.steps
        try:
            result = run_query(self._database, sql, len(gold.rows), _SECONDS, most_steps)
        except QueryError:
            return False
        return not result.truncated and same_rows(gold.rows, result.rows, self._ordered)


def same_rows(gold: Sequence[Row], predicted: Sequence[Row], ordered: bool) -> bool:
    """Whether some order of the predicted columns gives the gold rows."""
    if len(gold) != len(predicted):
        return False
    wanted, offered = list(zip(*gold, strict=True)), Counter(zip(*predicted, strict=True))
    if len(wanted) != offered.total():
        return False
    return Counter(wanted) == offered or (not ordered and _can_complete(wanted, [], offered))


def _can_complete(wanted: list[Row], chosen: list[Row], offered: Counter[Row]) -> bool:
    """Places one column at a time, and turns back as soon as the rows so far differ."""
    if not offered:
        return True
    rows = Counter(zip(*wanted[: len(chosen) + 1], strict=True))
    return any(
        Counter(zip(*chosen, column, strict=True)) == rows
        and _can_complete(wanted, [*chosen, column], offered - Counter([column]))
        for column in offered
    )
