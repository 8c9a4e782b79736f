"""Deepening a plan: scoring the heads and channels that it has left, and cutting the least."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from compress.model.t5 import T5
from compress.progress import track
from compress.pruning.candidates import Head
from compress.pruning.measuring.sensitivities import Sensitivities
from compress.pruning.ranking.costs import Costs
from compress.pruning.ranking.greedy import merged, next_cuts
from compress.records.cuts import Cut, Plan, Shape
from compress.records.journal import Journal


@dataclass(frozen=True)
class Ranker:
    shape: Shape
    build: Callable[[Plan], T5]
    costs: Callable[[Plan], Costs]
    divergence: Callable[[Plan], float]
    sensitivities: Sensitivities
    journal: Journal

    def deepen(self, plan: Plan, saving: float, spared: Set[Head] | None) -> Plan:
        """Adds cuts to the plan until it reaches `saving`, and none of the `spared` heads."""
        key = ("rung", plan, saving) if spared is None else ("rung", plan, saving, sorted(spared))
        compute = partial(self._deepen, plan, saving, spared or frozenset())
        return self.journal.remember(key, Plan, compute)

    def _deepen(self, plan: Plan, saving: float, spared: Set[Head]) -> Plan:
        model, costs = self.build(plan), self.costs(plan)
        if costs.whole_sublayers:
            importance = self._ablation_importance(model, plan)
        else:
            importance = self._fisher_importance(model, plan, seed=round(1000 * saving))
        more = next_cuts(model, importance, costs, saving, spared)
        return plan.model_copy(update={"cuts": merged([*plan.cuts, *more])})

    def _fisher_importance(self, model: T5, plan: Plan, seed: int) -> dict[str, Tensor]:
        """Each unit's Fisher information. Cuts interact, so what is left is measured again."""
        unpruned = self.sensitivities.of_unpruned(plan.focus).fisher
        if not plan.healed and not any(cut.units for cut in plan.cuts):
            return unpruned
        pruned = self.sensitivities.fisher_of_pruned(model, plan.focus, seed)
        # It is summed over half as many questions, so the two count alike.
        return {name: 2 * fisher + unpruned[name] for name, fisher in pruned.items()}

    def _ablation_importance(self, model: T5, plan: Plan) -> dict[str, Tensor]:
        """The divergence that removing each sublayer alone causes, shared among its units.

        A gradient says little about so large a change.
        """
        importance = {}
        for sublayer in track(model.sublayers, "Weighing sublayers"):
            ablated = plan.only([Cut(module=sublayer.module, layers=[sublayer.layer])], plan.focus)
            units = self.shape.units(sublayer.module)
            importance[sublayer.name] = torch.full((2, units), self.divergence(ablated) / units)
        return importance
