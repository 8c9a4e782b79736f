"""What `compress prune --format` stores beside the files that it wrote for another library."""

from compress.records.analysis import CutFinding
from compress.records.base import Document
from compress.records.cuts import LibraryFormat
from compress.records.prune_result import Kept, Trial
from compress.records.scores import BudgetVerdict
from compress.records.templates import InputFormat
from compress.records.timing import Benchmark


class ExportResult(Document):
    """It holds no path, question or cell, since the folder is meant to be passed on."""

    format: LibraryFormat
    verdict: BudgetVerdict
    source: str
    pretrained: str | None
    """The hub model that the source was tuned from."""
    data: str
    input_format: InputFormat
    names_database: bool
    benchmark: Benchmark
    """The written files, and then the library's own unpruned model."""
    kept: tuple[Kept, ...]
    trials: tuple[Trial, ...]
    healing_minutes: float
    findings: tuple[CutFinding, ...] = ()
    """All that the search could cut, in their order. Empty for a plan that the user gave."""
