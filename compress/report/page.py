"""`report.html`: one file that needs no network and no script."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from compress.records.analysis import Analysis
from compress.records.base import write_atomically
from compress.records.proof import Proof
from compress.records.run import Run
from compress.report import figures, verdict


def render(analysis: Analysis, proof: Proof | None) -> str:
    environment = Environment(
        loader=PackageLoader("compress.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        # Reports get shared, so they name the model and the data without their paths.
        model=Path(analysis.subject.model).name,
        data=Path(analysis.subject.data).name,
        analysis=analysis,
        proof=proof,
        figures=figures,
        verdict=verdict,
    )


def write(run: Run) -> None:
    proof = Proof.read(run.proof) if run.proof.exists() else None
    write_atomically(run.report, render(run.read_analysis(), proof).encode())
