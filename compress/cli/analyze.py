"""`compress analyze`"""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from compress import DEMO_DATA, DEMO_MODEL
from compress.cli.options import Device, Fuzzy, InputFormat, Limit, Model, NoValues, matching
from compress.errors import CompressError, CompressWarning

_MIN_HELD_OUT = 200
"""With fewer held-out questions, the command warns."""


def analyze(
    context: Context,
    out: Annotated[Path, Option(help="The run's folder. An unfinished run resumes.")],
    model: Model = DEMO_MODEL,
    data: Annotated[
        Path | None,
        Option(help="A folder of databases and questions.", show_default="the run's, or the demo"),
    ] = None,
    studies: Annotated[
        str | None,
        Option(
            help="all, or some of redundancy, attention, heads, fusion, end-to-end, states, "
            "tracing, relevance, errors and probing, with commas.",
            show_default="redundancy, and the next four in brief",
        ),
    ] = None,
    limit: Limit = None,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    input_format: InputFormat = None,
    device: Device = "cpu",
) -> None:
    """Corrupt attention paths, and find the redundant ones."""
    from analyses import BRIEF, REDUNDANCY, STUDIES, check_name, find_cuts, open_lab, run_study
    from analyses.conclusions.findings import findings
    from analyses.conclusions.takeaways import takeaways
    from compress.model.parallel.distributed import joined
    from compress.records.analysis import Analysis, CutFinding
    from compress.records.run import Run
    from compress.report import page, terminal

    brief = studies is None
    if studies is None:
        names = [REDUNDANCY, *BRIEF]
    elif studies == "all":
        names = list(STUDIES)
    else:
        names = [check_name(name.strip()) for name in studies.split(",")]
    run = Run(out)
    run.check_writable()
    if data is None:
        data = Path(run.read_sources().data) if run.analysis.exists() else DEMO_DATA
    context.with_resource(joined(device))
    stored_format = run.read_analysis().subject.input_format if run.analysis.exists() else None
    value_matching = matching(no_values, fuzzy) or "exact"
    lab = open_lab(model, data, limit, run.work, input_format or stored_format, value_matching)
    names = _that_apply(names, lab.vocabulary.template.columns is not None, studies)
    _warn_if_too_few(len(lab.held_out))
    with run.locked():
        results = {}
        cut_findings: tuple[CutFinding, ...] = ()
        same_limit = False
        if run.analysis.exists():
            run.check_subject(lab.subject, lab.former_fingerprint)
            analysis = run.read_analysis()
            results, cut_findings = dict(analysis.studies), analysis.cut_findings
            same_limit = analysis.limit == limit
        lab.in_brief().check_baseline_accuracy()
        run.write_sources(lab.checkpoint.name, data)
        for name in names:
            # A study's brief form is part of its whole one, and never replaces it.
            has_whole = same_limit and name in results and results[name].whole
            if name == REDUNDANCY:
                results[name], cut_findings = find_cuts(lab)
            elif not (brief and has_whole):
                results[name] = run_study(lab, name, brief)
            analysis = Analysis(
                subject=lab.subject,
                limit=limit,
                findings=findings(lab.model.shape, results),
                cut_findings=cut_findings,
                takeaways=takeaways(results),
                studies=results,
            )
            analysis.write(run.analysis)
        page.write(run)
    terminal.show_analysis(analysis, run)


def _that_apply(names: list[str], shows_schema: bool, asked_for: str | None) -> list[str]:
    """Where a layout shows the model no schema, the studies of its names are left out."""
    from analyses import OF_NAMES

    if shows_schema:
        return names
    if asked_for not in (None, "all") and (lacking := [n for n in names if n in OF_NAMES]):
        raise CompressError(f"The study {lacking[0]} needs an input layout that shows the schema.")
    return [name for name in names if name not in OF_NAMES]


def _warn_if_too_few(held_out: int) -> None:
    if held_out < _MIN_HELD_OUT:
        message = (
            f"With {held_out:,} held-out questions, one is worth {100 / max(held_out, 1):.1f} "
            "points: too few to support a budget of a point or two."
        )
        warnings.warn(message, CompressWarning, stacklevel=1)
