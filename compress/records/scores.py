"""Verdicts on single predictions, and what they add up to. Percentages run from 0 to 100."""

from typing import Literal

from compress.records.base import Record

Hardness = Literal["easy", "medium", "hard", "extra"]
Metric = Literal["execution", "strict execution"]
"""What a budget is judged by."""
ErrorClass = Literal[
    "S0", "S1", "S2", "N0", "N1", "N2", "J0", "J1", "A0", "A1", "A2",
    "B0", "B2", "B3", "C0", "C1", "C2", "C3",
]  # fmt: skip
ERROR_CLASSES: dict[ErrorClass, str] = {
    "S0": "missing or wrong aggregate",
    "S1": "missing or wrong condition or order",
    "S2": "missing or wrong value",
    "N0": "invented name",
    "N1": "* in place of a column",
    "N2": "real but wrong name",
    "J0": "extra join, still right",
    "J1": "ambiguous column",
    "A0": "unpaired bracket or quote",
    "A1": "misspelled keyword",
    "A2": "endless token",
    "B0": "missing, extra or misplaced clause",
    "B2": "broken alias",
    "B3": "missing or extra operator",
    "C0": "plain words or an unquoted string",
    "C1": "misspelled name",
    "C2": "valid, with another meaning",
    "C3": "different, but right",
}


class Verdict(Record):
    """One prediction, judged by every metric."""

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
    strict_execution: bool | None = None
    """DISTINCT counts, and an empty result is right only from the gold query's own conditions."""

    def passes(self, metric: Metric) -> bool | None:
        return self.execution if metric == "execution" else self.strict_execution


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
    strict_execution: float | None = None
    """Releases before 0.4 did not measure it."""

    def of(self, metric: Metric) -> float:
        return self.execution if metric == "execution" else self.strict_execution or 0


class Difference(Record):
    """After minus before in points, its 95% interval, and how many questions changed."""

    points: float
    low: float
    high: float
    gained: int
    lost: int

    def __str__(self) -> str:
        return f"{self.points:+.1f} points (95% interval {self.low:+.1f} to {self.high:+.1f})"


class BudgetVerdict(Record):
    """A bundle against the baseline, on the held-out questions."""

    budget: float
    metric: Metric
    met: bool
    proved: bool
    questions: int
    baseline: float
    bundle: float
    change: Difference


class Components(Record):
    """One prediction's partial credit: its PCM-F1, from 0 to 1, and which clauses are right."""

    f1: float
    clauses: dict[str, bool]
    """Such as "where values": whether they are the gold query's, for those that it has."""


class ComponentScores(Record):
    """Partial credit over many predictions."""

    pcm_f1: float
    by_clause: dict[str, float]
