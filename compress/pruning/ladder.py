"""Ladders of plans, each rung of which cuts all that the one below does, and more."""

from collections.abc import Iterator
from functools import cached_property, partial

import torch

from compress.model.lab import SAMPLE
from compress.progress import track
from compress.pruning import distillation, healed, healing, sensitivity
from compress.pruning.costs import Costs
from compress.pruning.ranking import merged, next_cuts
from compress.pruning.surgery import prune
from compress.pruning.trials import Trials
from compress.pruning.workshop import Workshop
from compress.records.analysis import Analysis, Condition
from compress.records.cuts import Cut, Plan
from compress.records.paths import CLEAN, REDUNDANT, condition, worst_drop

SAVINGS = (0.12, 0.2, 0.27, 0.34, 0.42, 0.5, 0.6, 0.7)
"""Each rung's share of the sublayers' time, without healing."""
HEALED_SAVINGS = (0.45, 0.55, 0.63, 0.7)
_QUESTIONS_A_SEED = 90


class Ladder:
    """Of the analysis it reads only the choosing half."""

    def __init__(self, workshop: Workshop, trials: Trials, analysis: Analysis) -> None:
        self._workshop, self._trials, self._studies = workshop, trials, analysis.studies
        self._clean, self._journal = workshop.model, workshop.journal

    @cached_property
    def costs(self) -> Costs:
        return Costs(self._workshop)

    def unhealed(self) -> Iterator[tuple[str, Plan]]:
        cache = self._cache_cut()
        needed = {
            (f"{cut.module}.{cut.layers[0]}", cut.heads[0])
            for row in (self._studies["heads"].rows if "heads" in self._studies else ())
            for cut in row.cuts
            if cut.heads and not self._redundant("heads", row)
        }
        below = plan = Plan(cuts=(), refit=self._workshop.can_refit)
        few = len(self._workshop.lab.choosing) < SAMPLE  # Too few to tell close rungs apart.
        for saving in SAVINGS[:: 1 + few]:
            cuts = plan.cuts
            if cache and cache not in cuts and self._cache_pays(cache, below, plan):
                cuts = (cache, *cuts)
            start = plan.model_copy(update={"cuts": cuts})
            climb = partial(self.climb, start, saving, needed)
            below, plan = (
                plan,
                self._journal.remember(("rung", start, saving, sorted(needed)), Plan, climb),
            )
            yield f"{saving:.0%} cut", plan

    def healed(self, minutes: float) -> Iterator[tuple[str, Plan]]:
        """Each rung goes on from the healed rung below, for an equal share of the time."""
        cache = self._cache_cut()
        plan = Plan(cuts=[cache] if cache else [])
        for saving in HEALED_SAVINGS:
            climb = partial(self.climb, plan, saving, set())
            cut = self._journal.remember(("rung", plan, saving), Plan, climb)
            plan = self.heal(cut, 60 * minutes / len(HEALED_SAVINGS), f"{saving:.0%} cut")
            yield f"cut-{100 * saving:.0f}", plan

    def climb(self, plan: Plan, saving: float, spared: set[tuple[str, int]]) -> Plan:
        """Cuts interact, so what is left is weighed again before more of it goes."""
        model, importance = self._workshop.build(plan), self._workshop.sensitivity.fisher
        if plan.healed or any(cut.units for cut in plan.cuts):
            size = self._workshop.calibration_size
            batches = self._workshop.batches(size // 3 + 1, seed=round(1000 * saving))
            fresh = sensitivity.measure(
                model, track(batches, "Weighing what is left"), moments=False
            )
            importance = {name: 2 * own + importance[name] for name, own in fresh.fisher.items()}
        more = next_cuts(model, importance, self.costs, saving, spared)
        return plan.model_copy(update={"cuts": merged([*plan.cuts, *more])})

    def heal(self, plan: Plan, seconds: float, title: str) -> Plan:
        workshop, folder = self._workshop, self._workshop.run.healed
        checkpoint = self._journal.path(("healing", plan, round(seconds)), ".checkpoint")
        name = checkpoint.stem[:12]
        if not (folder / f"{name}.safetensors").exists():
            model = workshop.build(plan.model_copy(update={"refit": not plan.healed}))
            common = torch.tensor(workshop.habits.tokens)
            seed = int(name, 16)
            trained = healing.train(
                model,
                lambda student, batch: distillation.loss(student, self._clean, batch, common),
                lambda step: workshop.batches(_QUESTIONS_A_SEED, seed + step),
                max(round(seconds), 1),
                checkpoint,
                f"Healing: {title}",
            )
            healed.save(trained, folder, name, healed.seconds(folder, plan.healed) + round(seconds))
            checkpoint.unlink(missing_ok=True)
        return Plan(cuts=plan.cuts, healed=name, precision=plan.precision)

    def _cache_cut(self) -> Cut | None:
        """S→T in the first layers, as far up as each is redundant. It lets the schema be cached."""
        shape, depth = self._clean.shape, 0
        while depth < shape.encoder_layers and self._redundant(
            "attention", condition(shape, "encoder S→T", depth)
        ):
            depth += 1
        return (
            Cut(module="encoder.self", layers=range(depth), queries="S", keys="T")
            if depth
            else None
        )

    def _redundant(self, name: str, cut: Condition) -> bool:
        if name not in self._studies:
            return False
        study = self._studies[name]
        return worst_drop(study.row(CLEAN).choosing, study.row(cut).choosing) <= REDUNDANT

    def _cache_pays(self, cache: Cut, below: Plan, plan: Plan) -> bool:
        """Once it costs less divergence for the time that it saves than the last rung did."""

        def saving(*cuts: Cut) -> float:
            return self.costs.saving(prune(self._clean, cuts))

        divergence, reached = self._trials.divergence, saving(*plan.cuts)
        own = divergence(Plan(cuts=[cache])) * (reached - saving(*below.cuts))
        return own < (divergence(plan) - divergence(below)) * (saving(cache, *plan.cuts) - reached)
