"""`report.html`: one file that needs no network."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from compress.records.analysis import Analysis
from compress.records.base import write_atomically
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.records.scores import ERROR_CLASSES
from compress.report import figures, verdict


def render(analysis: Analysis, proof: PruneResult | None, with_text: bool = True) -> str:
    """The report's HTML. `proof` is None for a run that has not been pruned.

    Without text, the page has no question, query, cell or name from the data.
    """
    environment = Environment(
        loader=PackageLoader("compress.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = files("compress.report").joinpath("templates/page.js").read_text(encoding="utf-8")
    return environment.get_template("report.html").render(
        # Reports get shared, so they name the model and the data without their paths.
        model=Path(analysis.subject.model).name if with_text else "a model",
        data=Path(analysis.subject.data).name if with_text else "a data set",
        with_text=with_text,
        analysis=analysis,
        proof=proof,
        error_classes=ERROR_CLASSES,
        # The page's Content Security Policy lets this script run, and no other.
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
        figures=figures,
        verdict=verdict,
    )


def write(run: Run, with_text: bool = True) -> None:
    """Writes the run's report from its stored records."""
    proof = PruneResult.read(run.proof) if run.proof.exists() else None
    write_atomically(run.report, render(run.read_analysis(), proof, with_text).encode())
