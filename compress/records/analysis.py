"""What `compress analyze` stores."""

from collections.abc import Mapping
from typing import Literal, Self

from compress.records.base import Document, Record
from compress.records.cuts import Cut, Focus, Matching, OrderTarget, Scheme, Shape
from compress.records.scores import Accuracy, Difference, ErrorClass
from compress.records.templates import InputFormat

TokenType = Literal["column", "table", "alias", "syntax"]


class Measure(Record):
    """A row's result on some of its questions: confidence, or accuracy end to end."""

    questions: int
    confidence: dict[TokenType, float] = {}
    """Mean probability of the gold terms that the baseline gets right."""
    terms: dict[TokenType, int] = {}
    """How many terms each of those means is over."""
    accuracy: Accuracy | None = None
    change: Difference | None = None
    """In execution accuracy, against the baseline."""


class Condition(Record):
    """An experimental condition: which attention path is cut, in which layers, and how."""

    path: str
    """Such as "encoder S→T", or "none" for the baseline."""
    scope: str = "all"
    """A layer range, "layer 2", or "layer 2 head 5"."""
    scheme: Scheme | None = None
    """None where whole rows are cut, and the two schemes are the same."""
    cuts: tuple[Cut, ...] = ()


class Row(Condition):
    """A condition's results on a sample, and on the sample's choosing and held-out halves."""

    sample: str
    """Which questions it was measured on, in words."""
    whole: Measure
    choosing: Measure
    held_out: Measure


class Estimate(Record):
    """A figure with its 95% interval, resampled by gold query."""

    value: float
    low: float
    high: float


class Grid(Record):
    """A table of results. A cell is None where there was nothing to measure."""

    title: str
    note: str = ""
    columns: tuple[str, ...]
    rows: tuple[tuple[str, tuple[int | float | None, ...]], ...]
    shade: Literal["high", "low"] | None = None
    """Which values, from 0 to 1, a heat map makes dark."""

    @classmethod
    def of(
        cls,
        title: str,
        note: str,
        rows: Mapping[str, Mapping[str, float | None]],
        shade: Literal["high", "low"] | None = None,
    ) -> Self:
        """Builds a grid from cells by row name and column name, rounded to four places."""
        columns = tuple(dict.fromkeys(column for cells in rows.values() for column in cells))
        rounded_rows = []
        for name, cells in rows.items():
            values = [cells.get(column) for column in columns]
            rounded = [None if value is None else round(value, 4) for value in values]
            rounded_rows.append((name, rounded))
        return cls(title=title, note=note, columns=columns, rows=rounded_rows, shade=shade)


class Exhibit(Record):
    """One question, shown in full."""

    title: str
    question: str
    queries: dict[str, str]
    """Such as the gold, the baseline's and the corrupted SQL."""
    errors: tuple[ErrorClass, ...] = ()
    maps: tuple[Grid, ...] = ()


class Step(Record):
    """A finding's place in the order in which cuts are taken for one target, the cheapest first."""

    target: OrderTarget
    together: Estimate
    """The cost of its cuts with all the earlier ones."""
    saving: float
    """The share of the sublayers' time that they all save, as estimated from their shapes."""


class CutFinding(Record):
    """Cuts that were tested by corruption, with what they cost.

    A cost is the KL divergence from the unpruned model, in nats a question, with teacher forcing on
    that model's answers. The questions are from the choosing half.
    """

    id: str
    study: str
    summary: str
    """Such as "7 heads of cross-attention"."""
    cuts: tuple[Cut, ...]
    focus: Focus | None = None
    """For the finding that proposes schema filtering. It has no cuts."""
    corruption: str
    """How it was tested, in words."""
    questions: int
    alone: Estimate
    saving: float
    """The share of the sublayers' time that it saves alone, as estimated from its shapes."""
    step: Step | None = None
    """None where it was measured and left out, as too dear for what it saves."""


class Study(Record):
    """The results of one module of `analyses`."""

    rows: tuple[Row, ...] = ()
    grids: tuple[Grid, ...] = ()
    estimates: dict[str, Estimate | None] = {}
    """What the takeaways are judged by. None where it could not be measured."""
    exhibits: tuple[Exhibit, ...] = ()
    whole: bool = False
    """False for the brief form, which has only what pruning and the findings need."""

    def row(self, condition: Condition, end_to_end: bool = False) -> Row:
        """The condition's row: that with accuracy if `end_to_end`, else that without."""
        return next(
            row
            for row in self.rows
            if row.cuts == condition.cuts and (row.whole.accuracy is not None) == end_to_end
        )


class Finding(Record):
    """A question about the model, answered in words from the studies."""

    question: str
    answer: str
    evidence: tuple[str, ...]


Outcome = Literal["holds", "fails", "unclear"]


class Check(Record):
    """One figure by which a takeaway is judged."""

    name: str
    paper: float
    """The paper's figure."""
    own: Estimate | None
    """The same figure for this run's model and data."""
    above: float
    """It holds where the whole interval is above this, and fails where the whole is below."""
    outcome: Outcome


class Takeaway(Record):
    """One of the paper's claims, and whether it holds for this model."""

    title: str
    claim: str
    outcome: Outcome
    checks: tuple[Check, ...]


class Subject(Record):
    """The model and the data of a run."""

    model: str
    model_fingerprint: str
    shape: Shape
    input_format: InputFormat = "picard"
    matching: Matching = "exact"
    data: str
    data_fingerprint: str
    questions: int
    choosing_databases: tuple[str, ...]
    held_out_databases: tuple[str, ...]
    """Half of the dev split's or, where the data has a test split, that split's."""


class Analysis(Document):
    subject: Subject
    limit: int | None = None
    findings: tuple[Finding, ...] = ()
    cut_findings: tuple[CutFinding, ...] = ()
    """All that a search may cut. Those with a step are in their order. Empty before release 0.5."""
    takeaways: tuple[Takeaway, ...] = ()
    studies: dict[str, Study] = {}
