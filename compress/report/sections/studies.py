"""Each study's figures, and the paper's takeaways."""

from dataclasses import dataclass

from compress.records.analysis import Analysis, Check, Finding, Row, Study, Takeaway
from compress.records.paths import CLEAN
from compress.report.sections import heat_maps
from compress.report.sections.heat_maps import HeatMap
from compress.report.table import Cell, Column, Table, as_estimate, change_column
from compress.report.wording import slug

MIN_QUESTIONS = 100
"""A conclusion in words is stated only from a sample of this size."""
MAX_EXHIBIT_CELLS = 2000
"""A single question's map is left out if it is larger, which keeps the page under 3 MB."""


@dataclass(frozen=True)
class Conclusion:
    finding: Finding
    questions: int
    """The size of the sample behind it."""
    intervals: Table
    """The cuts that it speaks of, end to end."""

    @property
    def stated(self) -> bool:
        return self.questions >= MIN_QUESTIONS and bool(self.intervals.rows)


@dataclass(frozen=True)
class StudyView:
    name: str
    study: Study
    maps: list[HeatMap]
    tables: dict[str, Table]
    """By title."""

    @property
    def title(self) -> str:
        return self.name.replace("-", " ").capitalize()


def views(analysis: Analysis) -> list[StudyView]:
    return [_view(name, study) for name, study in analysis.studies.items()]


def _view(name: str, study: Study) -> StudyView:
    maps, tables = [], {}
    if name == "attention" and study.rows:
        kinds = study.row(CLEAN).whole.confidence
        maps = [heat_maps.layers_by_path(study, kind) for kind in (None, *kinds)]
    elif name == "heads" and study.rows:
        maps = [heat_maps.heads_by_layer(study)]
    else:
        if rows := [row for row in study.rows if row.whole.accuracy]:
            tables["Accuracy under each cut"] = _accuracy_table(f"{name}-accuracy", rows)
        if rows := [row for row in study.rows if row.whole.confidence]:
            tables["Confidence under each cut"] = _confidence_table(f"{name}-confidence", rows)
    maps += [heat_maps.of_grid(grid, name) for grid in study.grids]
    return StudyView(name, study, maps, tables)


_CONDITION = (Column("cut"), Column("layers"), Column("scheme"), Column("questions", ","))


def _condition(row: Row) -> list[Cell]:
    if not row.cuts:
        return ["nothing cut", None, None, row.whole.questions]
    return [row.path, row.scope, row.scheme, row.whole.questions]


def _accuracy_table(name: str, rows: list[Row]) -> Table:
    columns = [*_CONDITION, Column("exact match", ".1f"), Column("execution", ".1f")]
    cells: list[list[Cell]] = []
    for row in rows:
        if accuracy := row.whole.accuracy:
            change = as_estimate(row.whole.change) if row.cuts and row.whole.change else None
            cells.append([*_condition(row), accuracy.exact_match, accuracy.execution, change])
    return Table(slug(name), [*columns, change_column()], cells)


def _confidence_table(name: str, rows: list[Row]) -> Table:
    kinds = list(rows[0].whole.confidence)
    columns = [*_CONDITION, *(Column(kind, ".3f") for kind in kinds)]
    cells = [[*_condition(row), *map(row.whole.confidence.get, kinds)] for row in rows]
    return Table(slug(name), columns, cells)


def conclusions(analysis: Analysis) -> list[Conclusion]:
    """The analysis's answers in words, each with the intervals that bear on it."""
    found = []
    for finding in analysis.findings:
        if "fusion" in finding.question:
            source = end_to_end = analysis.studies.get("fusion", Study())
            rows = list(end_to_end.rows)
        else:
            source = analysis.studies.get("attention", Study())
            end_to_end = analysis.studies.get("end-to-end", Study())
            paths = ("encoder S→T", "encoder T→S")
            rows = [row for row in end_to_end.rows if row.path in paths and row.scheme == "logits"]
        questions = min((row.whole.questions for row in source.rows), default=0)
        found.append(Conclusion(finding, questions, _accuracy_table(finding.question, rows)))
    return found


def outcome(takeaway: Takeaway) -> str:
    """The stored outcome, except that a check without a figure is not called unclear."""
    measured = [check for check in takeaway.checks if check.own]
    if not measured:
        return "not run"
    if takeaway.outcome == "unclear" and all(check.outcome == "holds" for check in measured):
        return "partly run"
    return takeaway.outcome


def checks_table(takeaway: Takeaway) -> Table:
    columns = [
        Column("check"),
        Column("paper", "g"),
        Column("this model", "z.3f", interval=True),
        Column("must be above", "g"),
        Column("outcome"),
    ]

    def cells(check: Check) -> list[Cell]:
        result = check.outcome if check.own else "not run"
        return [check.name, check.paper, check.own, check.above, result]

    return Table(slug(takeaway.title), columns, [cells(check) for check in takeaway.checks])
