"""From plans to trials: each plan's exported bundle answers the choosing half."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from compress.pruning.budget import LadderTrials, expected_changes, plans_within
from compress.pruning.plans import Ladder
from compress.records.cuts import Plan
from compress.records.prune_result import Trial

RunTrial = Callable[[str, Plan], Trial]
"""Tries a plan, under a name."""

_PAST_THE_BUDGET = 0.5
"""Points. A ladder is climbed this much further, to show what a larger budget would buy."""


@dataclass(frozen=True)
class Trials:
    unpruned: Plan
    unpruned_trial: Trial
    ladders: tuple[LadderTrials, ...]
    """In order of preference."""


def try_ladders(
    unpruned: Plan, ladders: Iterable[Ladder], budget: float, run_trial: RunTrial
) -> Trials:
    """Tries the unpruned plan, then each ladder in turn until one has a plan within the budget."""
    unpruned_trial = run_trial("no cuts", unpruned)
    tried = []
    for ladder in ladders:
        tried.append(_climb(ladder, budget, run_trial))
        if plans_within(budget, tried[-1]):
            break
    return Trials(unpruned, unpruned_trial, tuple(tried))


def _climb(ladder: Ladder, budget: float, run_trial: RunTrial) -> LadderTrials:
    """Tries every healed rung. Others are tried up to the first with cuts well past the budget."""
    if ladder.healed:
        return {plan: run_trial(name, plan) for name, plan in ladder.rungs}
    trials = {}
    for height, (name, plan) in enumerate(ladder.rungs):
        trials[plan] = run_trial(name, plan)
        if height > 0 and expected_changes(trials)[plan] < -budget - _PAST_THE_BUDGET:
            break
    return trials
