"""Which of a ladder's plans fit an accuracy budget, given that each trial is noisy."""

from collections.abc import Mapping, Sequence

import numpy as np

from compress.records.cuts import Plan
from compress.records.prune_result import Trial

LadderTrials = Mapping[Plan, Trial]
"""The trials of one ladder's rungs, from the lowest up."""

_MIN_POINTS_PER_NAT = 0.7
"""The least that divergence is taken to cost without healing, so that a lucky or a small choosing
half cannot make deep cuts look free."""


def plans_within(budget: float, ladder: LadderTrials) -> list[Plan]:
    expected = expected_changes(ladder)
    return [plan for plan, trial in ladder.items() if fits(trial, expected[plan], budget)]


def fits(trial: Trial, expected: float, budget: float) -> bool:
    """Whether the measured change is inside the budget, and the expected one with a margin.

    The margin is half a standard error, so a plan that changes many answers needs more room.
    """
    half_standard_error = (trial.change.high - trial.change.low) / 8
    margin = min(half_standard_error, 0.75 * budget)
    return trial.change.points >= -budget and expected >= margin - budget


def expected_changes(ladder: LadderTrials) -> dict[Plan, float]:
    """The change in accuracy to expect of each plan on new questions, in points."""
    trials = list(ladder.values())
    points_per_nat = max(-_slope(trials), _MIN_POINTS_PER_NAT)
    expected = {}
    for (plan, trial), points in zip(ladder.items(), trend(trials), strict=True):
        if plan.healed:
            # Healing also learns from the gold queries, so its divergence is not all harm.
            expected[plan] = points
        else:
            # A gain is taken for luck: the plan is charged for all its divergence.
            expected[plan] = min(points, -points_per_nat * trial.divergence)
    return expected


def trend(trials: Sequence[Trial]) -> list[float]:
    """Each trial's change in accuracy, read off a line through all of them against divergence.

    One trial's measured change is off by a point or so, and the luckiest would be chosen.
    """
    divergence = np.array([trial.divergence for trial in trials])
    points = np.array([trial.change.points for trial in trials])
    if len(set(divergence)) < 2:
        return points.tolist()
    return (points.mean() + _slope(trials) * (divergence - divergence.mean())).tolist()


def _slope(trials: Sequence[Trial]) -> float:
    """The least-squares slope in points per nat, capped at 0: divergence is never a gain."""
    divergence = [trial.divergence for trial in trials]
    if len(set(divergence)) < 2:
        return 0
    slope, _intercept = np.polyfit(divergence, [trial.change.points for trial in trials], 1)
    return min(slope, 0)
