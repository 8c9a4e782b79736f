"""Magnitude, Taylor and layer pruning, each cut to save as much time as the chosen plan."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from compress.interventions.savings import Workload
from compress.model.masks import mask
from compress.model.t5 import T5, Sublayer
from compress.pruning.plans import Heal
from compress.pruning.trials import RunTrial
from compress.records.cuts import Cut, Plan
from compress.records.prune_result import Baseline

_SHARES = 200
"""The steps in which a baseline's share of each sublayer is searched for."""

Saving = Callable[[Sequence[Cut]], float]


@dataclass(frozen=True)
class Controls:
    """What `--baselines` adds to the result."""

    baselines: tuple[Baseline, ...] = ()
    healed_unpruned: Plan | None = None
    """The unpruned model, healed for as long as the plan was."""


def try_baselines(
    plan: Plan,
    cuts_by_method: dict[str, tuple[Cut, ...]],
    healing_seconds: int,
    heal: Heal,
    run_trial: RunTrial,
    speedups: Callable[[Sequence[Plan]], list[float]],
) -> Controls:
    """Tries each method's cuts with the plan's focus, and its refit or as much healing."""
    plans = {}
    for method, cuts in cuts_by_method.items():
        plans[method] = plan.model_copy(update={"cuts": cuts, "healed": None})
        if plan.healed:
            plans[method] = heal(plans[method], healing_seconds, method)
    baselines = []
    for method, speedup in zip(plans, speedups(list(plans.values())), strict=True):
        trial = run_trial(method, plans[method])
        baselines.append(Baseline(**dict(trial), speedup=speedup, held_out=True))
    if not plan.healed:
        return Controls(tuple(baselines))
    return Controls(tuple(baselines), heal(plan.only(), healing_seconds, "the unpruned model"))


def baseline_cuts(
    model: T5, plan: Plan, importance: Mapping[str, Mapping[str, Tensor]], workload: Workload
) -> dict[str, tuple[Cut, ...]]:
    """By method, cuts of the unpruned `model` that save about as much as the plan's.

    `importance` has each method's score for each unit, by sublayer name.
    """

    def saving_of(cuts: Sequence[Cut]) -> float:
        return workload.saving(model, mask(model, cuts), plan.target)

    def on_cpu(cuts: Sequence[Cut]) -> float:
        # On a GPU no share of units saves anything, so these take as much work out of the model.
        return workload.saving(model, mask(model, cuts), "cpu")

    by_method = {
        method: _lowest_scoring(model, scores, on_cpu, on_cpu(plan.cuts))
        for method, scores in importance.items()
    }
    return by_method | {"layer dropping": _dropped_layers(model, saving_of, saving_of(plan.cuts))}


def _lowest_scoring(
    model: T5, scores: Mapping[str, Tensor], saving_of: Saving, saving: float
) -> tuple[Cut, ...]:
    """Cuts the same share of each sublayer's units, as torch-pruning does by default."""

    def cuts(step: int) -> tuple[Cut, ...]:
        found = []
        for sub in model.sublayers:
            count = min(round(step / _SHARES * len(sub.units)), len(sub.units) - 1)
            if lowest := sorted(scores[sub.name].argsort()[:count].tolist()):
                found.append(Cut.removing(sub.module, [sub.layer], lowest))
        return tuple(found)

    return cuts(bisect_left(range(_SHARES), saving, key=lambda step: saving_of(cuts(step))))


def _dropped_layers(model: T5, saving_of: Saving, saving: float) -> tuple[Cut, ...]:
    """Drops whole layers of both stacks, as near to `saving` as they come.

    Odd layers go first, a stack's last layer goes last, and its first layer stays.
    """
    last = {"encoder": model.shape.encoder_layers - 1, "decoder": model.shape.decoder_layers - 1}

    def layer_of(sublayer: Sublayer) -> tuple[int, str]:
        return sublayer.layer, sublayer.module.split(".")[0]

    def dropping_order(layer: tuple[int, str]) -> tuple[bool, bool, int, str]:
        index, stack = layer
        return index == last[stack], index % 2 == 0, index, stack

    droppable = {layer_of(sublayer) for sublayer in model.sublayers if sublayer.layer > 0}
    order = sorted(droppable, key=dropping_order)
    options = []
    for count in range(len(order) + 1):
        dropped = [sublayer for sublayer in model.sublayers if layer_of(sublayer) in order[:count]]
        options.append(
            tuple(Cut(module=sublayer.module, layers=[sublayer.layer]) for sublayer in dropped)
        )
    return min(options, key=lambda cuts: abs(saving_of(cuts) - saving))
