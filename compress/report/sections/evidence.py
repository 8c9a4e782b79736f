"""For each cut, the corruption that tested it, what it cost and what it saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from compress.records.analysis import Analysis, CutFinding
from compress.records.cuts import Module
from compress.records.paths import CLEAN, worst_drop
from compress.records.prune_result import PruneResult
from compress.report.sections import timing
from compress.report.sections.removals import Removal, of_findings
from compress.report.table import Cell, Column, Table

MILD_COST = 1.0
"""In nats a question. Before pruning, the map shows the findings that together cost no more."""

_COST = Column("cost alone, nats", "z.3f", interval=True)
Head = tuple[Module, int, int]
"""Its module, its layer and its number."""


@dataclass(frozen=True)
class Justified:
    """A removal with its reasons."""

    removal: Removal
    what: str
    corruption: str
    saved_ms: float | None

    @property
    def summary(self) -> str:
        """The test and its outcome, in a line."""
        text = f"Cut {self.removal.number}: {self.corruption.removesuffix('.')}."
        if finding := self.removal.finding:
            text += f" Cost {_COST.text(finding.alone)} nats on {finding.questions:,} questions."
        if self.saved_ms is not None:
            text += f" Saves about {self.saved_ms:z.2f} ms."
        return text


def justify(
    removals: Sequence[Removal], analysis: Analysis, proof: PruneResult | None
) -> list[Justified]:
    savings = timing.savings_by_finding(proof, analysis) if proof else {}
    justified = []
    for removal in removals:
        finding = removal.finding
        saved = savings.get(finding.id) if finding else None
        if proof and removal.focus:
            saved = timing.filter_saving(proof)
        corruption = finding.corruption if finding else _without_finding(removal, analysis)
        what = removal.describe(analysis.subject.shape)
        justified.append(Justified(removal, what, corruption, saved))
    return justified


def head_losses(analysis: Analysis) -> dict[Head, float]:
    """The confidence that is lost when each head alone is cut, where that was measured."""
    study = analysis.studies.get("heads")
    if not study or not study.rows:
        return {}
    baseline = study.row(CLEAN).whole
    losses = {}
    for row in study.rows:
        for cut in row.cuts:
            for head in cut.heads or ():
                losses[cut.module, cut.layers[0], head] = worst_drop(baseline, row.whole)
    return losses


def _without_finding(removal: Removal, analysis: Analysis) -> str:
    """What the studies say of a cut that cites no finding."""
    losses = head_losses(analysis)
    heads = [
        (piece.cut.module, piece.layer, head)
        for piece in removal.pieces
        if (piece.cut.queries, piece.cut.keys) == ("all", "all")
        for head in piece.units
    ]
    if not heads or not all(head in losses for head in heads):
        return "No finding is stored for it."
    questions = analysis.studies["heads"].row(CLEAN).whole.questions
    return (
        "No finding is stored for it. Cut one at a time, none of these heads lost more than "
        f"{max(losses[head] for head in heads):z.3f} of confidence, on {questions:,} questions."
    )


def cuts_table(cuts: Sequence[Justified]) -> Table:
    columns = [
        Column("cut", "d"),
        Column("what goes"),
        Column("the corruption that tested it"),
        Column("finding"),
        Column("questions", ","),
        _COST,
        Column("saves about, ms", "z.2f"),
    ]
    rows: list[list[Cell]] = []
    for cut in cuts:
        finding = cut.removal.finding
        tested: list[Cell] = [None, None, None]
        if finding:
            tested = [finding.id, finding.questions, finding.alone]
        rows.append([cut.removal.number, cut.what, cut.corruption, *tested, cut.saved_ms])
    return Table("cuts", columns, rows).without_empty_columns()


def mild_findings(analysis: Analysis) -> list[CutFinding]:
    """The first findings in the search's order, while together they cost at most `MILD_COST`."""
    steps = [(finding, finding.step) for finding in analysis.cut_findings if finding.step]
    mild = []
    for finding, step in steps:
        # Each target has an order of its own. This is the first target's.
        if step.target != steps[0][1].target or step.together.value > MILD_COST:
            break
        mild.append(finding)
    return mild


def findings_table(analysis: Analysis, taken: Sequence[Justified]) -> Table:
    """Every finding, with the number under which the plan takes it."""
    numbers = {cut.removal.finding.id: cut.removal.number for cut in taken if cut.removal.finding}
    columns = [
        Column("finding"),
        Column("what would go"),
        Column("the corruption that tested it"),
        Column("questions", ","),
        _COST,
        Column("saves alone, %", ".1f"),
        Column("in the order for"),
        Column("cost with those before, nats", "z.3f", interval=True),
        Column("saves with those before, %", ".1f"),
        Column("cut", "d"),
    ]
    shape = analysis.subject.shape
    rows: list[list[Cell]] = []
    for finding, removal in zip(
        analysis.cut_findings, of_findings(analysis.cut_findings, shape), strict=True
    ):
        row: list[Cell] = [finding.id, removal.describe(shape), finding.corruption]
        row += [finding.questions, finding.alone, 100 * finding.saving]
        if step := finding.step:
            row += [step.target, step.together, 100 * step.saving]
        else:
            row += [None if finding.focus else "none: left out", None, None]
        rows.append([*row, numbers.get(finding.id)])
    return Table("findings", columns, rows).without_empty_columns()


def largest(cuts: Sequence[Justified], count: int) -> list[Justified]:
    """Those that save the most time."""
    return sorted(cuts, key=lambda cut: -(cut.saved_ms or 0))[:count]
