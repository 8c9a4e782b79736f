"""The search for the fastest plan that fits the accuracy budget on the choosing half."""

from compress.pruning.budget import LadderTrials, plans_within
from compress.pruning.candidates import CandidateCuts
from compress.pruning.choice import Choice, Trials, choose
from compress.pruning.plans import Heal, PlanSettings, heal_rungs, healed_rungs, unhealed_rungs
from compress.pruning.trials import RunTrial, best_start, climb


def search(
    candidates: CandidateCuts,
    budget: float,
    settings: PlanSettings,
    heal: Heal,
    run_trial: RunTrial,
) -> Choice:
    """Chooses a plan from an analysis's findings. `budget` is in points of accuracy.

    It tries ladders until one has a plan that fits: healed, with a focus, and with whole schemas.
    """
    unpruned_trial = run_trial("no cuts", settings.unpruned)
    focus = None
    if candidates.foci:
        starts = [unhealed_rungs(candidates, each, settings)[0] for each in candidates.foci]
        focus = best_start(starts, run_trial).plan.focus
    if settings.healing_minutes and candidates.depths:
        heal_rungs(candidates, focus, settings, heal)

    ladders: list[LadderTrials] = []
    if healed := healed_rungs(settings):
        ladders.append({rung.plan: run_trial(rung.name, rung.plan) for rung in healed})
    for each in dict.fromkeys([focus, None]):
        if ladders and plans_within(budget, ladders[-1]):
            break
        ladders.append(climb(unhealed_rungs(candidates, each, settings), budget, run_trial))
    return choose(Trials(settings.unpruned, unpruned_trial, tuple(ladders)), budget)
