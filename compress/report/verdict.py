"""The outcome of a run in words and tables, shared by the terminal, the page and the Markdown."""

from compress.records.cuts import GREEDY
from compress.records.prune_result import Calibration, PruneResult
from compress.records.scores import Accuracy, BudgetVerdict
from compress.records.timing import Benchmark, System
from compress.report.table import Cell, Column, Table

Rows = list[list[str]]
"""The first row is the header."""

UNPRUNED_BUNDLE = "unpruned bundle"
_STORED_NAMES = {"clean model, our runtime": UNPRUNED_BUNDLE}
"""Records call it the clean model, which a reader would take for the fp32 baseline."""
MEGABYTE = 1e6
NOTHING_PRUNED = "Nothing was pruned: the bundle is the whole model, reading whole schemas."


def system_name(system: System) -> str:
    return _STORED_NAMES.get(system.name, system.name)


def bundle_ms_beside(system: System) -> float:
    """The bundle's mean time on the questions that this system answered."""
    return system.mean / system.slowdown


def headline(proof: PruneResult | BudgetVerdict) -> str:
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
    bundle, *others = proof.benchmark.systems
    speedups = [f"{other.slowdown:.2f} times as fast as {_in_prose(other)}" for other in others]
    lines = []
    if proof.pruned_nothing:
        lines.append(NOTHING_PRUNED)
    lines += [
        f"On {baseline.questions:,} held-out questions, {proof.metric} accuracy went from "
        f"{baseline.of(proof.metric):.1f} to {pruned.of(proof.metric):.1f}: "
        f"{proof.held_out.change}.",
        f"The bundle answers in {bundle.mean:.1f} ms on average: {', and '.join(speedups)}.",
        baseline_sentence(proof),
    ]
    if proof.healing_minutes:
        lines.append(f"The bundle was healed for {proof.healing_minutes:.1f} minutes.")
    if not proof.proved:
        lines.append(certainty(proof))
    return lines + qualifications(proof)


def _in_prose(system: System) -> str:
    name = system_name(system)
    return f"the {name}" if name == UNPRUNED_BUNDLE else name


def baseline_sentence(proof: PruneResult) -> str:
    if proof.same_help:
        return (
            "The baseline is the unpruned model in fp32, with the bundle's 512-token fit, literals "
            f"and decoding ({proof.decoding})."
        )
    if proof.decoding != GREEDY:
        return f"The baseline is the unpruned model in fp32, decoded alike: {proof.decoding}."
    return "The baseline is the unpruned model in fp32."


def certainty(proof: PruneResult) -> str:
    """What the interval of the held-out difference allows one to say."""
    if proof.proved:
        return "The whole interval is inside the budget."
    if proof.met:
        sentence = "The difference is inside the budget, but its interval is not."
    elif proof.held_out.change.high < -proof.budget:
        return "The whole interval is outside the budget, so the miss is no bad luck."
    else:
        sentence = "The difference is outside the budget, though part of its interval is inside."
    if proof.too_few_questions:
        sentence += (
            " This data set is too small to prove the budget: even a bundle that changed no answer "
            "would have an interval wider than the budget."
        )
    return sentence


def qualifications(proof: PruneResult) -> list[str]:
    """What besides the cuts moved the accuracy, and what was left out of it."""
    lines = []
    if proof.focus and proof.focus.change:
        lines.append(f"The schema filter alone, with no cuts, gives {proof.focus.change}.")
    if proof.healed_baseline:
        lines.append(f"As much healing gives the unpruned model {proof.healed_baseline.change}.")
    if gold_errors := proof.held_out.clean.gold_errors:
        lines.append(f"Questions left out because their gold query fails: {gold_errors}.")
    return lines


