"""Ladders of plans, each rung of which cuts all that the one below does, and more."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import cycle

import torch
from torch import Tensor

from compress.interventions import sensitivity
from compress.interventions.lab import SAMPLE
from compress.model.batches import Batch
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.progress import track
from compress.pruning import healed_weights as healed
from compress.pruning.costs import Costs
from compress.pruning.plan_builder import PlanBuilder
from compress.pruning.ranking import merged, next_cuts
from compress.pruning.trials import Trials
from compress.records.analysis import Analysis, Condition
from compress.records.cuts import Cut, Device, Plan
from compress.records.paths import CLEAN, REDUNDANT, condition, worst_drop
from compress.training import distillation
from compress.training.loop import Schedule, train
from compress.training.trainable import Whole, trained

SAVINGS: dict[Device, tuple[float, ...]] = {
    "cpu": (0.1, 0.17, 0.24, 0.31, 0.38, 0.45, 0.55, 0.65),
    "cuda": (0.03, 0.08, 0.13, 0.2, 0.3, 0.4),
}
"""Each rung's share of the sublayers' time, without healing."""
HEALED_SAVINGS: dict[Device, dict[float, float]] = {
    "cpu": {0.42: 0.3, 0.54: 0.35, 0.64: 0.35},
    "cuda": {0.12: 0.4, 0.25: 0.3, 0.4: 0.3},
}
"""The same with healing, each with its share of the training time."""
_QUESTIONS_A_SEED = 240


class Ladder:
    """Of the analysis it reads only the choosing half."""

    def __init__(self, builder: PlanBuilder, trials: Trials, analysis: Analysis) -> None:
        self._builder, self._trials, self._studies = builder, trials, analysis.studies
        self._clean, self._journal = builder.model, builder.journal
        self._costs = cache(partial(Costs, builder))

    def costs(self, plan: Plan) -> Costs:
        return self._costs(plan.only(focus=plan.focus))

    def saving(self, plan: Plan) -> float:
        return self.costs(plan).saving(prune(self._clean, plan.cuts))

    def unhealed(self, base: Plan) -> Iterator[tuple[str, Plan]]:
        cached = self._cache_cut(base)
        needed = {
            (f"{cut.module}.{cut.layers[0]}", cut.heads[0])
            for row in (self._studies["heads"].rows if "heads" in self._studies else ())
            for cut in row.cuts
            if cut.heads and not self._redundant("heads", row)
        }
        below = plan = base.model_copy(
            update={"refit": self._builder.can_refit and base.target == "cpu"}
        )
        lab = self._builder.lab
        few = (
            min(len(lab.choosing), lab.size(SAMPLE)) < SAMPLE
        )  # Too few to tell close rungs apart.
        for saving in SAVINGS[base.target][:: 1 + few]:
            cuts = plan.cuts
            if cached and cached not in cuts and self._cache_pays(cached, below, plan):
                cuts = (cached, *cuts)
            start = plan.model_copy(update={"cuts": cuts})
            climb = partial(self.climb, start, saving, needed)
            below, plan = (
                plan,
                self._journal.remember(("rung", start, saving, sorted(needed)), Plan, climb),
            )
            yield f"{saving:.0%} cut", plan

    def healed(self, minutes: float, base: Plan) -> Iterator[tuple[str, Plan]]:
        """Each rung goes on from the healed rung below."""
        cached = self._cache_cut(base)
        plan = base.only([cached] if cached else [], base.focus)
        for saving, share in HEALED_SAVINGS[base.target].items():
            climb = partial(self.climb, plan, saving, set())
            cut = self._journal.remember(("rung", plan, saving), Plan, climb)
            plan = self.heal(cut, 60 * minutes * share, f"{saving:.0%} cut")
            yield f"cut-{100 * saving:.0f}", plan

    def climb(self, plan: Plan, saving: float, spared: set[tuple[str, int]]) -> Plan:
        """Cuts interact, so what is left is weighed again before more of it goes."""
        model, costs = self._builder.build(plan), self.costs(plan)
        weigh = self._harm if costs.whole_sublayers else self._fisher
        more = next_cuts(model, weigh(model, plan, saving), costs, saving, spared)
        return plan.model_copy(update={"cuts": merged([*plan.cuts, *more])})

    def heal(self, plan: Plan, seconds: float, title: str) -> Plan:
        builder, folder = self._builder, self._builder.run.healed
        checkpoint = self._journal.path(("healing", plan, round(seconds)), ".checkpoint")
        name = checkpoint.stem[:12]
        if not (folder / f"{name}.safetensors").exists():
            model = builder.build(
                plan.model_copy(update={"refit": not plan.healed and plan.target == "cpu"})
            )
            common = torch.tensor(builder.calibration_data.draft_model.tokens)

            def lessons(number: int) -> list[tuple[Batch, bool]]:
                seed = int(name, 16) + number
                batches = builder.calibration_data.batches(_QUESTIONS_A_SEED, seed, plan.focus)
                # A step with the teacher takes half as long again.
                return list(zip(batches, cycle((True, False))))

            weights = Whole(model)
            schedule = Schedule(max(round(seconds), 1), f"Healing: {title}", checkpoint)
            train(weights, partial(distillation.loss, self._clean, common), lessons, schedule)
            total = healed.seconds(folder, plan.healed) + round(seconds)
            healed.save(trained(weights), folder, name, total)
            checkpoint.unlink(missing_ok=True)
        return plan.model_copy(update={"healed": name, "refit": False})

    def _fisher(self, model: T5, plan: Plan, saving: float) -> dict[str, Tensor]:
        clean, size = self._builder.sensitivity(plan.focus).fisher, self._builder.calibration_size
        if not plan.healed and not any(cut.units for cut in plan.cuts):
            return clean
        batches = self._builder.calibration_data.batches(
            size // 2 + 1, round(1000 * saving), plan.focus
        )
        fresh = sensitivity.measure(model, track(batches, "Weighing what is left"), moments=False)
        return {name: 2 * own + clean[name] for name, own in fresh.fisher.items()}

    def _harm(self, model: T5, plan: Plan, saving: float) -> dict[str, Tensor]:
        """A gradient says little about a whole sublayer, so each is really taken out."""
        harm = {}
        for sub in track(model.sublayers, "Weighing sublayers"):
            alone = plan.only([Cut(module=sub.module, layers=[sub.layer])], plan.focus)
            units = self._clean.shape.units(sub.module)
            harm[sub.name] = torch.full((2, units), self._trials.divergence(alone) / units)
        return harm

    def _cache_cut(self, base: Plan) -> Cut | None:
        """S→T in the first layers, as far up as each is redundant. It lets the schema be cached,
        unless a focus gives each question a schema of its own."""
        shape, depth = self._clean.shape, 0
        while depth < shape.encoder_layers and self._redundant(
            "attention", condition(shape, "encoder S→T", depth)
        ):
            depth += 1
        return (
            Cut(module="encoder.self", layers=range(depth), queries="S", keys="T")
            if depth and not base.focus and base.target == "cpu"
            else None
        )

    def _redundant(self, name: str, cut: Condition) -> bool:
        if name not in self._studies:
            return False
        study = self._studies[name]
        return worst_drop(study.row(CLEAN).choosing, study.row(cut).choosing) <= REDUNDANT

    def _cache_pays(self, cached: Cut, below: Plan, plan: Plan) -> bool:
        """Once it costs less divergence for the time that it saves than the last rung did."""

        def saving(*cuts: Cut) -> float:
            return self.saving(Plan(cuts=cuts))

        divergence, reached = self._trials.divergence, saving(*plan.cuts)
        own = divergence(Plan(cuts=[cached])) * (reached - saving(*below.cuts))
        return own < (divergence(plan) - divergence(below)) * (saving(cached, *plan.cuts) - reached)
