"""The commands that the report prints."""

import shlex
from dataclasses import dataclass

from compress.records.cuts import Plan
from compress.records.prune_result import PruneResult

RUN = "."
"""Commands are written for the run's folder, so that a report holds no path of its maker's. In a
browser, the page puts its own folder in this place."""
_HEALING_MINUTES = 45


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str


def timed_without_its_gpu(proof: PruneResult, plan: Plan | None) -> bool:
    return plan is not None and plan.target == "cuda" and proof.benchmark.machine.startswith("CPU")


def _device(proof: PruneResult, plan: Plan | None) -> str:
    on_gpu = plan and plan.target == "cuda" and not timed_without_its_gpu(proof, plan)
    return " --device cuda" if on_gpu else ""


def export(plan_file: str, proof: PruneResult, plan: Plan | None) -> str:
    """The command that exports and checks a plan of the run, under the result's budget."""
    path = shlex.quote(f"{RUN}/{plan_file}")
    return f"compress prune {RUN} --plan {path} --budget {proof.budget:g}{_device(proof, plan)}"


def search(budget: float, proof: PruneResult, plan: Plan | None) -> str:
    """The command that searches again, for the same target."""
    target = " --target cuda" if timed_without_its_gpu(proof, plan) else ""
    return f"compress prune {RUN} --budget {budget:g}{target}{_device(proof, plan)}"


def next_steps(proof: PruneResult | None, plan: Plan | None) -> list[NextStep]:
    if proof is None:
        purpose = "Cut what a 1-point budget allows, export a bundle, and check it."
        return [NextStep(purpose, f"compress prune {RUN}")]
    if not proof.met:
        return [_after_a_miss(proof, plan)]
    steps = []
    if timed_without_its_gpu(proof, plan):
        command = f"{export('plan.json', proof, plan)} --device cuda"
        steps.append(NextStep("On a machine with a GPU, time it and check it there.", command))
    if proof.pruned_nothing:
        command = f"{search(proof.budget, proof, plan)} --heal {_HEALING_MINUTES}"
        steps.append(NextStep("Retrain, so that the budget allows some cuts.", command))
    purpose = "See it answer the built-in questions on your machine, or add --data for your own."
    command = f"compress evaluate {RUN}/bundle --limit 20{_device(proof, plan)}"
    return [*steps, NextStep(purpose, command)]


def _after_a_miss(proof: PruneResult, plan: Plan | None) -> NextStep:
    chosen = next((point for point in proof.ladder if point.chosen), None)
    if chosen is None and not proof.pruned_nothing:
        return NextStep("Search for a plan within the budget.", search(proof.budget, proof, plan))
    milder = [point for point in proof.ladder if chosen and point.divergence < chosen.divergence]
    if milder:
        fallback = max(milder, key=lambda point: point.divergence)
        if fallback.plan_file:
            purpose = f"Step back to the milder plan “{fallback.name}”."
            return NextStep(purpose, export(fallback.plan_file, proof, plan))
    if proof.pruned_nothing:
        purpose = 'Rounding alone cost this much. Set "precision" to "fp32" in plan.json, and run:'
        return NextStep(purpose, export("plan.json", proof, plan))
    purpose = "Search with a tighter budget, which leaves a margin."
    if proof.budget == 0:
        return NextStep("Take cuts out of plan.json, and run:", export("plan.json", proof, plan))
    return NextStep(purpose, search(proof.budget / 2, proof, plan))
