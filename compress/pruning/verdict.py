"""The verdict: the chosen bundle against the baseline, on the held-out half."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from compress.data.prompt import Prompt
from compress.interventions.lab import Lab
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.pruning.choice import Choice
from compress.pruning.comparisons.baselines import Controls
from compress.pruning.comparisons.parts import PartSpeedups
from compress.pruning.measuring.benchmark import TimedAnswers
from compress.pruning.measuring.evaluator import Evaluator
from compress.records.cuts import Plan
from compress.records.prune_result import (
    Changed,
    Comparison,
    FocusEffect,
    FrontierPoint,
    Kept,
    PaperCut,
    PruneResult,
)
from compress.records.scores import ErrorClass, Verdict
from compress.scoring.errors import classify
from compress.scoring.scorer import summarise
from compress.training.confidence.calibration import assess


@dataclass(frozen=True)
class Background:
    """What the result reports beside the verdict."""

    frontier: tuple[FrontierPoint, ...]
    controls: Controls
    paper_cuts: tuple[PaperCut, ...]
    speedups: PartSpeedups
    healing_seconds: int
    held_out_prompts: list[Prompt]
    """As the bundle sees them."""


def prove(
    lab: Lab,
    choice: Choice,
    budget: float,
    background: Background,
    evaluator: Evaluator,
    benchmark: Callable[[Plan], TimedAnswers],
) -> PruneResult:
    """Checks whether the choice keeps to the budget on questions that had no part in it."""
    plan = choice.plan
    baseline = evaluator.baseline_verdicts(plan, lab.held_out)
    baseline_on_all = baseline + evaluator.baseline_verdicts(plan, lab.choosing)
    timed = benchmark(plan)
    pruned = lab.score(lab.held_out, timed.answers)
    pruned_on_all = pruned + evaluator.verdicts(choice.name, plan, lab.choosing)
    held_out = compare(lab, lab.held_out, baseline, pruned)

    def against_baseline(name: str, other: Plan) -> Comparison:
        return compare(lab, lab.held_out, baseline, evaluator.verdicts(name, other, lab.held_out))

    controls, speedups = background.controls, background.speedups
    prompts = background.held_out_prompts
    healing_alone = focus_alone = None
    if controls.healed_unpruned:
        healing_alone = against_baseline("healing alone", controls.healed_unpruned)
    if plan.focus:
        focus_alone = FocusEffect(
            speedup=speedups.focus,
            change=against_baseline("the focus alone", plan.only(focus=plan.focus)).change,
            tokens=fmean(len(lab.prompts[index].ids) for index in lab.held_out),
            kept=fmean(len(prompt.ids) for prompt in prompts),
        )
    outcome = held_out.verdict(budget, lab.metric)
    model = prune(lab.model, plan.cuts)
    caches_schema = model.cached_depth > 0 and plan.target == "cpu"
    return PruneResult(
        budget=budget,
        metric=lab.metric,
        decoding=plan.decoding,
        met=outcome.met,
        proved=outcome.proved,
        too_few_questions=lab.change(lab.held_out, baseline, baseline).low < -budget,
        held_out=held_out,
        whole=compare(lab, lab.held_out + lab.choosing, baseline_on_all, pruned_on_all),
        changed=_changed_answers(lab, baseline, pruned),
        benchmark=timed.benchmark,
        clean_parameters=lab.model.parameters,
        pruned_parameters=model.parameters,
        kept=kept_units(lab.model, model),
        schema_cache_hits=_cache_hit_rate(model, prompts) if caches_schema else None,
        attention_speedup=speedups.attention,
        parts=speedups.parts,
        cuts_speedup=speedups.cuts,
        focus=focus_alone,
        ladder=background.frontier,
        points_per_nat=choice.points_per_nat,
        baselines=controls.baselines,
        famous_cuts=background.paper_cuts,
        same_help=True,
        pruned_nothing=not plan.cuts and not plan.focus,
        healing_minutes=background.healing_seconds / 60,
        healed_baseline=healing_alone,
        calibration=assess(timed.confidences, [verdict.passes(lab.metric) for verdict in pruned]),
    )


def compare(
    lab: Lab, questions: Sequence[int], baseline: Sequence[Verdict], pruned: Sequence[Verdict]
) -> Comparison:
    change = lab.change(questions, baseline, pruned, lab.metric)
    return Comparison(clean=summarise(baseline), pruned=summarise(pruned), change=change)


def _cache_hit_rate(model: T5, prompts: Sequence[Prompt]) -> float:
    """The share of the prompts that find their schema cached."""
    schemas = set()
    for prompt in prompts:
        whole = prompt.cached if model.cached_layers else None
        schemas.add(whole.ids if whole else tuple(prompt.ids[prompt.text_length :]))
    return 1 - len(schemas) / len(prompts)


def _changed_answers(
    lab: Lab, baseline: Sequence[Verdict], pruned: Sequence[Verdict]
) -> list[Changed]:
    """The held-out questions that pruning broke or fixed."""
    changed = []
    for index, before, after in zip(lab.held_out, baseline, pruned, strict=True):
        if before.passes(lab.metric) == after.passes(lab.metric):
            continue
        example = lab.examples[index]
        fixed = bool(after.passes(lab.metric))
        errors: Sequence[ErrorClass] = () if fixed else classify(example, after.sql, False)
        changed.append(
            Changed(
                question=example.question,
                database=example.schema.db_id,
                gold=example.query,
                clean=before.sql,
                pruned=after.sql,
                fixed=fixed,
                errors=errors,
            )
        )
    return changed


def kept_units(unpruned: T5, pruned: T5) -> list[Kept]:
    """What is left of each of the unpruned model's sublayers."""
    units_left = {sublayer.name: sublayer.serves.sum(0).tolist() for sublayer in pruned.sublayers}
    cached = {sublayer.name for sublayer in pruned.encoder.sublayers[: pruned.cached_depth]}
    kept = []
    for sublayer in unpruned.sublayers:
        for_question, for_schema = units_left.get(sublayer.name, (0, 0))
        kept.append(
            Kept(
                module=sublayer.module,
                layer=sublayer.layer,
                of=len(sublayer.units),
                for_question=for_question,
                for_schema=for_schema,
                cached=sublayer.name in cached,
            )
        )
    return kept
