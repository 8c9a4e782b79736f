"""`compress prune`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from compress.cli.options import Device
from compress.errors import CompressError, check_device

MISSED = 3
"""The exit status when the bundle misses the budget."""


def prune(
    run: Annotated[Path, Argument(help="A folder that `analyze` wrote.")],
    budget: Annotated[float, Option(help="Points of execution accuracy that may be lost.")] = 1.0,
    heal: Annotated[float, Option(help="Minutes of training, to allow deeper cuts.")] = 0,
    plan: Annotated[Path | None, Option(help="Export this plan, with no search.")] = None,
    baselines: Annotated[
        bool, Option("--baselines", help="Also try magnitude, random and layer pruning.")
    ] = False,
    model: Annotated[str | None, Option(help="Where the run's model is, if it has moved.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's data is, if it has moved.")] = None,
    target: Annotated[str, Option(help="What to plan for: cpu.", callback=check_device)] = "cpu",
    device: Device = "cpu",
) -> None:
    """Cut what the budget allows, export a bundle, and check it against the clean model."""
    from compress.records.cuts import Plan, check
    from compress.records.run import Run

    if not 0 <= budget <= 100:
        raise CompressError(f"--budget is in points, from 0 to 100, not {budget}.")
    if not 0 <= heal <= 1e5:
        raise CompressError(f"--heal is in minutes, from 0 to 100,000, not {heal}.")
    place, given = Run(run), Plan.read(plan) if plan else None
    analysis = place.read_analysis()
    check(given.cuts if given else (), analysis.subject.shape)

    from compress.model.lab import Lab
    from compress.pruning.job import run_job
    from compress.report import page, terminal

    subject = analysis.subject
    lab = Lab(model or subject.model, data or Path(subject.data), place.work, analysis.limit)
    with place.locked():
        place.check_subject(lab.subject)
        proof = run_job(lab, place, given, budget, heal, baselines)
        page.write(place)
    terminal.show_proof(proof, place)
    if not proof.met:
        raise Exit(MISSED)
