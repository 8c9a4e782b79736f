"""`report.html`, one file that needs no network, and the short `report.md`."""

import re
from base64 import b64encode
from dataclasses import asdict
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from compress.errors import CompressError
from compress.records.analysis import Analysis
from compress.records.base import write_atomically
from compress.records.cuts import Plan
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.records.scores import ERROR_CLASSES
from compress.report import colours, verdict
from compress.report.contents import Contents
from compress.report.sections import (
    answers,
    commands,
    evidence,
    frontier,
    heat_maps,
    removals,
    studies,
    timing,
)
from compress.report.wording import slug

_SCRIPTS = ("vendor/echarts.min.js", "templates/charts.js", "templates/page.js")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&#~$@]")


def write(run: Run, with_text: bool = True) -> None:
    """Writes the run's report from its stored records, with `report.md` if it has been pruned."""
    contents = read(run, with_text)
    write_atomically(run.report, html(contents).encode())
    if contents.proof:
        write_atomically(run.report.with_suffix(".md"), markdown(contents).encode())


def read(run: Run, with_text: bool = True) -> Contents:
    analysis = run.read_analysis()
    if not run.proof.exists():
        return Contents(analysis, None, None, with_text)
    proof = PruneResult.read(run.proof)
    return Contents(analysis, proof, _plan_of(run, proof, analysis), with_text)


def _plan_of(run: Run, proof: PruneResult, analysis: Analysis) -> Plan | None:
    """The run's plan, unless its file is gone or has been edited. The report then says so."""
    try:
        plan = Plan.read(run.plan)
    except CompressError:
        return None
    return plan if removals.is_plan_of(proof, plan, analysis.subject.shape) else None


def render(analysis: Analysis, proof: PruneResult | None, with_text: bool = True) -> str:
    """The HTML for records that are not in a run's folder, and so have no plan."""
    return html(Contents(analysis, proof, None, with_text))


def html(contents: Contents) -> str:
    scripts = [files("compress.report").joinpath(name).read_text("utf-8") for name in _SCRIPTS]
    charts = {name: asdict(chart) for name, chart in contents.charts.items()}
    return _fill(
        "report.html",
        contents,
        drawing={"charts": charts, "themes": colours.THEMES},
        scripts=scripts,
        # The page's Content Security Policy lets these scripts run, and no other.
        digests=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    )


def markdown(contents: Contents) -> str:
    """A summary for a pull request. It quotes no question, query or cell."""
    return _fill("report.md", contents)


def _markdown_text(text: str) -> str:
    """Escapes text, so that it stays text within one line of Markdown."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _fill(template: str, contents: Contents, **variables: object) -> str:
    variables |= {"contents": contents, "analysis": contents.analysis, "proof": contents.proof}
    return fill(template, **variables)


def fill(template: str, **variables: object) -> str:
    environment = Environment(
        loader=PackageLoader("compress.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"slug": slug, "md": _markdown_text}
    environment.globals |= {
        "answers": answers,
        "colours": colours,
        "commands": commands,
        "error_classes": ERROR_CLASSES,
        "evidence": evidence,
        "frontier": frontier,
        "heat_maps": heat_maps,
        "studies": studies,
        "timing": timing,
        "verdict": verdict,
    }
    return environment.get_template(template).render(**variables)
