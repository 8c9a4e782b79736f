"""From an analyzed run to a proved bundle."""

from dataclasses import dataclass

from compress.errors import CompressError
from compress.interventions.lab import Lab
from compress.pruning.comparisons import Controls, against_baselines
from compress.pruning.ladder import Ladder
from compress.pruning.plan_builder import PlanBuilder
from compress.pruning.search import Choice, search
from compress.pruning.trials import Trials
from compress.pruning.verdict import prove
from compress.records.cuts import Decoding, Device, Plan
from compress.records.manifest import amend_manifest
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.training.confidence.calibration import calibrate


@dataclass(frozen=True)
class PruneConfig:
    plan: Plan | None
    """Without one, a plan is searched for."""
    target: Device
    decoding: Decoding
    runs_on: Device
    budget: float
    minutes: float
    baselines: bool


def run_job(lab: Lab, run: Run, order: PruneConfig) -> PruneResult:
    """The run's earlier results stay in place until the new bundle has been checked."""
    if not lab.choosing or not lab.held_out:
        raise CompressError("The data has one gold query only, so nothing can be held out.")
    builder = PlanBuilder(lab, run, order.runs_on)
    trials = Trials(builder)
    ladder = Ladder(builder, trials, run.read_analysis())
    given, budget, minutes = order.plan, order.budget, order.minutes
    if given is None:
        plain = Plan(target=order.target, decoding=order.decoding, cuts=())
        choice = search(builder, trials, ladder, plain, budget, minutes)
    else:
        given = given.model_copy(update={"decoding": order.decoding})
        choice = Choice(
            ladder.heal(given, 60 * minutes, "the plan") if minutes else given, "the plan"
        )
    plan, bundle = choice.plan, builder.bundle(choice.plan)
    controls = against_baselines(builder, trials, ladder, plan) if order.baselines else Controls()
    outcomes = trials.outcomes(choice.name, plan, lab.choosing)
    right = [v.passes(lab.metric) for v in trials.verdicts(choice.name, plan, lab.choosing)]
    amend_manifest(bundle, confidence=calibrate([o.features for o in outcomes], right))
    proof = prove(builder, trials, choice, budget, controls)
    amend_manifest(bundle, verdict=proof.verdict)
    run.install(bundle, choice.plan, proof)
    builder.discard_bundles()
    return proof
