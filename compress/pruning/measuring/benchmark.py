"""Timing a bundle on the held-out half, beside the unpruned bundle and transformers."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from compress.bench import backends
from compress.bench.benchmark_run import BenchmarkRun, machine
from compress.interventions.lab import Lab
from compress.records.cuts import Device, Plan
from compress.records.timing import Benchmark
from compress.runtime.cores import default_threads

_UNPRUNED_QUESTIONS = 200
# transformers is slow, so it is timed on an eighth of the questions, within these bounds.
_MIN_TRANSFORMERS_QUESTIONS = 12
_MAX_TRANSFORMERS_QUESTIONS = 60


@dataclass(frozen=True)
class TimedAnswers:
    """The answers that are scored come from the calls that are timed."""

    benchmark: Benchmark
    answers: list[str]
    confidences: list[float]
    """Both are the bundle's, in the order of the held-out questions."""


def benchmark_held_out(
    lab: Lab, bundle: Callable[[Plan], Path], runs_on: Device, work: Path, plan: Plan
) -> TimedAnswers:
    """Has each system answer the held-out half. Temporary files go under `work`."""
    examples = [lab.examples[index] for index in lab.held_out]
    prompts = [lab.prompts[index] for index in lab.held_out]
    run = BenchmarkRun(examples, prompts, lab.vocabulary, runs_on)
    unpruned_questions = max(lab.reduced(_UNPRUNED_QUESTIONS), _MAX_TRANSFORMERS_QUESTIONS)
    transformers_questions = min(
        max(len(examples) // 8, _MIN_TRANSFORMERS_QUESTIONS),
        lab.reduced(_MAX_TRANSFORMERS_QUESTIONS),
    )
    with tempfile.TemporaryDirectory(dir=work) as folder:
        pruned = backends.bundle(backends.BUNDLE, bundle(plan))
        unpruned = backends.bundle(backends.UNPRUNED_BUNDLE, bundle(plan.only()))
        systems = [pruned, replace(unpruned, max_questions=unpruned_questions)]
        not_run = backends.blocked_by_prefix(lab.checkpoint)
        if not not_run:
            transformers = backends.transformers(lab.checkpoint, Path(folder), runs_on)
            systems.append(replace(transformers, max_questions=transformers_questions))
        timings = run.run(systems, [default_threads()] * len(systems))
        bundle_timings = timings[0]
        summaries = [
            run.summarise(system, system_timings, bundle_timings, lab.scorer)
            for system, system_timings in zip(systems, timings, strict=True)
        ]
    sample = f"the {len(examples):,} held-out questions, shuffled, each asked once"
    sample += backends.decoding_note(plan.decoding)
    return TimedAnswers(
        Benchmark(machine=machine(runs_on), sample=sample, systems=summaries, not_run=not_run),
        answers=run.in_given_order(bundle_timings.answers),
        confidences=run.in_given_order(bundle_timings.confidences),
    )
