"""From candidate cuts to plans.

Plans come in ladders. Each rung of a ladder cuts all that the one below does, and more. A plan's
*saving* is the share of the unpruned sublayers' time that its cuts save.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compress.pruning.candidates import CandidateCuts, Depth
from compress.records.cuts import Device, Focus, Plan

HEALED_SAVINGS: dict[Device, dict[float, float]] = {
    "cpu": {0.46: 0.3, 0.56: 0.35, 0.65: 0.35},
    "cuda": {0.3: 0.3, 0.43: 0.35, 0.55: 0.35},
}
"""Each healed rung's saving, with its share of the training time."""

Heal = Callable[[Plan, float, str], Plan]
"""Distils into a plan's model for some seconds, under a title."""


class Rung(NamedTuple):
    name: str
    plan: Plan
    cost: float = 0.0
    """What the analysis measured its cuts to cost, in nats a question."""


@dataclass(frozen=True)
class PlanSettings:
    unpruned: Plan
    """The plan with no cuts. It gives the bundle's target and decoding."""
    healing_minutes: float
    healed_folder: Path
    can_refit: bool


def unhealed_rungs(
    candidates: CandidateCuts, focus: Focus | None, settings: PlanSettings
) -> list[Rung]:
    """A rung with no cuts, and then one for each finding."""
    suffix = ""
    if focus:
        suffix = ", focused on columns" if focus.columns else ", focused on tables"
    rungs = [Rung(f"no cuts{suffix}", settings.unpruned.only(focus=focus))]
    for depth in candidates.depths:
        plan = settings.unpruned.only(depth.cuts, focus)
        plan = plan.model_copy(update={"refit": settings.can_refit})
        rungs.append(Rung(f"{depth.saving:.0%} cut{suffix}", plan, depth.cost))
    return rungs


def heal_rungs(
    candidates: CandidateCuts, focus: Focus | None, settings: PlanSettings, heal: Heal
) -> None:
    """Cuts and heals in turn, going on from the healed rung below, and saves each rung's plan."""
    plan = Plan(target=settings.unpruned.target, focus=focus, cuts=())
    for saving, time_share in HEALED_SAVINGS[plan.target].items():
        depth = _nearest(candidates.depths, saving)
        plan = plan.model_copy(update={"cuts": depth.cuts})
        plan = heal(plan, 60 * settings.healing_minutes * time_share, f"{depth.saving:.0%} cut")
        plan.save(settings.healed_folder / f"cut-{100 * depth.saving:02.0f}-{plan.healed}.json")


def healed_rungs(settings: PlanSettings) -> list[Rung]:
    """The healed plans for this target, whether this command or an earlier one healed them."""
    rungs = []
    for path in sorted(settings.healed_folder.glob("*.json")):
        plan = Plan.read(path).model_copy(update={"decoding": settings.unpruned.decoding})
        if plan.target == settings.unpruned.target:
            rungs.append(Rung(f"healed/{path.name}", plan))
    return rungs


def _nearest(depths: Sequence[Depth], saving: float) -> Depth:
    return min(depths, key=lambda depth: abs(depth.saving - saving))
