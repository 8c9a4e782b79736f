"""Speeds, measured side by side."""

from compress.records.base import Document, Record
from compress.records.scores import Accuracy, Difference


class System(Record):
    """One system's speed and accuracy in a benchmark.

    Times run from question text to SQL text, one question at a time, in milliseconds.
    """

    name: str
    threads: int
    questions: int
    mean: float
    median: float
    p95: float
    first_question: float
    """The mean for a database's first question, which the other figures leave out."""
    slowdown: float
    """Its total time over the bundle's, on the questions that both answered."""
    accuracy: Accuracy
    change: Difference
    """The bundle's execution accuracy minus its own, on the same questions."""
    different_answers: int
    size: int
    peak_memory: int | None
    throughput: float | None = None
    """Questions a second, when given many at once."""


class Benchmark(Document):
    machine: str
    sample: str
    systems: tuple[System, ...]
    """The bundle comes first."""
    not_run: dict[str, str] = {}
    profile: dict[str, float] = {}
    """Each part's milliseconds a question."""
