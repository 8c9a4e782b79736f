"""From candidate cuts to plans.

Plans come in ladders. Each rung of a ladder cuts all that the one below does, and more. A plan's
*saving* is the share of the unpruned sublayers' time that its cuts save.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compress.pruning.candidates import CandidateCuts, Head
from compress.records.cuts import Cut, Device, Focus, Plan

SAVINGS: dict[Device, tuple[float, ...]] = {
    "cpu": (0.1, 0.17, 0.24, 0.31, 0.38, 0.45, 0.55, 0.65),
    "cuda": (0.03, 0.08, 0.13, 0.2, 0.3, 0.4),
}
"""Each rung's saving, without healing."""
HEALED_SAVINGS: dict[Device, dict[float, float]] = {
    "cpu": {0.42: 0.3, 0.54: 0.35, 0.64: 0.35},
    "cuda": {0.12: 0.4, 0.25: 0.3, 0.4: 0.3},
}
"""Each healed rung's saving, with its share of the training time."""
MIN_QUESTIONS_TO_FOCUS = 500
"""The linker that filters the schema needs this many training questions to learn from."""
_FOCUS = Focus(tables=0.04, columns=0)
_HEALED_FOCUS = Focus(tables=0.05, columns=0.025)


class Rung(NamedTuple):
    name: str
    plan: Plan


@dataclass(frozen=True)
class Ladder:
    rungs: Iterable[Rung]
    """Without healing, the first has no cuts, and each is only made when it is asked for."""
    healed: bool = False


@dataclass(frozen=True)
class PlanSettings:
    unpruned: Plan
    """The plan with no cuts. It gives the bundle's target and decoding."""
    healing_minutes: float
    healed_folder: Path
    training_questions: int
    can_refit: bool
    small_sample: bool
    """The choosing half's sample is too small to tell close rungs apart."""


@dataclass(frozen=True)
class PlanTools:
    """The slow work that making plans calls for."""

    deepen: Callable[[Plan, float, frozenset[Head] | None], Plan]
    """Adds cuts to a plan until it reaches a saving, and spares any heads that are given."""
    heal: Callable[[Plan, float, str], Plan]
    """Distils into a plan's model for some seconds, under a title."""
    saving: Callable[[Plan], float]
    divergence: Callable[[Plan], float]


def plan_ladders(
    candidates: CandidateCuts, settings: PlanSettings, tools: PlanTools
) -> list[Ladder]:
    """The ladders in order of preference: healed, with a focus, and with whole schemas."""
    unpruned = settings.unpruned
    # A GPU takes no longer over a whole schema.
    can_focus = unpruned.target == "cpu" and settings.training_questions >= MIN_QUESTIONS_TO_FOCUS
    if settings.healing_minutes:
        base = Plan(target=unpruned.target, focus=_HEALED_FOCUS if can_focus else None, cuts=())
        _heal_rungs(base, candidates, settings, tools)
    ladders = [Ladder(_saved_rungs(settings.healed_folder, unpruned), healed=True)]
    if can_focus:
        focused = unpruned.only(focus=_FOCUS)
        ladders.append(Ladder(_unhealed_rungs(focused, candidates, settings, tools)))
    ladders.append(Ladder(_unhealed_rungs(unpruned, candidates, settings, tools)))
    return ladders


def _heal_rungs(
    base: Plan, candidates: CandidateCuts, settings: PlanSettings, tools: PlanTools
) -> None:
    """Cuts and heals in turn, going on from the healed rung below, and saves each rung's plan."""
    cache_cut = _usable_cache_cut(candidates, base)
    plan = base.only([cache_cut] if cache_cut else [], base.focus)
    for saving, time_share in HEALED_SAVINGS[base.target].items():
        plan = tools.deepen(plan, saving, None)
        plan = tools.heal(plan, 60 * settings.healing_minutes * time_share, f"{saving:.0%} cut")
        plan.save(settings.healed_folder / f"cut-{100 * saving:.0f}-{plan.healed}.json")


def _saved_rungs(folder: Path, unpruned: Plan) -> Iterator[Rung]:
    """The healed plans for this target, whether this command or an earlier one healed them."""
    for path in sorted(folder.glob("*.json")):
        plan = Plan.read(path).model_copy(update={"decoding": unpruned.decoding})
        if plan.target == unpruned.target:
            yield Rung(f"healed/{path.name}", plan)


def _unhealed_rungs(
    base: Plan, candidates: CandidateCuts, settings: PlanSettings, tools: PlanTools
) -> Iterator[Rung]:
    suffix = ", focused" if base.focus else ""
    yield Rung(f"no cuts{suffix}", base)

    savings = SAVINGS[base.target]
    if settings.small_sample:
        savings = savings[1::2] or savings
    cache_cut = _usable_cache_cut(candidates, base)
    below = plan = base.model_copy(update={"refit": settings.can_refit and base.target == "cpu"})
    for saving in savings:
        cuts = plan.cuts
        if cache_cut and cache_cut not in cuts and _cache_pays(cache_cut, below, plan, tools):
            cuts = (cache_cut, *cuts)
        below = plan
        plan = tools.deepen(plan.model_copy(update={"cuts": cuts}), saving, candidates.needed_heads)
        yield Rung(f"{saving:.0%} cut{suffix}", plan)


def _usable_cache_cut(candidates: CandidateCuts, base: Plan) -> Cut | None:
    """Only a CPU bundle caches schemas, and a focus gives each question a schema of its own."""
    if base.focus or base.target != "cpu":
        return None
    return candidates.schema_cache_cut


def _cache_pays(cache_cut: Cut, below: Plan, plan: Plan, tools: PlanTools) -> bool:
    """Whether the cut costs less divergence for its saving than the step from `below` did."""
    reached = tools.saving(Plan(cuts=plan.cuts))
    cache_divergence = tools.divergence(Plan(cuts=[cache_cut]))
    step_saving = reached - tools.saving(Plan(cuts=below.cuts))
    step_divergence = tools.divergence(plan) - tools.divergence(below)
    cache_saving = tools.saving(Plan(cuts=(cache_cut, *plan.cuts))) - reached
    # The two ratios are cross-multiplied, since either saving can be zero.
    return cache_divergence * step_saving < step_divergence * cache_saving
