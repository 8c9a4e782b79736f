"""What each head and channel costs in time, measured on this machine."""

from collections.abc import Sequence
from statistics import fmean
from typing import get_args

import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.export.encoder import cached_depth
from compress.model.t5 import T5
from compress.pruning.workshop import Workshop
from compress.records.cuts import Cut, Module, Plan

_LEAST_SHARE = 0.02
"""No module is taken to cost less of the whole than this, however noisy its timing was."""


def cache_hits(prompts: Sequence[Prompt]) -> float:
    """Matched values are part of the schema's text, so not every question finds it cached."""
    return 1 - len({tuple(p.ids[p.text_length :]) for p in prompts}) / len(prompts)


class Costs:
    def __init__(self, workshop: Workshop) -> None:
        prompts = [workshop.lab.prompts[index] for index in workshop.lab.choosing]
        self._text = fmean(p.text_length for p in prompts) / fmean(len(p.ids) for p in prompts)
        self._misses = 1 - cache_hits(prompts)
        self._unit = workshop.journal.remember(
            "costs", dict[Module, float], lambda: _unit_times(workshop)
        )
        self._whole = self._total(workshop.model)

    def of_units(self, model: T5) -> dict[str, Tensor]:
        """By sublayer, [section]: the milliseconds that one unit takes."""
        cached = model.encoder.sublayers[: cached_depth(model)]
        costs = {}
        for sub in model.sublayers:
            schema = (1 - self._text) * (self._misses if sub in cached else 1)
            shares = [self._text, schema] if sub.module.startswith("encoder") else [1.0, 0.0]
            costs[sub.name] = self._unit[sub.module] * torch.tensor(shares)
        return costs

    def saving(self, model: T5) -> float:
        """The share of the clean sublayers' time that this pruned model saves."""
        return 1 - self._total(model) / self._whole

    def milliseconds(self, saving: float) -> float:
        return saving * self._whole

    def _total(self, model: T5) -> float:
        costs = self.of_units(model)
        return sum(float((sub.serves * costs[sub.name]).sum()) for sub in model.sublayers)


def _unit_times(workshop: Workshop) -> dict[Module, float]:
    """Each module is cut down to one unit a layer, and the bundle timed."""
    shape, modules = workshop.model.shape, get_args(Module)
    counts = [shape.layers(module) * max(shape.units(module) - 1, 1) for module in modules]
    cuts = [Cut.removing(m, range(shape.layers(m)), range(1, shape.units(m))) for m in modules]
    clean, *times = workshop.work_times([Plan(cuts=[cut]) for cut in cuts])
    return {
        module: max(clean - time, _LEAST_SHARE * clean) / count
        for module, time, count in zip(modules, times, counts, strict=True)
    }
