"""From an analyzed run to a checked bundle. The slow parts are put together here, and only here."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compress.interventions.lab import Lab
from compress.interventions.savings import Workload
from compress.pruning.candidates import candidate_cuts
from compress.pruning.choice import Choice, frontier
from compress.pruning.comparisons.baselines import Controls, baseline_cuts, try_baselines
from compress.pruning.comparisons.paper_cuts import compare_with_paper
from compress.pruning.comparisons.parts import time_parts
from compress.pruning.healing import HealedWeights, Healer
from compress.pruning.measuring.benchmark import benchmark_held_out
from compress.pruning.measuring.builder import PlanBuilder
from compress.pruning.measuring.evaluator import Evaluator
from compress.pruning.measuring.timing import TIMED_QUESTIONS, Timer
from compress.pruning.plans import PlanSettings
from compress.pruning.search import search
from compress.pruning.verdict import Background, prove
from compress.records.cuts import Decoding, Device, Plan
from compress.records.manifest import amend_manifest
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.training.calibrated import CalibratedModel
from compress.training.confidence.calibration import calibrate
from compress.training.sensitivities import can_refit

_TAYLOR_QUESTIONS = 128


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
        lab.check_halves()
        self._lab, self._run, self._config = lab, run, config
        self._calibrated = calibrated = CalibratedModel(lab)
        self._healed_weights = HealedWeights(run.healed)
        self._builder = builder = PlanBuilder(lab, calibrated, self._healed_weights)
        timed = lab.sample(calibrated.pool, lab.reduced(TIMED_QUESTIONS))
        answered = partial(calibrated.answered, timed)
        self._timer = Timer(builder.timing_bundle, answered, config.runs_on)
        self._healer = Healer(
            lab.model, builder.build, calibrated.data, self._healed_weights, calibrated.journal
        )
        self._evaluator = Evaluator(lab, builder, calibrated, config.runs_on)
        self._benchmark = partial(benchmark_held_out, lab, builder.bundle, config.runs_on, run.work)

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
            return Choice(self._healer.given(plan, config.healing_minutes), "the plan")
        settings = PlanSettings(
            unpruned=Plan(target=config.target, decoding=config.decoding, cuts=()),
            healing_minutes=config.healing_minutes,
            healed_folder=self._run.healed,
            can_refit=can_refit(lab.model),
        )
        candidates = candidate_cuts(self._run.read_analysis().cut_findings, config.target)
        return search(candidates, config.budget, settings, self._healer.heal, self._evaluator.trial)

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
            frontier=frontier(choice, speedups, self._run.other_plans),
            controls=self._controls(plan, healing_seconds),
            speedups=time_parts(plan, speedups),
            paper_cuts=compare_with_paper(lab, plan, self._run.other_plans, speedups),
            healing_seconds=healing_seconds,
            held_out_prompts=self._calibrated.prompts(lab.held_out, plan.focus),
        )

    def _controls(self, plan: Plan, healing_seconds: int) -> Controls:
        if not self._config.baselines:
            return Controls()
        from compress.pruning.comparisons.importance import library_importance  # Slow to import.

        lab, calibrated = self._lab, self._calibrated
        batches = calibrated.data.batches(lab.reduced(_TAYLOR_QUESTIONS), 0, plan.focus)
        workload = Workload.of(calibrated.prompts(lab.choosing, plan.focus))
        return try_baselines(
            plan,
            baseline_cuts(lab.model, plan, library_importance(lab.checkpoint, batches), workload),
            healing_seconds,
            self._healer.heal,
            partial(self._evaluator.trial, held_out=True),
            self._timer.speedups,
        )
