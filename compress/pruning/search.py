"""The search for the fastest plan that fits the accuracy budget on the choosing half."""

from compress.pruning.budget import LadderTrials, plans_within
from compress.pruning.candidates import CandidateCuts
from compress.pruning.choice import Choice, Trials, choose
from compress.pruning.healed_ladder import heal_in_stages, try_healed
from compress.pruning.plans import Heal, PlanSettings, unhealed_rungs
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
        heal_in_stages(candidates.depths, focus, budget, settings, heal, run_trial)

    ladders: list[LadderTrials] = []
    if healed := try_healed(settings, run_trial):
        ladders.append(healed)
    for each in dict.fromkeys([focus, None]):
        if ladders and plans_within(budget, ladders[-1]):
            break
        ladders.append(climb(unhealed_rungs(candidates, each, settings), budget, run_trial))
    return choose(Trials(settings.unpruned, unpruned_trial, tuple(ladders)), budget)
