"""Where the minutes of healing go: to deeper cuts while accuracy holds, and else to the same ones.

No one depth suits all models and budgets. So healing runs in stages, each going on from the one
before, and each stage's trial decides how deep the next one cuts.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from compress.pruning.budget import LadderTrials, expected_changes, fits
from compress.pruning.candidates import Depth
from compress.pruning.plans import Heal, PlanSettings
from compress.pruning.trials import RunTrial
from compress.records.cuts import Focus, Plan

STAGES = 4
# How deep a plan is, as a share of what the last of the findings saves.
_FIRST_DEPTH = 0.6
_SHORT_STRIDE, _LONG_STRIDE = 0.075, 0.2


def heal_in_stages(
    depths: Sequence[Depth],
    focus: Focus | None,
    budget: float,
    settings: PlanSettings,
    heal: Heal,
    run_trial: RunTrial,
) -> None:
    """Cuts, heals and tries in turn, and saves each stage's plan."""
    plan = Plan(target=settings.unpruned.target, focus=focus, cuts=())
    seconds = 60 * settings.healing_minutes / STAGES
    deepest = depths[-1].saving
    depth = _nearest(depths, _FIRST_DEPTH * deepest)
    tried = {}
    for stage in range(1, STAGES + 1):
        title = f"{depth.saving:.0%} cut, stage {stage} of {STAGES}"
        plan = heal(plan.model_copy(update={"cuts": depth.cuts}), seconds, title)
        name = f"cut-{100 * depth.saving:02.0f}-stage-{stage}-{plan.healed}"
        path = settings.healed_folder / f"{name}.json"
        plan.save(path)
        tried[plan] = run_trial(_trial_name(path), _decoded(plan, settings))
        stride = _stride(tried, budget)
        deeper = [other for other in depths if other.saving > depth.saving]
        if stride and deeper:
            depth = _nearest(deeper, depth.saving + stride * deepest)


def try_healed(settings: PlanSettings, run_trial: RunTrial) -> LadderTrials:
    """Tries the healed plans for this target, whether this command or an earlier one healed them.

    Their names sort by depth, and then by stage.
    """
    tried = {}
    for path in sorted(settings.healed_folder.glob("*.json")):
        plan = _decoded(Plan.read(path), settings)
        if plan.target == settings.unpruned.target:
            tried[plan] = run_trial(_trial_name(path), plan)
    return tried


def _stride(tried: LadderTrials, budget: float) -> float:
    """None after a miss, and the long one where the last plan has a point to spare."""
    plan, trial = list(tried.items())[-1]
    expected = expected_changes(tried)[plan]
    if not fits(trial, expected, budget):
        return 0
    return _LONG_STRIDE if min(trial.change.points, expected) >= 1 - budget else _SHORT_STRIDE


def _trial_name(path: Path) -> str:
    """`cut-46-stage-1-WEIGHTS.json` is "46% cut, healed stage 1" in a report."""
    name = re.sub(r"^cut-(\d+)(-stage-\d+)?-\w+$", r"\1% cut, healed\2", path.stem)
    return name.replace("-", " ")


def _decoded(plan: Plan, settings: PlanSettings) -> Plan:
    return plan.model_copy(update={"decoding": settings.unpruned.decoding})


def _nearest(depths: Sequence[Depth], saving: float) -> Depth:
    return min(depths, key=lambda depth: abs(depth.saving - saving))
