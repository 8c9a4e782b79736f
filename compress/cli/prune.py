"""`compress prune`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option

from compress.cli.options import Beams, Constrained, Device
from compress.errors import CompressError
from compress.records.cuts import CONSTRAINED, GREEDY, LibraryFormat, Plan, check

if TYPE_CHECKING:
    from collections.abc import Sequence

    from compress.pruning.formats.job import FormatJob
    from compress.records.analysis import CutFinding
    from compress.records.run import Run

MISSED = 3
"""The exit status when the bundle misses the budget."""


def prune(
    context: Context,
    run: Annotated[Path, Argument(help="A folder that `analyze` wrote.")],
    budget: Annotated[float, Option(help="Points of execution accuracy that may be lost.")] = 1.0,
    heal: Annotated[float, Option(help="Minutes of training, to allow deeper cuts.")] = 0,
    plan: Annotated[Path | None, Option(help="Export this plan, with no search.")] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also try magnitude, Taylor and layer pruning.")
    ] = False,
    model: Annotated[str | None, Option(help="Where the run's model is, if it has moved.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data is, if it has moved.")] = None,
    target: Annotated[
        Literal["cpu", "cuda"] | None,
        Option(help="What the bundle is for.", show_default="the plan's, or else the device"),
    ] = None,
    output_format: Annotated[
        Literal["bundle", "optimum", "transformers"],
        Option("--format", help="Write a bundle, or a folder that this library opens."),
    ] = "bundle",
    peers: Annotated[
        Path | None, Option(help="For --format optimum, a Python that has optimum-onnx.")
    ] = None,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
) -> None:
    """Cut what the budget allows, export a bundle, and check it against the unpruned model."""
    from compress.records.run import Run

    if not 0 <= budget <= 100:
        raise CompressError(f"--budget is in points, from 0 to 100, not {budget}.")
    if not 0 <= heal <= 1e5:
        raise CompressError(f"--heal is in minutes, from 0 to 100,000, not {heal}.")
    run_folder = Run(run)
    given = Plan.read(plan) if plan else None
    analysis = run_folder.read_analysis()
    subject = analysis.subject
    if given:
        check(given.cuts, subject.shape)
    python = Path(sys.executable)
    if output_format != "bundle":
        given = _for_library(output_format, given, target, baselines, beams, constrained)
        target, constrained = "cpu", False
    if output_format == "optimum":
        from compress.bench.backends import check_optimum

        python = check_optimum(peers)

    from analyses import REDUNDANCY, find_cuts, find_cuts_for
    from compress.interventions.lab import Lab
    from compress.model.checkpoints.loading import load
    from compress.model.parallel.distributed import joined
    from compress.pruning.formats.job import FormatJob
    from compress.pruning.job import PruneConfig, PruneJob
    from compress.report import page, terminal
    from compress.runtime.sessions import check_cuda

    context.with_resource(joined(device))
    # An option overrides what the plan's file states, and that overrides the default.
    target = target or (given.target if given and "target" in given.model_fields_set else device)
    decoding = given.decoding if given and "decoding" in given.model_fields_set else CONSTRAINED
    runs_on = device if target == "cuda" else "cpu"
    if runs_on == "cuda":
        check_cuda()
    config = PruneConfig(
        plan=given.retargeted(target) if given else None,
        target=target,
        decoding=decoding.overridden(beams, constrained),
        runs_on=runs_on,
        budget=budget,
        healing_minutes=heal,
        baselines=baselines,
    )
    sources = run_folder.read_sources()
    lab = Lab(
        load(model or sources.model, subject.input_format),
        data or Path(sources.data),
        run_folder.work,
        analysis.limit,
        subject.matching,
    )
    with run_folder.locked():
        run_folder.check_subject(lab.subject, lab.former_fingerprint)
        run_folder.write_sources(lab.checkpoint.name, lab.data)
        if output_format == "bundle" and given is None and not analysis.cut_findings:
            study, cut_findings = find_cuts(lab)
            studies = analysis.studies | {REDUNDANCY: study}
            update = {"subject": lab.subject, "studies": studies, "cut_findings": cut_findings}
            analysis.model_copy(update=update).write(run_folder.analysis)
        if output_format == "bundle":
            result = PruneJob(lab, run_folder, config).run()
            page.write(run_folder)
            terminal.show_prune_result(result, run_folder)
            met = result.met
        else:
            job = FormatJob(lab, run_folder, config, output_format, python)
            findings = () if given else find_cuts_for(lab, output_format)
            met = _write_for_library(job, findings, run_folder)
    if not met:
        raise Exit(MISSED)


def _for_library(
    name: LibraryFormat,
    plan: Plan | None,
    target: str | None,
    baselines: bool,
    beams: int | None,
    constrained: bool | None,
) -> Plan | None:
    """Refuses what only a bundle can do, and gives the plan as the format will hold it."""
    from compress.pruning.formats.limits import check_plan

    for option, is_given in (
        ("--target cuda", target == "cuda"),
        ("--baselines", baselines),
        ("--beams", beams not in (None, 1)),
        ("--constrained", constrained),
    ):
        if is_given:
            raise CompressError(f"{option} is for a bundle, and not for --format {name}.")
    if plan is None:
        return None
    check_plan(plan, name)
    plan = plan.retargeted("cpu").model_copy(update={"decoding": GREEDY})
    return plan.model_copy(update={"precision": "fp32"}) if name == "transformers" else plan


def _write_for_library(job: "FormatJob", findings: "Sequence[CutFinding]", run: "Run") -> bool:
    """Returns whether the budget was met."""
    from compress.report import card, terminal

    files, plan, result = job.run(findings)
    folder = run.install_export(files, plan, result, card.model_card(result, plan))
    job.discard_exports()
    terminal.show_export_result(result, folder)
    return result.verdict.met
