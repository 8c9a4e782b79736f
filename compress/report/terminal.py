"""Short summaries, on standard output."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from compress.records.analysis import Analysis
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.records.scores import Accuracy, ComponentScores
from compress.records.timing import Benchmark
from compress.records.tuning import FinetuneResult
from compress.report import verdict

_console = Console(highlight=False, markup=False, emoji=False)


def show_accuracy(scores: dict[str, Accuracy]) -> None:
    _table(verdict.accuracy_rows(scores))


def show_components(scores: ComponentScores) -> None:
    figures = {"PCM-F1": scores.pcm_f1, **scores.by_clause}
    _table([["partial credit", "%"], *([name, f"{own:.1f}"] for name, own in figures.items())])


def show_analysis(analysis: Analysis, run: Run) -> None:
    for finding in analysis.findings:
        _console.print(f"\n{finding.question}", style="bold")
        _console.print(finding.answer)
    if judged := [own for own in analysis.takeaways if any(check.own for check in own.checks)]:
        _table([["the paper's claim", "here"], *([own.claim, own.outcome] for own in judged)])
    print(f"\nReport: {run.report}\nNext: compress prune {run.folder}")


def show_proof(proof: PruneResult, run: Run) -> None:
    _console.print(f"\n{verdict.headline(proof)}", style="bold green" if proof.met else "bold red")
    _console.print("\n".join(verdict.sentences(proof)))
    if proof.calibration:
        _console.print(verdict.calibration_sentence(proof.calibration))
    show_benchmark(proof.benchmark)
    print(f"Bundle: {run.bundle}\nPlan: {run.plan}\nReport: {run.report}")


def show_tuning(tuning: FinetuneResult, folder: Path) -> None:
    before, after = tuning.before, tuning.after
    _console.print(
        f"\nTrained on {tuning.questions:,} questions, and kept the weights after {tuning.kept:,} "
        f"of {tuning.scores[-1][0]:,} steps, which did best on the choosing half.\n"
        f"On {before.questions:,} held-out questions, execution accuracy went from "
        f"{before.execution:.1f} to {after.execution:.1f}: {tuning.change}."
    )
    print(f"Next: compress analyze --model {folder} --data DATA --out RUN")


def show_benchmark(benchmark: Benchmark) -> None:
    _console.print(f"\nTimed on {benchmark.sample}; {benchmark.machine}.")
    _table(verdict.speed_rows(benchmark))
    _table(verdict.resource_rows(benchmark))
    if benchmark.profile:
        parts = ([part, f"{ms:.1f}"] for part, ms in benchmark.profile.items())
        _table([["where the bundle's time goes", "ms"], *parts])
    for name, reason in benchmark.not_run.items():
        _console.print(f"{name} did not run. {reason}")


def _table(rows: verdict.Rows) -> None:
    first, *others = rows[0]
    table = Table(
        first,
        *(Column(name, justify="right") for name in others),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for row in rows[1:]:
        table.add_row(*row)
    _console.print(table)
