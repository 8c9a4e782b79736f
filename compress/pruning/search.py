"""The fastest plan that fits the accuracy budget on the choosing half."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compress.pruning.ladder import Ladder
from compress.pruning.surgery import prune
from compress.pruning.trials import Trials
from compress.pruning.workshop import Workshop
from compress.records.cuts import Plan
from compress.records.proof import Rung, Trial

_POINTS_A_NAT = 0.7
"""The least that divergence is taken to cost without healing, so that a lucky or a small choosing
half cannot make deep cuts look free."""
_PAST_THE_BUDGET = 0.5
"""Points. The ladder goes on this far, to show what a larger budget would buy."""


@dataclass(frozen=True)
class Choice:
    plan: Plan
    name: str
    ladder: tuple[Rung, ...] = ()


def search(
    workshop: Workshop, trials: Trials, ladder: Ladder, budget: float, minutes: float
) -> Choice:
    folder = workshop.run.healed
    for name, plan in ladder.healed(minutes) if minutes else ():
        plan.save(folder / f"{name}-{plan.healed}.json")
    # Rungs that an earlier command healed are candidates too.
    stored = {path: Plan.read(path) for path in sorted(folder.glob("*.json"))}
    healed = {plan: trials.run(f"healed/{path.name}", plan) for path, plan in stored.items()}
    unhealed = {(plan := Plan(cuts=())): trials.run("no cuts", plan)}
    for name, plan in () if _fitting(healed, budget) else ladder.unhealed():
        unhealed[plan] = trial = trials.run(name, plan)
        if _POINTS_A_NAT * trial.divergence > budget + _PAST_THE_BUDGET:
            break
    tried = unhealed | healed
    speedups = dict(zip(tried, workshop.speedups(list(tried)), strict=True))
    if fitting := _fitting(healed, budget) or _fitting(unhealed, budget):
        # By the costs that were measured once, so that a second search makes the same choice.
        chosen = max(
            fitting, key=lambda plan: ladder.costs.saving(prune(workshop.model, plan.cuts))
        )
    elif tried[Plan(cuts=())].change.points >= -budget:
        chosen = Plan(cuts=())
    else:
        chosen = Plan(cuts=(), precision="fp32")
    expected = _expected(unhealed) | _expected(healed)
    rungs = [
        Rung(**dict(trial), speedup=speedups[plan], expected=expected[plan], chosen=plan == chosen)
        for plan, trial in tried.items()
    ]
    return Choice(chosen, tried[chosen].name if chosen in tried else "no cuts, fp32", tuple(rungs))


def trend(trials: Sequence[Trial]) -> list[float]:
    """Each trial's change in accuracy, read off a line through all of them against divergence.

    One trial's own change is off by a point or so, and the luckiest would be chosen. The line may
    not rise: more divergence is never taken for a gain.
    """
    divergence = np.array([trial.divergence for trial in trials])
    points = np.array([trial.change.points for trial in trials])
    if len(set(divergence)) < 2:
        return points.tolist()
    slope = min(np.polyfit(divergence, points, 1)[0], 0)
    return (points.mean() + slope * (divergence - divergence.mean())).tolist()


def fits(trial: Trial, expected: float, budget: float) -> bool:
    """The margin is half a standard error, so a plan that changes many answers needs more room."""
    margin = min((trial.change.high - trial.change.low) / 8, 0.75 * budget)
    return trial.change.points >= -budget and expected >= margin - budget


def _fitting(trials: dict[Plan, Trial], budget: float) -> list[Plan]:
    return [
        plan for plan, points in _expected(trials).items() if fits(trials[plan], points, budget)
    ]


def _expected(trials: dict[Plan, Trial]) -> dict[Plan, float]:
    # Healing also learns from the gold queries, so its divergence is not all harm.
    return {
        plan: points if plan.healed else min(points, -_POINTS_A_NAT * trial.divergence)
        for (plan, trial), points in zip(trials.items(), trend(list(trials.values())), strict=True)
    }
