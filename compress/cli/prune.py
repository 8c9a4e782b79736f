"""`compress prune`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Exit, Option

from compress.cli.options import Beams, Constrained, Device
from compress.errors import CompressError

MISSED = 3
"""The exit status when the bundle misses the budget."""


def prune(
    context: Context,
    run: Annotated[Path, Argument(help="A folder that `analyze` wrote.")],
    budget: Annotated[float, Option(help="Points of execution accuracy that may be lost.")] = 1.0,
    heal: Annotated[float, Option(help="Minutes of training, to allow deeper cuts.")] = 0,
    plan: Annotated[Path | None, Option(help="Export this plan, with no search.")] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also try magnitude, random and layer pruning.")
    ] = False,
    model: Annotated[str | None, Option(help="Where the run's model is, if it has moved.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data is, if it has moved.")] = None,
    target: Annotated[
        Literal["cpu", "cuda"] | None,
        Option(help="What the bundle is for.", show_default="the plan's, or else the device"),
    ] = None,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
) -> None:
    """Cut what the budget allows, export a bundle, and check it against the unpruned model."""
    from compress.records.cuts import CONSTRAINED, Plan, check
    from compress.records.run import Run

    if not 0 <= budget <= 100:
        raise CompressError(f"--budget is in points, from 0 to 100, not {budget}.")
    if not 0 <= heal <= 1e5:
        raise CompressError(f"--heal is in minutes, from 0 to 100,000, not {heal}.")
    place, given = Run(run), Plan.read(plan) if plan else None
    analysis = place.read_analysis()
    check(given.cuts if given else (), analysis.subject.shape)

    from compress.interventions.lab import Lab
    from compress.model.checkpoints.loading import load
    from compress.model.hardware.distributed import joined
    from compress.pruning.job import PruneConfig, run_job
    from compress.report import page, terminal
    from compress.runtime.sessions import check_cuda

    context.with_resource(joined(device))
    target = target or (given.target if given and "target" in given.model_fields_set else device)
    runs_on = device if target == "cuda" else "cpu"
    if runs_on == "cuda":
        check_cuda()
    stated = given.decoding if given and "decoding" in given.model_fields_set else CONSTRAINED
    decoding = stated.overridden(beams, constrained)
    order = PruneConfig(
        given and given.retargeted(target), target, decoding, runs_on, budget, heal, baselines
    )
    subject, sources = analysis.subject, place.read_sources()
    lab = Lab(
        load(model or sources.model, subject.input_format),
        data or Path(sources.data),
        place.work,
        analysis.limit,
        subject.matching,
    )
    with place.locked():
        place.check_subject(lab.subject, lab.former_fingerprint)
        place.write_sources(lab.checkpoint.name, lab.data)
        proof = run_job(lab, place, order)
        page.write(place)
    terminal.show_proof(proof, place)
    if not proof.met:
        raise Exit(MISSED)
