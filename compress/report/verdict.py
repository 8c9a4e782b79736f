"""The outcome of a run in words and rows, shared by the terminal and the page."""

from compress.records.cuts import GREEDY
from compress.records.prune_result import Calibration, PruneResult
from compress.records.scores import Accuracy
from compress.records.timing import Benchmark, System

Rows = list[list[str]]
"""The first row is the header."""


def headline(proof: PruneResult) -> str:
    if not proof.met:
        status = "missed"
    elif proof.proved:
        status = "met and proved"
    else:
        status = "met, not proved"
    return f"The {proof.budget:g}-point budget was {status}."


def sentences(proof: PruneResult) -> list[str]:
    """The summary under the headline: accuracy, speed, and whatever qualifies them."""
    baseline, pruned = proof.held_out.clean, proof.held_out.pruned
    bundle, unpruned, *others = proof.benchmark.systems
    speedups = [f"{unpruned.slowdown:.2f} times as fast as the unpruned model in the same runtime"]
    speedups += [f"{other.slowdown:.1f} times as fast as {other.name}" for other in others]
    lines = []
    if proof.pruned_nothing:
        lines.append("Nothing was pruned: the bundle is the whole model, reading whole schemas.")
    lines += [
        f"On {baseline.questions:,} held-out questions, {proof.metric} accuracy went from "
        f"{baseline.of(proof.metric):.1f} to {pruned.of(proof.metric):.1f}: "
        f"{proof.held_out.change}.",
        f"The bundle answers in {bundle.mean:.1f} ms on average: {', and '.join(speedups)}.",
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
    if baseline.gold_errors:
        lines.append(f"Left out because their gold query fails: {baseline.gold_errors} questions.")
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
    return [header] + [_accuracy_row(name, accuracy) for name, accuracy in scores.items()]


def _accuracy_row(name: str, accuracy: Accuracy) -> list[str]:
    if accuracy.test_suite is None:
        test_suite = "no suite"
    else:
        test_suite = f"{accuracy.test_suite:.1f} (of {accuracy.with_suite})"
    return [
        name,
        f"{accuracy.questions:,}",
        f"{accuracy.exact_match:.1f}",
        f"{accuracy.leaderboard_exact_match:.1f}",
        f"{accuracy.execution:.1f}",
        "" if accuracy.strict_execution is None else f"{accuracy.strict_execution:.1f}",
        test_suite,
    ]


def comparison_rows(proof: PruneResult) -> Rows:
    """The baseline's accuracy and the bundle's, on the held-out half and on the whole set."""
    return accuracy_rows(
        {
            "baseline, held out": proof.held_out.clean,
            "bundle, held out": proof.held_out.pruned,
            "baseline, whole set, partly fitted": proof.whole.clean,
            "bundle, whole set, partly fitted": proof.whole.pruned,
        }
    )


def coverage_rows(calibration: Calibration) -> Rows:
    """For each threshold of confidence, the share of answers that pass it, and their accuracy."""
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
    return [header] + [_speed_row(system) for system in benchmark.systems]


def _speed_row(system: System) -> list[str]:
    latencies = (system.mean, system.median, system.p95, system.first_question)
    return [
        system.name,
        str(system.threads),
        *(f"{milliseconds:.1f}" for milliseconds in latencies),
        f"{system.slowdown:.2f}",
    ]


def resource_rows(benchmark: Benchmark) -> Rows:
    """Each system's accuracy, size and memory, and its throughput where any was measured."""
    with_throughput = any(system.throughput for system in benchmark.systems)
    header = ["", "questions", "execution", "lead", "on disk", "memory"]
    if with_throughput:
        header.append("batched/s")
    rows = [header]
    for system in benchmark.systems:
        row = [
            system.name,
            f"{system.questions:,}",
            f"{system.accuracy.execution:.1f}",
            f"{system.change.points:+.1f}",
            megabytes(system.size),
            megabytes(system.peak_memory),
        ]
        if with_throughput:
            row.append(f"{system.throughput:.1f}" if system.throughput else "")
        rows.append(row)
    return rows
