"""What each head and channel costs in time: measured on this CPU, or a GPU's kernel launches."""

from collections.abc import Sequence
from statistics import fmean
from typing import get_args

import onnx
import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.export.bundle.encoder import cached_depth
from compress.model.t5 import T5
from compress.pruning.plan_builder import PlanBuilder
from compress.records.cuts import Cut, Module, Plan
from compress.records.manifest import DECODER_GRAPH, ENCODER_GRAPH

_STEPS = 6
"""Of the decoder, for a usual answer with drafts."""
_MIN_SHARE = 0.02
"""No module is taken to cost less of the whole than this, however noisy its timing was."""


def cache_hits(prompts: Sequence[Prompt]) -> float:
    """Matched values are part of the schema's text, so not every question finds it cached."""
    return 1 - len({tuple(p.ids[p.text_length :]) for p in prompts}) / len(prompts)


class Costs:
    def __init__(self, builder: PlanBuilder, base: Plan) -> None:
        """For the target and the focus of `base`."""
        lab, focus = builder.lab, base.focus
        self.whole_sublayers = base.target == "cuda"
        """On a GPU, a narrower product takes as long. Only a sublayer that goes saves time."""
        prompts = [
            builder.calibration_data.focused(lab.prompts[index], focus) for index in lab.choosing
        ]
        self._text = fmean(p.text_length for p in prompts) / fmean(len(p.ids) for p in prompts)
        self._misses = 1 - cache_hits(prompts)
        measure = _unit_launches if self.whole_sublayers else _unit_times
        self._unit = builder.journal.remember(
            ("costs", base), dict[Module, float], lambda: measure(builder, base)
        )
        self._whole = self._total(builder.model)

    def of_units(self, model: T5) -> dict[str, Tensor]:
        """By sublayer, [section]: what one unit costs."""
        cached = model.encoder.sublayers[: 0 if self.whole_sublayers else cached_depth(model)]
        costs = {}
        for sub in model.sublayers:
            schema = (1 - self._text) * (self._misses if sub in cached else 1)
            shares = [self._text, schema] if sub.module.startswith("encoder") else [1.0, 0.0]
            costs[sub.name] = self._unit[sub.module] * torch.tensor(shares)
        return costs

    def saving(self, model: T5) -> float:
        """The share of the clean sublayers' time that this pruned model saves."""
        return 1 - self._total(model) / self._whole

    def amount(self, saving: float) -> float:
        return saving * self._whole

    def _total(self, model: T5) -> float:
        costs = self.of_units(model)
        return sum(float((sub.serves * costs[sub.name]).sum()) for sub in model.sublayers)


def _unit_times(builder: PlanBuilder, base: Plan) -> dict[Module, float]:
    """Each module is cut down to one unit a layer, and the bundle timed."""
    shape, modules = builder.model.shape, get_args(Module)
    counts = [shape.layers(module) * max(shape.units(module) - 1, 1) for module in modules]
    cuts = [Cut.removing(m, range(shape.layers(m)), range(1, shape.units(m))) for m in modules]
    plans = [base.only(own, base.focus) for own in ([], *([cut] for cut in cuts))]
    clean, *times = builder.work_times(plans)
    return {
        module: max(clean - time, _MIN_SHARE * clean) / count
        for module, time, count in zip(modules, times, counts, strict=True)
    }


def _unit_launches(builder: PlanBuilder, base: Plan) -> dict[Module, float]:
    folder, shape = builder.bundle(base, timing_only=True), builder.model.shape
    launches = dict.fromkeys(get_args(Module), 0)
    for name, runs in ((ENCODER_GRAPH, 1), (DECODER_GRAPH, _STEPS)):
        for node in onnx.load(folder / name, load_external_data=False).graph.node:
            module = node.name.partition("/")[0].rpartition(".")[0]
            if module in launches and node.op_type != "Identity":
                launches[module] += runs
    return {m: count / (shape.layers(m) * shape.units(m)) for m, count in launches.items()}
