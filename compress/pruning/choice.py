"""From trials to a choice: the fastest plan within the budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compress.pruning.budget import expected_changes, plans_within
from compress.pruning.trials import Trials
from compress.records.cuts import Plan
from compress.records.prune_result import FrontierPoint, Trial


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


def choose(trials: Trials, budget: float, saving: Callable[[Plan], float]) -> Choice:
    """Takes the fastest plan within the budget, from the first ladder that has any.

    If none has, the plan has no cuts, and is in fp32 if quantisation alone misses the budget.
    Plans are compared by `saving` and not timed anew, so a second search makes the same choice.
    """
    tried = _tried_plans(trials)
    plan = _fastest_within(budget, trials, saving)
    name = tried[plan].trial.name if plan in tried else "no cuts, fp32"
    return Choice(plan, name, tuple(tried.values()))


def frontier(
    choice: Choice, speedups: Callable[[Sequence[Plan]], list[float]]
) -> tuple[FrontierPoint, ...]:
    """Each plan that was tried, with its measured speed-up, for the report."""
    if not choice.tried:
        return ()
    measured = speedups([tried.plan for tried in choice.tried])
    return tuple(
        FrontierPoint(**dict(trial), speedup=speedup, expected=expected, chosen=plan == choice.plan)
        for (plan, trial, expected), speedup in zip(choice.tried, measured, strict=True)
    )


def _fastest_within(budget: float, trials: Trials, saving: Callable[[Plan], float]) -> Plan:
    for ladder in trials.ladders:
        fitting = plans_within(budget, ladder)
        if fitting:
            # A saving leaves out what the focus saves, which is more.
            return max(fitting, key=lambda plan: (bool(plan.focus), saving(plan)))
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
