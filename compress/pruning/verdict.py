"""The exported bundle against the baseline, on the held-out half."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from compress.bench import backends
from compress.bench.benchmark_run import BenchmarkRun, machine
from compress.export.bundle.encoder import cached_depth
from compress.interventions.lab import Lab
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.pruning import healed_weights as healed
from compress.pruning.comparisons import Controls, famous_cuts
from compress.pruning.costs import cache_hits
from compress.pruning.plan_builder import PlanBuilder
from compress.pruning.search import Choice
from compress.pruning.trials import Trials
from compress.records.cuts import Plan
from compress.records.prune_result import Changed, Comparison, FocusEffect, Kept, PruneResult
from compress.records.scores import Verdict
from compress.records.timing import Benchmark
from compress.runtime.translator import default_threads
from compress.scoring.errors import classify
from compress.scoring.scorer import summarise
from compress.training.confidence.calibration import assess

_TRANSFORMERS_QUESTIONS = (12, 60)
"""It is slow, so it is timed on an eighth of the questions, within these bounds."""


def prove(
    builder: PlanBuilder, trials: Trials, choice: Choice, budget: float, controls: Controls
) -> PruneResult:
    lab, plan = builder.lab, choice.plan
    questions = lab.held_out + lab.choosing
    famous, parts = famous_cuts(builder, plan)
    clean = trials.baseline(plan, lab.held_out) + trials.baseline(plan, lab.choosing)
    benchmark, answers, confidences = _race(builder, plan)
    pruned = lab.score(lab.held_out, answers) + trials.verdicts(choice.name, plan, lab.choosing)
    count, model = len(lab.held_out), prune(lab.model, plan.cuts)
    held_out = _compare(lab, lab.held_out, clean[:count], pruned[:count])
    seen = [builder.calibration_data.focused(lab.prompts[i], plan.focus) for i in lab.held_out]

    def against_baseline(name: str, other: Plan) -> Comparison:
        verdicts = trials.verdicts(name, other, lab.held_out)
        return _compare(lab, lab.held_out, clean[:count], verdicts)

    return PruneResult(
        budget=budget,
        metric=lab.metric,
        same_help=True,
        pruned_nothing=not plan.cuts and not plan.focus,
        healing_minutes=healed.seconds(builder.run.healed, plan.healed) / 60,
        healed_baseline=controls.healed and against_baseline("healing alone", controls.healed),
        calibration=assess(confidences, [verdict.passes(lab.metric) for verdict in pruned[:count]]),
        decoding=plan.decoding,
        met=held_out.change.points >= -budget,
        proved=held_out.change.low >= -budget,
        too_few_questions=lab.change(lab.held_out, clean[:count], clean[:count]).low < -budget,
        held_out=held_out,
        whole=_compare(lab, questions, clean, pruned),
        changed=[
            Changed(
                question=lab.examples[index].question,
                database=lab.examples[index].schema.db_id,
                gold=lab.examples[index].query,
                clean=before.sql,
                pruned=after.sql,
                fixed=bool(after.passes(lab.metric)),
                errors=()
                if after.passes(lab.metric)
                else classify(lab.examples[index], after.sql, False),
            )
            for index, before, after in zip(lab.held_out, clean, pruned, strict=False)
            if before.passes(lab.metric) != after.passes(lab.metric)
        ],
        benchmark=benchmark,
        clean_parameters=lab.model.parameters,
        pruned_parameters=model.parameters,
        kept=_kept(lab.model, model),
        schema_cache_hits=cache_hits(seen)
        if cached_depth(model) and plan.target == "cpu"
        else None,
        attention_speedup=parts["attention"],
        cuts_speedup=parts["cuts"],
        focus=FocusEffect(
            speedup=parts["focus"],
            change=against_baseline("the focus alone", plan.only(focus=plan.focus)).change,
            tokens=fmean(len(lab.prompts[i].ids) for i in lab.held_out),
            kept=fmean(len(prompt.ids) for prompt in seen),
        )
        if plan.focus
        else None,
        ladder=choice.ladder,
        baselines=controls.plans,
        famous_cuts=famous,
    )


def _race(builder: PlanBuilder, plan: Plan) -> tuple[Benchmark, list[str], list[float]]:
    """The answers that are scored come, with their confidences, from the calls that are timed."""
    lab, (fewest, most) = builder.lab, _TRANSFORMERS_QUESTIONS
    race = BenchmarkRun(
        [lab.examples[index] for index in lab.held_out],
        lab.vocabulary,
        builder.runs_on,
        lab.subject.matching,
    )
    with tempfile.TemporaryDirectory(dir=builder.run.work) as folder:
        field = [
            backends.bundle(backends.BUNDLE, builder.bundle(plan)),
            replace(
                backends.bundle(backends.CLEAN_BUNDLE, builder.bundle(plan.only())),
                most_questions=max(builder.scaled(len(lab.held_out)), most),
            ),
        ]
        if not (not_run := backends.without_prefixes(lab.checkpoint)):
            transformers = backends.transformers(lab.checkpoint, Path(folder), builder.runs_on)
            field.append(
                replace(
                    transformers,
                    most_questions=min(max(len(lab.held_out) // 8, fewest), builder.scaled(most)),
                )
            )
        laps = race.run(field, [default_threads()] * len(field))
        systems = [
            race.summarise(*own, laps[0], lab.scorer) for own in zip(field, laps, strict=True)
        ]
    sample = f"the {len(lab.held_out):,} held-out questions, shuffled, each asked once"
    sample += backends.decoding_note(plan.decoding)
    turns = sorted(range(len(race.order)), key=race.order.__getitem__)
    answers = [laps[0].answers[turn] for turn in turns]
    return (
        Benchmark(
            machine=machine(builder.runs_on), sample=sample, systems=systems, not_run=not_run
        ),
        answers,
        [laps[0].confidences[turn] for turn in turns],
    )


def _compare(
    lab: Lab, questions: Sequence[int], clean: Sequence[Verdict], pruned: Sequence[Verdict]
) -> Comparison:
    change = lab.change(questions, clean, pruned, lab.metric)
    return Comparison(clean=summarise(clean), pruned=summarise(pruned), change=change)


def _kept(clean: T5, pruned: T5) -> list[Kept]:
    served = {sub.name: sub.serves.sum(0).tolist() for sub in pruned.sublayers}
    cached = {sub.name for sub in pruned.encoder.sublayers[: cached_depth(pruned)]}
    return [
        Kept(
            module=sub.module,
            layer=sub.layer,
            of=len(sub.units),
            for_question=served.get(sub.name, (0, 0))[0],
            for_schema=served.get(sub.name, (0, 0))[1],
            cached=sub.name in cached,
        )
        for sub in clean.sublayers
    ]
