"""From an analyzed run to a checked bundle. The slow parts are put together here, and only here."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compress.errors import CompressError
from compress.interventions.lab import SAMPLE, Lab
from compress.pruning.choice import Choice, frontier
from compress.pruning.comparisons.baselines import Controls, baseline_cuts, try_baselines
from compress.pruning.comparisons.paper_cuts import compare_with_paper
from compress.pruning.healing import HealedWeights, Healer
from compress.pruning.measuring.benchmark import benchmark_held_out
from compress.pruning.measuring.builder import PlanBuilder
from compress.pruning.measuring.divergence import DivergenceMeter
from compress.pruning.measuring.evaluator import Evaluator
from compress.pruning.measuring.samples import Samples, scaled_size
from compress.pruning.measuring.sensitivities import (
    SENSITIVITY_QUESTIONS,
    Sensitivities,
    can_refit,
)
from compress.pruning.measuring.timing import TIMED_QUESTIONS, Timer
from compress.pruning.plans import PlanSettings, PlanTools
from compress.pruning.ranking.costs import CostMeter
from compress.pruning.ranking.ranker import Ranker
from compress.pruning.search import search
from compress.pruning.verdict import Background, prove
from compress.records.cuts import Decoding, Device, Plan
from compress.records.journal import Journal
from compress.records.manifest import amend_manifest
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.training.calibration_data import CalibrationData
from compress.training.confidence.calibration import calibrate


@dataclass(frozen=True)
class PruneConfig:
    plan: Plan | None
    """Without one, a plan is searched for."""
    target: Device
    decoding: Decoding
    runs_on: Device
    """Where bundles are tried and timed."""
    budget: float
    """Points of accuracy that may be lost."""
    healing_minutes: float
    baselines: bool


class PruneJob:
    def __init__(self, lab: Lab, run: Run, config: PruneConfig) -> None:
        if not lab.choosing or not lab.held_out:
            raise CompressError("The data has one gold query only, so nothing can be held out.")
        self._lab, self._run, self._config = lab, run, config
        model, runs_on = lab.model, config.runs_on
        journal = Journal(run.work, f"{lab.journal.context} {lab.training_fingerprint} {lab.limit}")

        data = CalibrationData(lab.checkpoint, lab.training, journal, lab.subject.matching)
        samples = Samples(lab, data)
        questions = min(scaled_size(lab, SENSITIVITY_QUESTIONS), len(lab.training))
        sensitivities = Sensitivities(model, data, questions, journal)
        healed_weights = HealedWeights(run.healed)
        builder = PlanBuilder(lab, data, sensitivities.of_unpruned, healed_weights, journal)
        timer = Timer(builder.timing_bundle, samples, scaled_size(lab, TIMED_QUESTIONS), runs_on)
        divergence = DivergenceMeter(model, builder.build, samples, journal).divergence
        meter = CostMeter(
            model, samples.choosing_prompts, timer.milliseconds, builder.timing_bundle, journal
        )
        ranker = Ranker(model.shape, builder.build, meter.costs, divergence, sensitivities, journal)
        healer = Healer(model, builder.build, data, healed_weights, journal)

        self._samples, self._healed_weights, self._builder = samples, healed_weights, builder
        self._timer, self._cost_meter, self._healer = timer, meter, healer
        self._evaluator = Evaluator(lab, builder, divergence, runs_on, journal)
        self._plan_tools = PlanTools(ranker.deepen, healer.heal, meter.saving, divergence)
        self._benchmark = partial(benchmark_held_out, lab, builder.bundle, runs_on, run.work)

    def run(self) -> PruneResult:
        """Chooses a plan, exports it, checks it, and installs it in the run.

        The run's earlier results stay in place until the new bundle has been checked.
        """
        choice = self.choose()
        bundle = self.export(choice)
        background = self._background(choice)
        result = prove(
            self._lab, choice, self._config.budget, background, self._evaluator, self._benchmark
        )
        amend_manifest(bundle, verdict=result.verdict)
        self._run.install(bundle, choice.plan, result)
        self._builder.discard_bundles()
        return result

    def choose(self) -> Choice:
        """Searches for a plan, or takes the one that was given and heals it if asked to."""
        lab, config = self._lab, self._config
        if config.plan is not None:
            plan = config.plan.model_copy(update={"decoding": config.decoding})
            if config.healing_minutes:
                plan = self._healer.heal(plan, 60 * config.healing_minutes, "the plan")
            return Choice(plan, "the plan")
        settings = PlanSettings(
            unpruned=Plan(target=config.target, decoding=config.decoding, cuts=()),
            healing_minutes=config.healing_minutes,
            healed_folder=self._run.healed,
            training_questions=len(lab.training),
            can_refit=can_refit(lab.model),
            small_sample=min(len(lab.choosing), lab.size(SAMPLE)) < SAMPLE,
        )
        analysis = self._run.read_analysis()
        return search(analysis, config.budget, settings, self._plan_tools, self._evaluator.trial)

    def export(self, choice: Choice) -> Path:
        """Exports the chosen plan, with its confidence calibrated on the choosing half."""
        bundle = self._builder.bundle(choice.plan)
        outcomes = self._evaluator.outcomes(choice.name, choice.plan, self._lab.choosing)
        verdicts = self._evaluator.verdicts(choice.name, choice.plan, self._lab.choosing)
        features = [outcome.features for outcome in outcomes]
        correct = [verdict.passes(self._lab.metric) for verdict in verdicts]
        amend_manifest(bundle, confidence=calibrate(features, correct))
        return bundle

    def _background(self, choice: Choice) -> Background:
        lab, plan, speedups = self._lab, choice.plan, self._timer.speedups
        healing_seconds = self._healed_weights.seconds(plan.healed)
        return Background(
            frontier=frontier(choice, speedups),
            controls=self._controls(plan, healing_seconds),
            paper=compare_with_paper(lab, plan, self._run.other_plans, speedups),
            healing_seconds=healing_seconds,
            held_out_prompts=self._samples.prompts(lab.held_out, plan.focus),
        )

    def _controls(self, plan: Plan, healing_seconds: int) -> Controls:
        if not self._config.baselines:
            return Controls()
        costs, saving = self._cost_meter.costs(plan), self._cost_meter.saving(plan)
        return try_baselines(
            plan,
            baseline_cuts(self._lab.model, costs, saving),
            healing_seconds,
            self._healer.heal,
            self._evaluator.trial,
            self._timer.speedups,
        )
