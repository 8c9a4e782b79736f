"""What each head and channel costs in time: measured on this CPU, or a GPU's kernel launches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import get_args

import onnx
import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.export.bundle.encoder import cached_depth
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.records.cuts import Cut, Focus, Module, Plan, Shape
from compress.records.journal import Journal
from compress.records.manifest import DECODER_GRAPH, ENCODER_GRAPH

_DECODER_STEPS = 6
"""For a usual answer, with speculative decoding."""
_MIN_SHARE = 0.02
"""No module is taken to cost less of the whole than this, however noisy its timing was."""


@dataclass(frozen=True)
class Costs:
    """A linear model of the sublayers' time, for one target and focus."""

    unpruned: T5
    per_unit: Mapping[Module, float]
    """What one head or channel costs."""
    question_share: float
    """Of an input's tokens. The rest are the schema's."""
    cache_miss_rate: float
    whole_sublayers: bool
    """On a GPU, a narrower product takes as long. Only a sublayer that goes saves time."""

    def of_units(self, model: T5) -> dict[str, Tensor]:
        """By sublayer name, [section]: what one unit costs for the question and for the schema."""
        cached = () if self.whole_sublayers else model.encoder.sublayers[: cached_depth(model)]
        costs = {}
        for sublayer in model.sublayers:
            shares = [1.0, 0.0]
            if sublayer.module.startswith("encoder"):
                schema_share = 1 - self.question_share
                if sublayer in cached:
                    schema_share *= self.cache_miss_rate
                shares = [self.question_share, schema_share]
            costs[sublayer.name] = self.per_unit[sublayer.module] * torch.tensor(shares)
        return costs

    def total(self, model: T5) -> float:
        costs = self.of_units(model)
        return sum(
            float((sublayer.serves * costs[sublayer.name]).sum()) for sublayer in model.sublayers
        )

    def saving(self, pruned: T5) -> float:
        """The share of the unpruned sublayers' time that this model saves."""
        return 1 - self.total(pruned) / self.total(self.unpruned)


class CostMeter:
    """Measures the costs once for each target and focus, and keeps them in the journal."""

    def __init__(
        self,
        unpruned: T5,
        prompts: Callable[[Focus | None], list[Prompt]],
        milliseconds: Callable[[Sequence[Plan]], list[float]],
        timing_bundle: Callable[[Plan], Path],
        journal: Journal,
    ) -> None:
        self._unpruned = unpruned
        self._prompts = prompts
        self._milliseconds = milliseconds
        self._timing_bundle = timing_bundle
        self._journal = journal
        self._costs = cache(self._measure)

    def costs(self, plan: Plan) -> Costs:
        return self._costs(plan.only(focus=plan.focus))

    def saving(self, plan: Plan) -> float:
        return self.costs(plan).saving(prune(self._unpruned, plan.cuts))

    def _measure(self, base: Plan) -> Costs:
        prompts = self._prompts(base.focus)
        question_tokens = fmean(prompt.text_length for prompt in prompts)
        input_tokens = fmean(len(prompt.ids) for prompt in prompts)
        per_unit = self._journal.remember(
            ("costs", base), dict[Module, float], partial(self._per_unit, base)
        )
        return Costs(
            unpruned=self._unpruned,
            per_unit=per_unit,
            question_share=question_tokens / input_tokens,
            cache_miss_rate=1 - cache_hit_rate(prompts),
            whole_sublayers=base.target == "cuda",
        )

    def _per_unit(self, base: Plan) -> dict[Module, float]:
        shape = self._unpruned.shape
        if base.target == "cuda":
            return unit_launches(shape, self._timing_bundle(base))
        return unit_times(shape, base, self._milliseconds)


def cache_hit_rate(prompts: Sequence[Prompt]) -> float:
    """The share of the prompts that find their schema cached.

    Matched values are part of the schema's text, so one database has several.
    """
    schemas = {tuple(prompt.ids[prompt.text_length :]) for prompt in prompts}
    return 1 - len(schemas) / len(prompts)


def unit_times(
    shape: Shape, base: Plan, milliseconds: Callable[[Sequence[Plan]], list[float]]
) -> dict[Module, float]:
    """Milliseconds per unit, from timing a bundle with each module cut to one unit a layer."""
    modules = get_args(Module)
    plans = [base.only([], base.focus)]
    for module in modules:
        cut = Cut.removing(module, range(shape.layers(module)), range(1, shape.units(module)))
        plans.append(base.only([cut], base.focus))
    unpruned_time, *times = milliseconds(plans)
    per_unit = {}
    for module, time in zip(modules, times, strict=True):
        removed_units = shape.layers(module) * max(shape.units(module) - 1, 1)
        per_unit[module] = max(unpruned_time - time, _MIN_SHARE * unpruned_time) / removed_units
    return per_unit


def unit_launches(shape: Shape, bundle: Path) -> dict[Module, float]:
    """Kernel launches per unit, from counting the nodes in the unpruned bundle's graphs."""
    launches = dict.fromkeys(get_args(Module), 0)
    for file, runs in ((ENCODER_GRAPH, 1), (DECODER_GRAPH, _DECODER_STEPS)):
        for node in onnx.load(bundle / file, load_external_data=False).graph.node:
            sublayer_name = node.name.partition("/")[0]
            module = sublayer_name.rpartition(".")[0]
            if module in launches and node.op_type != "Identity":
                launches[module] += runs
    return {
        module: count / (shape.layers(module) * shape.units(module))
        for module, count in launches.items()
    }
