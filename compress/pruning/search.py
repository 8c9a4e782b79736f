"""The search for the fastest plan that fits the accuracy budget on the choosing half."""

from compress.pruning.candidates import candidate_cuts
from compress.pruning.choice import Choice, choose
from compress.pruning.plans import PlanSettings, PlanTools, plan_ladders
from compress.pruning.trials import RunTrial, try_ladders
from compress.records.analysis import Analysis


def search(
    analysis: Analysis, budget: float, settings: PlanSettings, tools: PlanTools, run_trial: RunTrial
) -> Choice:
    """Chooses a plan from an analysis's findings. `budget` is in points of accuracy."""
    candidates = candidate_cuts(analysis)
    ladders = plan_ladders(candidates, settings, tools)
    trials = try_ladders(settings.unpruned, ladders, budget, run_trial)
    return choose(trials, budget, tools.saving)
