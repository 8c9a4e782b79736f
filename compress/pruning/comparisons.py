"""What a plan is set beside in the report: the paper's cuts, and plans that need no analysis."""

from dataclasses import dataclass

import torch

from compress.interventions import measures
from compress.model.masks import mask
from compress.pruning import healed_weights as healed
from compress.pruning.baselines import baselines
from compress.pruning.ladder import Ladder
from compress.pruning.plan_builder import PlanBuilder
from compress.pruning.trials import Trials
from compress.records.cuts import Plan
from compress.records.paths import FUSION, condition
from compress.records.prune_result import Baseline, PaperCut

_FAMOUS = {
    "low-layer-s-to-t": ("S→T in the low layers", FUSION[0], "low"),
    "encoder-fusion": ("S→T in all layers: the whole schema is cached", FUSION[0], "all"),
    "decoder-fusion": ("cross-attention to the question", FUSION[1], "all"),
    "both-fusions": ("both: S→T, and cross-attention to the question", FUSION[2], "all"),
}


@dataclass(frozen=True)
class Controls:
    """What `--baselines` adds."""

    plans: tuple[Baseline, ...] = ()
    healed: Plan | None = None
    """The unpruned model, healed for as long as the plan was."""


def famous_cuts(builder: PlanBuilder, plan: Plan) -> tuple[tuple[PaperCut, ...], dict[str, float]]:
    """Each is measured, taken or not, and saved as a plan. The speed-ups of the plan's own parts
    are timed beside them, and come second."""
    model, folder = builder.model, builder.run.other_plans
    conditions = [condition(model.shape, path, scope) for _, path, scope in _FAMOUS.values()]
    plans = [plan.only(own.cuts) for own in conditions]
    attention = plan.only(cut for cut in plan.cuts if not cut.module.endswith(".ffn"))
    rows = measures.end_to_end(builder.lab, conditions, "The paper's cuts")
    parts = {"attention": attention, "cuts": plan.only(plan.cuts)}
    parts |= {"focus": plan.only(focus=plan.focus)} if plan.focus else {}
    speedups = builder.speedups([*plans, *parts.values()])
    folder.mkdir(exist_ok=True)
    cuts, masked = [], mask(model, plan.cuts)
    for (file, (name, _, _)), own, row, speedup in zip(
        _FAMOUS.items(), plans, rows, speedups, strict=False
    ):
        if not (path := folder / f"{file}.json").exists():
            own.save(path)
        pairs = zip(masked.sublayers, mask(masked, own.cuts).sublayers, strict=True)
        cuts.append(
            PaperCut(
                name=name,
                plan_file=f"{folder.name}/{path.name}",
                taken=all(torch.equal(before.blocked, after.blocked) for before, after in pairs),
                sample=row.sample,
                change=row.whole.change,
                speedup=speedup,
            )
        )
    return tuple(cuts), dict(zip(parts, speedups[len(plans) :], strict=True))


def against_baselines(builder: PlanBuilder, trials: Trials, ladder: Ladder, plan: Plan) -> Controls:
    """Each gets the same focus and refit as the plan, or as much healing as the plan had."""
    plans, seconds = {}, healed.seconds(builder.run.healed, plan.healed)
    for name, cuts in baselines(builder.model, ladder.costs(plan), ladder.saving(plan)).items():
        plans[name] = plan.model_copy(update={"cuts": cuts, "healed": None})
        if plan.healed:
            plans[name] = ladder.heal(plans[name], seconds, name)
    pairs = zip(plans.items(), builder.speedups(list(plans.values())), strict=True)
    return Controls(
        tuple(Baseline(**dict(trials.run(*named)), speedup=speedup) for named, speedup in pairs),
        ladder.heal(plan.only(), seconds, "the unpruned model") if plan.healed else None,
    )
