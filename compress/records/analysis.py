"""What `compress analyze` stores."""

from typing import Literal

from compress.records.base import Document, Record
from compress.records.cuts import Cut, Scheme, Shape
from compress.records.scores import Accuracy, Difference

TokenType = Literal["column", "table", "alias", "syntax"]


class Measure(Record):
    """A row's result on some of its questions: confidence, or accuracy end to end."""

    questions: int
    confidence: dict[TokenType, float] = {}
    """Mean probability of the gold terms that the clean model gets right."""
    terms: dict[TokenType, int] = {}
    accuracy: Accuracy | None = None
    change: Difference | None = None
    """In execution accuracy, against the clean model."""


class Condition(Record):
    path: str
    """Such as "encoder S→T", or "none" for the clean model."""
    scope: str = "all"
    """A layer range, "layer 2", or "layer 2 head 5"."""
    scheme: Scheme | None = None
    """None where whole rows are cut, and the two schemes are the same."""
    cuts: tuple[Cut, ...] = ()


class Row(Condition):
    sample: str
    whole: Measure
    choosing: Measure
    held_out: Measure


class Study(Record):
    rows: tuple[Row, ...]

    def row(self, condition: Condition, end_to_end: bool = False) -> Row:
        return next(
            row
            for row in self.rows
            if row.cuts == condition.cuts and (row.whole.accuracy is not None) == end_to_end
        )


class Finding(Record):
    question: str
    answer: str
    evidence: tuple[str, ...]


class Subject(Record):
    """The model and the data of a run."""

    model: str
    model_fingerprint: str
    shape: Shape
    input_format: Literal["picard"] = "picard"
    data: str
    data_fingerprint: str
    questions: int
    choosing_databases: tuple[str, ...]
    held_out_databases: tuple[str, ...]


class Analysis(Document):
    subject: Subject
    limit: int | None = None
    findings: tuple[Finding, ...] = ()
    studies: dict[str, Study] = {}
