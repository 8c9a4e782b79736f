"""What `compress prune` stores: how the plan was chosen, and how the bundle did."""

from compress.records.base import Document, Record
from compress.records.cuts import GREEDY, Decoding, Module
from compress.records.scores import Accuracy, Difference, ErrorClass
from compress.records.timing import Benchmark


class Trial(Record):
    """A plan's exported bundle on the choosing half."""

    name: str
    parameters: int
    size: int
    divergence: float
    """From the clean model on its own answers, in nats a question."""
    change: Difference


class Rung(Trial):
    speedup: float
    """Against the clean model in our runtime, with both made to write the same answers."""
    expected: float
    """The change in points that the trend over all rungs gives, which is less noisy."""
    chosen: bool


class Baseline(Trial):
    speedup: float


class FamousCut(Record):
    """A cut that the paper suggests, alone and without healing."""

    name: str
    plan_file: str
    taken: bool
    sample: str
    change: Difference
    speedup: float


class Kept(Record):
    """What is left of one sublayer."""

    module: Module
    layer: int
    of: int
    for_question: int
    for_schema: int
    """Both are the same in the decoder, whose tokens have no sections."""
    cached: bool


class Focusing(Record):
    speedup: float
    """Of the focus alone."""
    tokens: float
    kept: float
    """Of a held-out question's input, on average."""


class Comparison(Record):
    clean: Accuracy
    pruned: Accuracy
    change: Difference


class Changed(Record):
    question: str
    database: str
    gold: str
    clean: str
    pruned: str
    fixed: bool
    errors: tuple[ErrorClass, ...] = ()
    """The classes of what is wrong with a broken answer."""


class Proof(Document):
    budget: float
    decoding: Decoding = GREEDY
    """Of the clean model and the bundle alike."""
    met: bool
    """The held-out difference is inside the budget."""
    proved: bool
    """So is its whole 95% interval."""
    too_few_questions: bool
    """Even a bundle that changed no answer could not prove the budget on this data."""
    held_out: Comparison
    whole: Comparison
    """Partly fitted, since the plan was chosen on half of it."""
    changed: tuple[Changed, ...]
    benchmark: Benchmark
    clean_parameters: int
    pruned_parameters: int
    kept: tuple[Kept, ...]
    schema_cache_hits: float | None
    """The share of held-out questions that find their schema cached, where the plan caches it."""
    attention_speedup: float
    """Of the plan's attention cuts alone."""
    cuts_speedup: float | None = None
    """Of all its cuts, without its focus."""
    focus: Focusing | None = None
    ladder: tuple[Rung, ...]
    baselines: tuple[Baseline, ...]
    famous_cuts: tuple[FamousCut, ...]