def accuracy_table(scores: dict[str, Accuracy]) -> Table:
    percentages = ("exact match", "on the leaderboard", "execution", "strict", "test suite")
    columns = [
        Column(""),
        Column("questions", ","),
        *(Column(name, ".1f") for name in percentages),
        Column("with a suite", ","),
    ]
    rows: list[list[Cell]] = [
        [
            name,
            accuracy.questions,
            accuracy.exact_match,
            accuracy.leaderboard_exact_match,
            accuracy.execution,
            accuracy.strict_execution,
            accuracy.test_suite,
            accuracy.with_suite or None,
        ]
        for name, accuracy in scores.items()
    ]
    return Table("accuracy", columns, rows).without_empty_columns()


def accuracy_rows(scores: dict[str, Accuracy]) -> Rows:
    header, *rows = accuracy_table(scores).texts()
    if "test suite" in header:
        return [header, *rows]
    return [[*header, "test suite"], *([*row, "no suite"] for row in rows)]


def comparison_table(proof: PruneResult) -> Table:
    """The baseline's accuracy and the bundle's, without and with the choosing questions."""
    return accuracy_table(
        {
            "baseline, held out": proof.held_out.clean,
            "bundle, held out": proof.held_out.pruned,
            "baseline, with the choosing questions": proof.whole.clean,
            "bundle, with the choosing questions": proof.whole.pruned,
        }
    )


def coverage_table(calibration: Calibration) -> Table:
    """For each threshold of confidence, the share of answers that pass it, and their accuracy."""
    columns = [
        Column("confidence of at least", "g"),
        Column("% answered", ".1f"),
        Column("% right", ".1f"),
    ]
    rows = [[row.least_confidence, row.answered, row.accuracy] for row in calibration.coverage]
    return Table("confidence", columns, rows)


def calibration_sentence(calibration: Calibration) -> str:
    sentence = f"On the held-out questions, the calibration error is {calibration.error:.3f}."
    if calibration.auroc is not None:
        sentence += f" Confidence tells wrong answers with an AUROC of {calibration.auroc:.2f}"
        if calibration.auroc_of_valid is not None:
            sentence += f", and of {calibration.auroc_of_valid:.2f} among those that run"
        sentence += "."
    return sentence


def speed_table(benchmark: Benchmark) -> Table:
    """Each system's times. Its ratio is its mean over the bundle's on the same questions."""
    columns = [
        Column(""),
        Column("threads", "d"),
        *(Column(name, ".1f") for name in ("median", "p95", "first", "mean ms", "bundle's")),
        Column("ratio", ".2f"),
    ]
    rows: list[list[Cell]] = [
        [
            system_name(system),
            system.threads,
            system.median,
            system.p95,
            system.first_question,
            system.mean,
            bundle_ms_beside(system),
            system.slowdown,
        ]
        for system in benchmark.systems
    ]
    return Table("speed", columns, rows)


def for_pruned_files(rows: Rows) -> Rows:
    """A benchmark's rows, where its first system is a folder for another library and no bundle."""
    header, *body = rows
    return [[name.replace("bundle's", "pruned") for name in header], *body]


def speed_rows(benchmark: Benchmark) -> Rows:
    return speed_table(benchmark).texts()


def resource_table(benchmark: Benchmark) -> Table:
    """Each system's accuracy beside the bundle's on the same questions, its size and its memory."""
    columns = [
        Column(""),
        Column("questions", ","),
        Column("execution", ".1f"),
        Column("bundle's", "z.1f"),
        Column("disk MB", ".1f"),
        Column("memory MB", ".0f"),
        Column("batched/s", ".1f"),
    ]
    rows: list[list[Cell]] = [
        [
            system_name(system),
            system.questions,
            system.accuracy.execution,
            system.accuracy.execution + system.change.points,
            system.size / MEGABYTE,
            system.peak_memory / MEGABYTE if system.peak_memory else None,
            system.throughput,
        ]
        for system in benchmark.systems
    ]
    return Table("resources", columns, rows).without_empty_columns()


def resource_rows(benchmark: Benchmark) -> Rows:
    return resource_table(benchmark).texts()
