"""From an analyzed run to a checked folder in another library's format.

That library answers every question, from the files as written: greedily, on whole schemas, and with
the model's own literals. The baseline has no more help than that.
"""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from compress import memory
from compress.bench import backends
from compress.bench.benchmark_run import BenchmarkRun, machine
from compress.bench.process import Backend
from compress.errors import CompressError
from compress.export.optimum import writer as optimum
from compress.export.stock import writer as stock
from compress.interventions.lab import Lab
from compress.model.surgery import check_sees_input
from compress.pruning.candidates import candidate_cuts
from compress.pruning.choice import Choice
from compress.pruning.healing import HealedWeights, Healer
from compress.pruning.job import PruneConfig
from compress.pruning.measuring.builder import PlanBuilder
from compress.pruning.plans import PlanSettings
from compress.pruning.search import search
from compress.pruning.verdict import compare, kept_units
from compress.records.analysis import CutFinding
from compress.records.cuts import LibraryFormat, Plan
from compress.records.export_result import ExportResult
from compress.records.journal import Journal
from compress.records.prune_result import Trial
from compress.records.run import Run
from compress.records.scores import Verdict
from compress.records.timing import Benchmark
from compress.runtime.cores import default_threads
from compress.training.calibrated import CalibratedModel
from compress.training.sensitivities import can_refit

_UNPRUNED_QUESTIONS = 60


class FormatJob:
    def __init__(
        self, lab: Lab, run: Run, config: PruneConfig, name: LibraryFormat, python: Path
    ) -> None:
        """`python` has the format's library."""
        lab.check_halves()
        if lab.model.shape.prefixed:
            raise CompressError(f"The {name} format has no place for the model's learned prefix.")
        self._lab, self._run, self._config, self._name, self._python = (
            lab,
            run,
            config,
            name,
            python,
        )
        self._calibrated = calibrated = CalibratedModel(lab, constants=name != "transformers")
        self._journal = Journal(run.work, f"{calibrated.journal.context} {name}")
        self._healed_weights = weights = HealedWeights(run.healed / name)
        self._builder = PlanBuilder(lab, calibrated, weights)
        self._healer = Healer(
            lab.model, self._builder.build, calibrated.data, weights, self._journal
        )

    def run(self, findings: Sequence[CutFinding]) -> tuple[Path, Plan, ExportResult]:
        """Chooses a plan from the format's findings, unless one was given, and checks it.

        Returns the folder of its files, with the plan and the result.
        """
        lab, budget = self._lab, self._config.budget
        choice = self._choose(findings)
        folder, baseline = self._export(choice.plan), self._baseline(lab.held_out)
        benchmark, answers = self._benchmark(folder)
        held_out = compare(lab, lab.held_out, baseline, lab.score(lab.held_out, answers))
        result = ExportResult(
            format=self._name,
            verdict=held_out.verdict(budget, lab.metric),
            source=lab.checkpoint.short_name,
            pretrained=lab.checkpoint.public_pretrained,
            data=lab.subject.data,
            input_format=lab.subject.input_format,
            names_database=lab.vocabulary.names_database,
            benchmark=benchmark,
            kept=kept_units(lab.model, self._builder.build(choice.plan)),
            trials=[tried.trial for tried in choice.tried],
            findings=findings,
            healing_minutes=self._healed_weights.seconds(choice.plan.healed) / 60,
        )
        return folder, choice.plan, result

    def discard_exports(self) -> None:
        for folder in self._run.work.glob(f"*.{self._name}"):
            shutil.rmtree(folder)

    def _choose(self, findings: Sequence[CutFinding]) -> Choice:
        config = self._config
        if config.plan is not None:
            return Choice(self._healer.given(config.plan, config.healing_minutes), "the plan")
        unpruned = Plan(cuts=(), precision="int8" if self._name == "optimum" else "fp32")
        settings = PlanSettings(
            unpruned,
            config.healing_minutes,
            self._healed_weights.folder,
            can_refit(self._lab.model),
        )
        candidates = candidate_cuts(findings, self._name)
        return search(candidates, config.budget, settings, self._healer.heal, self._trial)

    def _export(self, plan: Plan) -> Path:
        folder = self._journal.path(plan, f".{self._name}")
        if folder.exists():
            return folder
        unfinished = folder.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        model, checkpoint = self._builder.build(plan), self._lab.checkpoint
        check_sees_input(model)
        if self._name == "optimum":
            ranges = self._builder.range_batches(plan)
            optimum.export(model, checkpoint, plan.precision, ranges, unfinished)
        else:
            stock.export(model, checkpoint, unfinished)
        memory.release_freed()
        return unfinished.rename(folder)

    def _backend(self, folder: Path) -> Backend:
        return backends.exported(self._name, folder, self._python)

    def _questions(self, indices: list[int]) -> BenchmarkRun:
        lab = self._lab
        examples, prompts = [lab.examples[i] for i in indices], [lab.prompts[i] for i in indices]
        return BenchmarkRun(examples, prompts, lab.vocabulary, "cpu")

    def _baseline(self, questions: list[int]) -> list[Verdict]:
        return self._lab.score(questions, self._lab.answers((), questions))

    def _trial(self, name: str, plan: Plan) -> Trial:
        return self._journal.remember(("trial", name, plan), Trial, partial(self._try, name, plan))

    def _try(self, name: str, plan: Plan) -> Trial:
        lab, folder = self._lab, self._export(plan)
        backend, model = self._backend(folder), self._builder.build(plan)
        answers = self._questions(lab.choosing).answers(
            backend, default_threads(), f"Trying {name}"
        )
        pruned = lab.score(lab.choosing, answers)
        return Trial(
            name=name,
            parameters=model.parameters,
            size=sum(path.stat().st_size for path in backend.weights),
            divergence=self._calibrated.meter.divergences(model).mean() if plan.cuts else 0,
            change=lab.change(lab.choosing, self._baseline(lab.choosing), pruned, lab.metric),
        )

    def _benchmark(self, folder: Path) -> tuple[Benchmark, list[str]]:
        """Times the files on the held-out half, beside the library's own unpruned model."""
        lab, run = self._lab, self._questions(self._lab.held_out)
        with tempfile.TemporaryDirectory(dir=self._run.work) as scratch:
            unpruned = backends.transformers(lab.checkpoint, Path(scratch), "cpu")
            if self._name == "optimum":
                unpruned = backends.optimum_int8(unpruned, self._python)
            unpruned = replace(unpruned, max_questions=lab.reduced(_UNPRUNED_QUESTIONS))
            systems = [self._backend(folder), unpruned]
            timings = run.run(systems, [run.best_threads(s, default_threads()) for s in systems])
            summaries = [
                run.summarise(system, own, timings[0], lab.scorer)
                for system, own in zip(systems, timings, strict=True)
            ]
        sample = f"the {len(lab.held_out):,} held-out questions, shuffled, each asked once"
        benchmark = Benchmark(machine=machine("cpu"), sample=sample, systems=summaries)
        return benchmark, run.in_given_order(timings[0].answers)
