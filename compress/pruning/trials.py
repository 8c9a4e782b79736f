"""From plans to trials: each plan's exported bundle answers the choosing half."""

from collections.abc import Callable, Sequence

import numpy as np

from compress.pruning.budget import (
    LadderTrials,
    cautious_trend,
    fits,
    margin,
    standard_error,
    trend,
)
from compress.pruning.plans import Rung
from compress.records.cuts import Plan
from compress.records.prune_result import Trial

RunTrial = Callable[[str, Plan], Trial]
"""Tries a plan, under a name."""

_FIRST_NATS = 1.0
"""The first trial is of the deepest rung that costs less. Each next one may cost twice as much."""
_LAST_TRIALS = 3
"""At most. Each more is another chance for a rung to fit by luck."""


def best_start(starts: Sequence[Rung], run_trial: RunTrial) -> Rung:
    """Of rungs without cuts, the fastest first, the first that is about as accurate as any."""
    trials = [run_trial(rung.name, rung.plan) for rung in starts]
    best = max(trial.change.points for trial in trials)
    return next(
        rung
        for rung, trial in zip(starts, trials, strict=True)
        if trial.change.points >= best - standard_error(trial)
    )


def climb(rungs: Sequence[Rung], budget: float, run_trial: RunTrial) -> LadderTrials:
    """Tries some of a ladder's rungs. The first has no cuts.

    It climbs in long strides until accuracy is clearly past the budget, which shows what a nat
    costs this model. Then it tries the deepest rung that this says the budget can buy, and steps
    back if that one misses.
    """
    tried: dict[int, Trial] = {}

    def try_rung(height: int) -> Trial:
        if height not in tried:
            tried[height] = run_trial(rungs[height].name, rungs[height].plan)
        return tried[height]

    trial, nats = try_rung(0), _FIRST_NATS
    while len(rungs) - 1 not in tried and not _clearly_past(budget, trial, list(tried.values())):
        trial = try_rung(max(height for height, rung in enumerate(rungs) if rung.cost <= nats))
        nats *= 2
    for _ in range(_LAST_TRIALS):
        try_rung(_affordable(rungs, tried, budget))
    return {rungs[height].plan: tried[height] for height in sorted(tried)}


def _clearly_past(budget: float, last: Trial, trials: Sequence[Trial]) -> bool:
    return trend(trials).expected(last.divergence) < -budget - standard_error(last)


def _affordable(rungs: Sequence[Rung], tried: dict[int, Trial], budget: float) -> int:
    """The highest rung that is expected to fit, by the divergences of those that were tried."""
    heights = sorted(tried)
    line = cautious_trend([tried[height] for height in heights])
    costs = np.maximum.accumulate([rungs[height].cost for height in heights])
    divergences = [tried[height].divergence for height in heights]

    def may_fit(height: int) -> bool:
        if height in tried:
            return fits(tried[height], line.expected(tried[height].divergence), budget)
        divergence = float(np.interp(rungs[height].cost, costs, divergences))
        next_tried = tried[min(other for other in heights if other > height)]
        return line.expected(divergence) >= margin(next_tried, budget) - budget

    return max(filter(may_fit, range(heights[-1] + 1)), default=0)
