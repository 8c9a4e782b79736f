"""Verdicts on single predictions, and what they add up to. Percentages run from 0 to 100."""

from typing import Literal

from compress.records.base import Record

Hardness = Literal["easy", "medium", "hard", "extra"]


class Verdict(Record):
    sql: str
    exact_match: bool
    leaderboard_exact_match: bool
    """Also false where the official scorer's grammar would refuse the query."""
    execution: bool | None
    """None when the gold query fails."""
    test_suite: bool | None
    """None when the database has no suite, or the gold query fails."""
    hardness: Hardness
    gold_error: str | None


class Accuracy(Record):
    questions: int
    exact_match: float
    leaderboard_exact_match: float
    execution: float
    """Over the questions whose gold query runs."""
    test_suite: float | None
    """Over the `with_suite` questions that have one."""
    with_suite: int
    gold_errors: int


class Difference(Record):
    """After minus before in points, its 95% interval, and how many questions changed."""

    points: float
    low: float
    high: float
    gained: int
    lost: int

    def __str__(self) -> str:
        return f"{self.points:+.1f} points (95% interval {self.low:+.1f} to {self.high:+.1f})"
