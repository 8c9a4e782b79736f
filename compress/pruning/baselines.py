"""Plans that need no measuring, cut to save as much time as ours."""

from collections.abc import Callable

import torch
from torch import Tensor

from compress.model.hardware import device
from compress.model.surgery import prune
from compress.model.t5 import T5, Sublayer
from compress.pruning.costs import Costs
from compress.pruning.ranking import merged, next_cuts
from compress.records.cuts import Cut


def baselines(model: T5, costs: Costs, saving: float) -> dict[str, tuple[Cut, ...]]:
    chance = torch.Generator(device.current()).manual_seed(0)

    def by(score: Callable[[Sublayer], Tensor]) -> tuple[Cut, ...]:
        # Ranks within each sublayer, so that all of them lose a like share.
        prices = costs.of_units(model)
        importance = {
            sub.name: (score(sub).argsort().argsort() + 0.5)
            / len(sub.units)
            * prices[sub.name][:, None]
            for sub in model.sublayers
        }
        return merged(next_cuts(model, importance, costs, saving))

    return {
        "magnitude": by(
            lambda sub: sub.inputs[-1].flatten(1).norm(dim=1) * sub.output.flatten(1).norm(dim=1)
        ),
        "random": by(lambda sub: torch.rand(len(sub.units), generator=chance)),
        "layer dropping": _dropped_layers(model, costs, saving),
    }


def _dropped_layers(model: T5, costs: Costs, saving: float) -> tuple[Cut, ...]:
    """Whole layers of both stacks, odd ones first and the last ones last, as near `saving` as
    they come."""
    last = {"encoder": model.shape.encoder_layers - 1, "decoder": model.shape.decoder_layers - 1}
    order = sorted(
        {(sub.layer, sub.module.split(".")[0]) for sub in model.sublayers if sub.layer},
        key=lambda own: (own[0] == last[own[1]], own[0] % 2 == 0, own),
    )
    plans = [
        tuple(
            Cut(module=sub.module, layers=[sub.layer])
            for sub in model.sublayers
            if (sub.layer, sub.module.split(".")[0]) in order[:count]
        )
        for count in range(len(order) + 1)
    ]
    return min(plans, key=lambda cuts: abs(costs.saving(prune(model, cuts)) - saving))
