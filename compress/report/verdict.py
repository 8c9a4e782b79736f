"""The outcome of a run in words and rows, shared by the terminal and the page."""

from compress.records.cuts import GREEDY
from compress.records.prune_result import Calibration, PruneResult
from compress.records.scores import Accuracy
from compress.records.timing import Benchmark

Rows = list[list[str]]
"""The first row is the header."""


def headline(proof: PruneResult) -> str:
    status = "missed" if not proof.met else "met and proved" if proof.proved else "met, not proved"
    return f"The {proof.budget:g}-point budget was {status}."


def sentences(proof: PruneResult) -> list[str]:
    held, (bundle, clean, *others) = proof.held_out, proof.benchmark.systems
    leads = [f"{clean.slowdown:.2f} times as fast as the unpruned model in the same runtime"]
    leads += [f"{other.slowdown:.1f} times as fast as {other.name}" for other in others]
    lines = []
    if proof.pruned_nothing:
        lines.append("Nothing was pruned: the bundle is the whole model, reading whole schemas.")
    lines += [
        f"On {held.clean.questions:,} held-out questions, {proof.metric} accuracy went from "
        f"{held.clean.of(proof.metric):.1f} to {held.pruned.of(proof.metric):.1f}: {held.change}.",
        f"The bundle answers in {bundle.mean:.1f} ms on average: {', and '.join(leads)}.",
    ]
    if proof.same_help:
        lines.append(
            "The baseline is the unpruned model in fp32, with the bundle's 512-token fit, literals "
            f"and decoding ({proof.decoding})."
        )
    elif proof.decoding != GREEDY:
        lines.append(f"The baseline and the bundle have the same decoding: {proof.decoding}.")
    if proof.focus and proof.focus.change:
        lines.append(f"The plan's focus, with no cuts, gives {proof.focus.change}.")
    if proof.healing_minutes:
        lines.append(f"The bundle was healed for {proof.healing_minutes:.1f} minutes.")
    if proof.healed_baseline:
        lines.append(f"As much healing gives the unpruned model {proof.healed_baseline.change}.")
    if proof.too_few_questions and not proof.proved:
        lines.append(
            "This data set is too small to prove the budget: even a bundle that changed no answer "
            "would have an interval wider than the budget."
        )
    elif proof.met and not proof.proved:
        lines.append("The difference is inside the budget, but its interval is not.")
    if held.clean.gold_errors:
        lines.append(
            f"Left out because their gold query fails: {held.clean.gold_errors} questions."
        )
    return lines


def megabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:.0f} MB"


def accuracy_rows(scores: dict[str, Accuracy]) -> Rows:
    header = [
        "",
        "questions",
        "exact match",
        "on the leaderboard",
        "execution",
        "strict",
        "test suite",
    ]
    return [header] + [
        [
            name,
            f"{own.questions:,}",
            f"{own.exact_match:.1f}",
            f"{own.leaderboard_exact_match:.1f}",
            f"{own.execution:.1f}",
            "" if own.strict_execution is None else f"{own.strict_execution:.1f}",
            "no suite" if own.test_suite is None else f"{own.test_suite:.1f} (of {own.with_suite})",
        ]
        for name, own in scores.items()
    ]


def comparison_rows(proof: PruneResult) -> Rows:
    halves = {"held out": proof.held_out, "whole set, partly fitted": proof.whole}
    return accuracy_rows(
        {
            f"{model}, {half}": accuracy
            for half, own in halves.items()
            for model, accuracy in (("baseline", own.clean), ("bundle", own.pruned))
        }
    )


def coverage_rows(calibration: Calibration) -> Rows:
    return [["confidence of at least", "% answered", "% right"]] + [
        [
            f"{row.least_confidence:g}",
            f"{row.answered:.1f}",
            "" if row.accuracy is None else f"{row.accuracy:.1f}",
        ]
        for row in calibration.coverage
    ]


def calibration_sentence(calibration: Calibration) -> str:
    sentence = f"On the held-out half, the calibration error is {calibration.error:.3f}."
    if calibration.auroc is not None:
        sentence += f" Confidence tells wrong answers with an AUROC of {calibration.auroc:.2f}"
        if calibration.auroc_of_valid is not None:
            sentence += f", and of {calibration.auroc_of_valid:.2f} among those that run"
        sentence += "."
    return sentence


def speed_rows(benchmark: Benchmark) -> Rows:
    header = ["", "threads", "mean ms", "median", "p95", "first", "÷ bundle"]
    return [header] + [
        [
            own.name,
            str(own.threads),
            *(f"{ms:.1f}" for ms in (own.mean, own.median, own.p95, own.first_question)),
            f"{own.slowdown:.2f}",
        ]
        for own in benchmark.systems
    ]


def resource_rows(benchmark: Benchmark) -> Rows:
    batched = any(own.throughput for own in benchmark.systems)
    header = ["", "questions", "execution", "lead", "on disk", "memory"]
    return [header + ["batched/s"] * batched] + [
        [
            own.name,
            f"{own.questions:,}",
            f"{own.accuracy.execution:.1f}",
            f"{own.change.points:+.1f}",
            megabytes(own.size),
            megabytes(own.peak_memory),
            *[f"{own.throughput:.1f}" if own.throughput else ""] * batched,
        ]
        for own in benchmark.systems
    ]
