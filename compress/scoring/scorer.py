"""Scores a prediction by every metric, and sums verdicts up as accuracy."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import get_args

from compress.data.example import Example
from compress.errors import CompressError
from compress.records.scores import Accuracy, Difference, Hardness, Metric, Verdict
from compress.scoring.exact_match.hardness import hardness
from compress.scoring.exact_match.matching import exact_match
from compress.scoring.exact_match.names import lowercase_names
from compress.scoring.execution import GoldResult, literals_of
from compress.scoring.intervals import paired_difference


class Scorer:
    """Scores predictions. It caches results, so the databases must not change while it lives."""

    def __init__(self, suites: Path | None = None) -> None:
        """`suites` holds test suites: a folder of SQLite files for each `db_id`."""
        if suites is not None and not suites.is_dir():
            raise CompressError(f"There is no folder of test suites at {suites}.")
        self._suites = suites
        self._gold = cache(GoldResult)
        self._hardness = cache(hardness)
        self._exact_match = cache(exact_match)
        self._matches = cache(GoldResult.matches)
        self._suite = cache(self._find_suite)

    def score(self, example: Example, sql: str) -> Verdict:
        exact = self._exact_match(example.query, sql, example.schema)
        execution = self.executes(example, sql)
        return Verdict(
            sql=sql,
            exact_match=exact.ours,
            leaderboard_exact_match=exact.leaderboard,
            execution=execution,
            test_suite=None if execution is None else self._passes_suite(example, sql),
            hardness=self._hardness(example.query, example.schema),
            gold_error=self._gold(example.database, example.query).error,
            strict_execution=execution and self._is_strictly_right(example, sql, exact.ours),
        )

    def executes(self, example: Example, sql: str) -> bool | None:
        """Whether the query returns the gold query's rows. None when the gold query fails."""
        return self._matches(self._gold(example.database, example.query), sql)

    def _is_strictly_right(self, example: Example, sql: str, exact_match: bool) -> bool:
        """Whether a query that passes the official execution check also passes the strict one.

        DISTINCT counts, and an empty result counts only from the gold query's clauses and values.
        """
        gold = self._gold(example.database, example.query)
        if gold.finds_nothing and sql != example.query:
            names = lowercase_names(example.schema)
            if not exact_match or literals_of(sql, names) != literals_of(example.query, names):
                return False
        if "distinct" not in f"{sql} {example.query}".lower():
            return True
        with_distinct = self._gold(example.database, example.query, keep_distinct=True)
        return bool(self._matches(with_distinct, sql))

    def _passes_suite(self, example: Example, sql: str) -> bool | None:
        """Whether the query gives the gold rows on every file of the suite. None without one."""
        passed = None
        for database in self._suite(example.schema.db_id, example.database):
            # A file on which the gold query fails says nothing either way.
            verdict = self._matches(self._gold(database, example.query), sql)
            if verdict is False:
                return False
            passed = passed or verdict
        return passed

    def _find_suite(self, db_id: str, database: Path) -> list[Path]:
        """The files of a database's test suite. The database alone is no suite."""
        folders = [self._suites / db_id] if self._suites else []
        # Under any other name, the folder is a user's collection of unrelated databases.
        if database.parent.name == db_id:
            folders.append(database.parent)
        for folder in folders:
            files = sorted(folder.glob("[!.]*.sqlite"))
            if any(file.name != database.name for file in files):
                return files
        return []


def summarise(verdicts: Sequence[Verdict]) -> Accuracy:
    """Accuracy by each metric, in percent."""
    return Accuracy(
        questions=len(verdicts),
        exact_match=_percent(v.exact_match for v in verdicts) or 0,
        leaderboard_exact_match=_percent(v.leaderboard_exact_match for v in verdicts) or 0,
        execution=_percent(v.execution for v in verdicts) or 0,
        test_suite=_percent(v.test_suite for v in verdicts),
        with_suite=sum(v.test_suite is not None for v in verdicts),
        strict_execution=_percent(v.strict_execution for v in verdicts) or 0,
        gold_errors=sum(v.gold_error is not None for v in verdicts),
    )


def by_hardness(verdicts: Sequence[Verdict]) -> dict[str, Accuracy]:
    """Accuracy at each level from easy to extra, without the levels that have no questions."""
    levels = {level: [v for v in verdicts if v.hardness == level] for level in get_args(Hardness)}
    return {level: summarise(members) for level, members in levels.items() if members}


def compare(
    examples: Sequence[Example],
    before: Sequence[Verdict],
    after: Sequence[Verdict],
    metric: Metric = "execution",
) -> Difference:
    """The paired change in accuracy, with an interval that is resampled by gold query."""
    groups = [example.group for example in examples]
    passed_before = [verdict.passes(metric) for verdict in before]
    passed_after = [verdict.passes(metric) for verdict in after]
    return paired_difference(passed_before, passed_after, groups)


def _percent(outcomes: Iterable[bool | None]) -> float | None:
    known = [outcome for outcome in outcomes if outcome is not None]
    return 100 * sum(known) / len(known) if known else None
