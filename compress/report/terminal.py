"""Short summaries, on standard output."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from compress.records.analysis import Analysis
from compress.records.export_result import ExportResult
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.records.scores import Accuracy, ComponentScores
from compress.records.timing import Benchmark
from compress.records.tuning import FinetuneResult
from compress.report import verdict
from compress.report.sections.studies import MIN_QUESTIONS, conclusions

_console = Console(highlight=False, markup=False, emoji=False)
_SHOWN_NATS = 3.0


def show_accuracy(scores: dict[str, Accuracy]) -> None:
    _print_table(verdict.accuracy_rows(scores))


def show_components(scores: ComponentScores) -> None:
    percentages = {"PCM-F1": scores.pcm_f1, **scores.by_clause}
    rows = [[name, f"{percentage:.1f}"] for name, percentage in percentages.items()]
    _print_table([["partial credit", "%"], *rows])


def show_analysis(analysis: Analysis, run: Run) -> None:
    for conclusion in conclusions(analysis):
        _console.print(f"\n{conclusion.finding.question}", style="bold")
        _console.print(conclusion.finding.answer)
        if conclusion.questions < MIN_QUESTIONS:
            _console.print(f"That is from {conclusion.questions} questions: too few to rely on.")
    rows = []
    for takeaway in analysis.takeaways:
        was_measured = any(check.own for check in takeaway.checks)
        if was_measured:
            rows.append([takeaway.claim, takeaway.outcome])
    if rows:
        _print_table([["the paper's claim", "here"], *rows])
    _show_what_can_go(analysis)
    print(f"\nReport: {run.report}\nNext: compress prune {run.folder}")


def _show_what_can_go(analysis: Analysis) -> None:
    """Lists the first findings of the CPU's order, and sums up the GPU's."""
    rows, for_gpu = [], []
    for finding in analysis.cut_findings:
        step = finding.step
        if finding.focus:
            rows.append([finding.summary, "", f"{finding.saving:.0%}, alone"])
        elif step and step.together.value <= _SHOWN_NATS and step.target == "cpu":
            rows.append([finding.summary, f"{step.together.value:.2f}", f"{step.saving:.0%}"])
        elif step and step.together.value <= _SHOWN_NATS:
            for_gpu.append(step)
    if rows:
        _console.print("\nWhat can go, the cheapest first", style="bold")
        _print_table([["", "nats, with all above", "time saved, about"], *rows])
        _console.print(
            "Costs are in nats of divergence. `prune` measures what a nat costs in accuracy."
        )
    if for_gpu:
        last = for_gpu[-1]
        _console.print(
            f"On a GPU, {len(for_gpu)} whole sublayers can go for {last.together.value:.2f} nats, "
            f"and save about {last.saving:.0%}."
        )


def show_prune_result(proof: PruneResult, run: Run) -> None:
    _console.print(f"\n{verdict.headline(proof)}", style="bold green" if proof.met else "bold red")
    _console.print("\n".join(verdict.sentences(proof)))
    if proof.calibration:
        _console.print(verdict.calibration_sentence(proof.calibration))
    show_benchmark(proof.benchmark)
    print(f"Bundle: {run.bundle}\nPlan: {run.plan}\nReport: {run.report}")


def show_export_result(result: ExportResult, folder: Path) -> None:
    from compress.report import card  # Its templates need jinja2, which a serving install lacks.

    headline, *sentences = card.summary(result)
    _console.print(f"\n{headline}", style="bold green" if result.verdict.met else "bold red")
    _console.print("\n".join(sentences))
    _print_table(verdict.for_pruned_files(verdict.speed_rows(result.benchmark)))
    _print_table(verdict.for_pruned_files(verdict.resource_rows(result.benchmark)))
    print(f"Model: {folder}\nModel card: {folder / 'README.md'}")


def show_finetune_result(tuning: FinetuneResult, folder: Path) -> None:
    before, after = tuning.before, tuning.after
    total_steps, _ = tuning.scores[-1]
    _console.print(
        f"\nTrained on {tuning.questions:,} questions, and kept the weights after {tuning.kept:,} "
        f"of {total_steps:,} steps, which did best on the choosing half.\n"
        f"On {before.questions:,} held-out questions, execution accuracy went from "
        f"{before.execution:.1f} to {after.execution:.1f}: {tuning.change}."
    )
    print(f"Next: compress analyze --model {folder} --data DATA --out RUN")


def show_benchmark(benchmark: Benchmark) -> None:
    _console.print(f"\nTimed on {benchmark.sample}; {benchmark.machine}.")
    _print_table(verdict.speed_rows(benchmark))
    _print_table(verdict.resource_rows(benchmark))
    if benchmark.profile:
        parts = ([part, f"{ms:.1f}"] for part, ms in benchmark.profile.items())
        _print_table([["where the bundle's time goes", "ms"], *parts])
    for name, reason in benchmark.not_run.items():
        _console.print(f"{name} did not run. {reason}")


def _print_table(rows: verdict.Rows) -> None:
    """Prints the rows under their header, with all columns but the first aligned right."""
    header, *body = rows
    first, *others = header
    table = Table(
        first,
        *(Column(name, justify="right") for name in others),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for row in body:
        table.add_row(*row)
    _console.print(table)
