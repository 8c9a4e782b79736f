"""Magnitude, random and layer pruning, each cut to save as much time as the chosen plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compress.model import device
from compress.model.surgery import prune
from compress.model.t5 import T5, Sublayer
from compress.pruning.ranking.costs import Costs
from compress.pruning.ranking.greedy import merged, next_cuts
from compress.pruning.trials import RunTrial
from compress.records.cuts import Cut, Plan
from compress.records.prune_result import Baseline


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
    heal: Callable[[Plan, float, str], Plan],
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
        baselines.append(Baseline(**dict(run_trial(method, plans[method])), speedup=speedup))
    if not plan.healed:
        return Controls(tuple(baselines))
    return Controls(tuple(baselines), heal(plan.only(), healing_seconds, "the unpruned model"))


def baseline_cuts(model: T5, costs: Costs, saving: float) -> dict[str, tuple[Cut, ...]]:
    """By method, the cuts that take the unpruned `model` to `saving`."""
    rng = torch.Generator(device.current()).manual_seed(0)

    def random_scores(sublayer: Sublayer) -> Tensor:
        return torch.rand(len(sublayer.units), generator=rng)

    return {
        "magnitude": _lowest_scoring(_magnitudes, model, costs, saving),
        "random": _lowest_scoring(random_scores, model, costs, saving),
        "layer dropping": _dropped_layers(model, costs, saving),
    }


def _magnitudes(sublayer: Sublayer) -> Tensor:
    return sublayer.inputs[-1].flatten(1).norm(dim=1) * sublayer.output.flatten(1).norm(dim=1)


def _lowest_scoring(
    score: Callable[[Sublayer], Tensor], model: T5, costs: Costs, saving: float
) -> tuple[Cut, ...]:
    """Cuts the units that score lowest in each sublayer, so that all lose a like share."""
    unit_costs = costs.of_units(model)
    importance = {}
    for sublayer in model.sublayers:
        quantiles = (score(sublayer).argsort().argsort() + 0.5) / len(sublayer.units)
        # `next_cuts` divides by the cost, which leaves the quantile.
        importance[sublayer.name] = quantiles * unit_costs[sublayer.name][:, None]
    return merged(next_cuts(model, importance, costs, saving))


def _dropped_layers(model: T5, costs: Costs, saving: float) -> tuple[Cut, ...]:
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
    return min(options, key=lambda cuts: abs(costs.saving(prune(model, cuts)) - saving))
