"""From candidate cuts to plans.

Plans come in ladders. Each rung of a ladder cuts all that the one below does, and more. A plan's
*saving* is the share of the unpruned sublayers' time that its cuts save.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compress.pruning.candidates import CandidateCuts
from compress.records.cuts import Focus, Plan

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
