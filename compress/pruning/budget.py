"""Which of a ladder's plans fit an accuracy budget, given that each trial is noisy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compress.records.cuts import Plan
from compress.records.prune_result import Trial

LadderTrials = Mapping[Plan, Trial]
"""The trials of one ladder's rungs, from the lowest up."""

_TYPICAL_CHANGE = 1.0
"""In points, without cuts. Rounding and schema filtering change answers for better and worse."""
_MAX_MARGIN = 0.25
"""As a share of the budget."""


class Trend(NamedTuple):
    """A line through a ladder's trials: the change in accuracy against divergence.

    One trial's measured change is off by a point or so, and the luckiest would be chosen.
    """

    without_cuts: float
    points_per_nat: float

    def expected(self, divergence: float) -> float:
        return self.without_cuts - self.points_per_nat * divergence


def plans_within(budget: float, ladder: LadderTrials) -> list[Plan]:
    expected = expected_changes(ladder)
    return [plan for plan, trial in ladder.items() if fits(trial, expected[plan], budget)]


def fits(trial: Trial, expected: float, budget: float) -> bool:
    """Whether the measured change is inside the budget, and the expected one with a margin."""
    return trial.change.points >= -budget and expected >= margin(trial, budget) - budget


def margin(trial: Trial, budget: float) -> float:
    """Half a standard error, so that a plan that changes many answers needs more room."""
    return min(standard_error(trial) / 2, _MAX_MARGIN * budget)


def standard_error(trial: Trial) -> float:
    return (trial.change.high - trial.change.low) / 4


def expected_changes(ladder: LadderTrials) -> dict[Plan, float]:
    """The change in accuracy to expect of each plan on new questions, in points."""
    trials = list(ladder.values())
    if not any(plan.healed for plan in ladder):
        line = cautious_trend(trials)
        return {plan: line.expected(trial.divergence) for plan, trial in ladder.items()}
    # Healing also learns from the gold queries. So its divergence is not all harm, and can stay as
    # it is while accuracy grows: a plan's own trial counts for as much as the line does.
    line = trend(trials)
    return {
        plan: (line.expected(trial.divergence) + trial.change.points) / 2
        for plan, trial in ladder.items()
    }


def trend(trials: Sequence[Trial]) -> Trend:
    """The least-squares line, but never a rising one: divergence is no gain."""
    divergence = np.array([trial.divergence for trial in trials])
    points = np.array([trial.change.points for trial in trials])
    points_per_nat = 0.0
    if len(set(divergence)) > 1:
        slope, _intercept = np.polyfit(divergence, points, 1)
        points_per_nat = max(-float(slope), 0.0)
    return Trend(float(points.mean() + points_per_nat * divergence.mean()), points_per_nat)


def cautious_trend(trials: Sequence[Trial]) -> Trend:
    """The trend, with some of its change without cuts put down to chance.

    A nat costs at least what the deepest trial could have hidden in its noise, so a small choosing
    half cannot make deep cuts look free.
    """
    without_cuts, points_per_nat = trend(trials)
    deepest = max(trials, key=lambda trial: trial.divergence)
    if deepest.divergence:
        points_per_nat = max(points_per_nat, standard_error(deepest) / deepest.divergence)
    # A normal prior around no change, updated by the first trial, which has no cuts.
    trust = _TYPICAL_CHANGE**2 / (_TYPICAL_CHANGE**2 + standard_error(trials[0]) ** 2)
    return Trend(trust * without_cuts, points_per_nat)
