"""The fastest plan that fits the accuracy budget on the choosing half."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from compress.pruning.ladder import Ladder
from compress.pruning.plan_builder import PlanBuilder
from compress.pruning.trials import Trials
from compress.records.cuts import Focus, Plan
from compress.records.prune_result import FrontierPoint, Trial

FOCUS_QUESTIONS = 500
_FOCUS = Focus(tables=0.04, columns=0)
_HEALED_FOCUS = Focus(tables=0.05, columns=0.025)
_POINTS_A_NAT = 0.7
"""The least that divergence is taken to cost without healing, so that a lucky or a small choosing
half cannot make deep cuts look free."""
_PAST_THE_BUDGET = 0.5
"""Points. The ladder goes on this far, to show what a larger budget would buy."""


@dataclass(frozen=True)
class Choice:
    plan: Plan
    name: str
    ladder: tuple[FrontierPoint, ...] = ()


def search(
    builder: PlanBuilder,
    trials: Trials,
    ladder: Ladder,
    plain: Plan,
    budget: float,
    minutes: float,
) -> Choice:
    """`plain` has no cuts, and says what the bundle is for."""
    folder, target = builder.run.healed, plain.target
    # A GPU takes no longer over a whole schema, and a linker needs many questions to learn from.
    focusing = target == "cpu" and len(builder.calibration_data.training) >= FOCUS_QUESTIONS
    if minutes:
        base = Plan(target=target, focus=_HEALED_FOCUS if focusing else None, cuts=())
        for name, plan in ladder.healed(minutes, base):
            plan.save(folder / f"{name}-{plan.healed}.json")

    def healed() -> Iterator[tuple[Plan, Trial]]:
        """Rungs that an earlier command healed are candidates too."""
        for path in sorted(folder.glob("*.json")):
            plan = Plan.read(path).model_copy(update={"decoding": plain.decoding})
            if plan.target == target:
                yield plan, trials.run(f"healed/{path.name}", plan)

    def unhealed(base: Plan, note: str) -> Iterator[tuple[Plan, Trial]]:
        climbed = {base: trials.run(f"no cuts{note}", base)}
        for name, plan in ladder.unhealed(base):
            climbed[plan] = trials.run(name + note, plan)
            if _expected(climbed)[plan] < -budget - _PAST_THE_BUDGET:
                break
        yield from climbed.items()

    tried, expected, fitting = {plain: trials.run("no cuts", plain)}, dict[Plan, float](), []
    focused = [unhealed(plain.only(focus=_FOCUS), ", focused")] * focusing
    for family in map(dict, (healed(), *focused, unhealed(plain, ""))):
        tried, expected = tried | family, expected | _expected(family)
        if fitting := [plan for plan in family if fits(family[plan], expected[plan], budget)]:
            break
    if fitting:
        # By the costs that were measured once, so that a second search makes the same choice.
        chosen = max(fitting, key=lambda plan: (bool(plan.focus), ladder.saving(plan)))
    elif tried[plain].change.points >= -budget:
        chosen = plain
    else:
        chosen = plain.model_copy(update={"precision": "fp32"})
    rungs = [
        FrontierPoint(
            **dict(trial),
            speedup=speedup,
            expected=expected.get(plan, trial.change.points),
            chosen=plan == chosen,
        )
        for (plan, trial), speedup in zip(tried.items(), builder.speedups(list(tried)), strict=True)
    ]
    return Choice(chosen, tried[chosen].name if chosen in tried else "no cuts, fp32", tuple(rungs))


def trend(trials: Sequence[Trial]) -> list[float]:
    """Each trial's change in accuracy, read off a line through all of them against divergence.

    One trial's own change is off by a point or so, and the luckiest would be chosen. The line may
    not rise: more divergence is never taken for a gain.
    """
    divergence = np.array([trial.divergence for trial in trials])
    points = np.array([trial.change.points for trial in trials])
    if len(set(divergence)) < 2:
        return points.tolist()
    return (points.mean() + _slope(trials) * (divergence - divergence.mean())).tolist()


def fits(trial: Trial, expected: float, budget: float) -> bool:
    """The margin is half a standard error, so a plan that changes many answers needs more room."""
    margin = min((trial.change.high - trial.change.low) / 8, 0.75 * budget)
    return trial.change.points >= -budget and expected >= margin - budget


def _expected(trials: dict[Plan, Trial]) -> dict[Plan, float]:
    """Without healing, a gain is taken for luck: a plan is charged for all its divergence."""
    cost = max(-_slope(list(trials.values())), _POINTS_A_NAT)
    # Healing also learns from the gold queries, so its divergence is not all harm.
    return {
        plan: points if plan.healed else min(points, -cost * trial.divergence)
        for (plan, trial), points in zip(trials.items(), trend(list(trials.values())), strict=True)
    }


def _slope(trials: Sequence[Trial]) -> float:
    """In points a nat."""
    divergence = [trial.divergence for trial in trials]
    if len(set(divergence)) < 2:
        return 0
    return min(np.polyfit(divergence, [trial.change.points for trial in trials], 1)[0], 0)
