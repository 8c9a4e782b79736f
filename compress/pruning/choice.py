"""From trials to a choice: the fastest plan within the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from compress.pruning.budget import LadderTrials, expected_changes, plans_within, trend
from compress.records.cuts import Plan
from compress.records.prune_result import FrontierPoint, Trial


@dataclass(frozen=True)
class Trials:
    unpruned: Plan
    unpruned_trial: Trial
    ladders: tuple[LadderTrials, ...]
    """In order of preference."""


class TriedPlan(NamedTuple):
    plan: Plan
    trial: Trial
    expected: float
    """The change in accuracy to expect, in points."""


@dataclass(frozen=True)
class Choice:
    plan: Plan
    name: str
    tried: tuple[TriedPlan, ...] = ()
    """All that it was chosen from. Empty for a plan that the user gave."""
    points_per_nat: float | None = None


def choose(trials: Trials, budget: float) -> Choice:
    """Takes the highest rung within the budget, from the first ladder that has any.

    If none has, the plan has no cuts, and is in fp32 if quantisation alone misses the budget.
    A higher rung does less work, so no timing decides, and a second search makes the same choice.
    """
    tried = _tried_plans(trials)
    plan = _fastest_within(budget, trials)
    name = tried[plan].trial.name if plan in tried else "no cuts, fp32"
    points_per_nat = trend(list(trials.ladders[-1].values())).points_per_nat
    return Choice(plan, name, tuple(tried.values()), points_per_nat)


def frontier(
    choice: Choice, speedups: Callable[[Sequence[Plan]], list[float]], folder: Path
) -> tuple[FrontierPoint, ...]:
    """Each plan that was tried, with its measured speed-up. The plans are saved in `folder`."""
    if not choice.tried:
        return ()
    measured = speedups([tried.plan for tried in choice.tried])
    folder.mkdir(exist_ok=True)
    points = []
    for (plan, trial, expected), speedup in zip(choice.tried, measured, strict=True):
        path = folder / f"tried-{sha256(repr(plan).encode()).hexdigest()[:8]}.json"
        if not path.exists():  # Its user may have edited it.
            plan.save(path)
        points.append(
            FrontierPoint(
                **dict(trial),
                speedup=speedup,
                expected=expected,
                chosen=plan == choice.plan,
                plan_file=f"{folder.name}/{path.name}",
            )
        )
    return tuple(points)


def _fastest_within(budget: float, trials: Trials) -> Plan:
    for ladder in trials.ladders:
        if fitting := plans_within(budget, ladder):
            return fitting[-1]
    if trials.unpruned_trial.change.points >= -budget:
        return trials.unpruned
    return trials.unpruned.model_copy(update={"precision": "fp32"})


def _tried_plans(trials: Trials) -> dict[Plan, TriedPlan]:
    unpruned, trial = trials.unpruned, trials.unpruned_trial
    tried = {unpruned: TriedPlan(unpruned, trial, trial.change.points)}
    for ladder in trials.ladders:
        for plan, expected in expected_changes(ladder).items():
            tried[plan] = TriedPlan(plan, ladder[plan], expected)
    return tried
