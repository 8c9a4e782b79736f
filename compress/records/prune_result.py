"""What `compress prune` stores: how the plan was chosen, and how the bundle did."""

from compress.records.base import Document, Record
from compress.records.cuts import GREEDY, Decoding, Module
from compress.records.scores import Accuracy, BudgetVerdict, Difference, ErrorClass, Metric
from compress.records.timing import Benchmark


class Trial(Record):
    """A plan's exported bundle on the choosing half."""

    name: str
    parameters: int
    size: int
    divergence: float
    """From the clean model on its own answers, in nats a question."""
    change: Difference


class FrontierPoint(Trial):
    speedup: float
    """Against the clean model in our runtime, with both made to write the same answers."""
    expected: float
    """The change in points that the trend over all rungs gives, which is less noisy."""
    chosen: bool


class Baseline(Trial):
    speedup: float


class PaperCut(Record):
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


class FocusEffect(Record):
    speedup: float
    change: Difference | None = None
    """Both are of the focus alone. The change is on the held-out half, against the baseline."""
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


class Coverage(Record):
    """The answers that have at least some confidence. The other two are percentages."""

    least_confidence: float
    answered: float
    accuracy: float | None


class Calibration(Record):
    """How well the bundle's confidence did on the held-out half."""

    auroc: float | None
    auroc_of_valid: float | None
    """None where all answers are right, or all are wrong."""
    error: float
    """The expected calibration error, over ten bins of equal width."""
    coverage: tuple[Coverage, ...]


class PruneResult(Document):
    budget: float
    metric: Metric = "execution"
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
    focus: FocusEffect | None = None
    ladder: tuple[FrontierPoint, ...]
    baselines: tuple[Baseline, ...]
    famous_cuts: tuple[PaperCut, ...]
    same_help: bool = False
    """The baseline had the bundle's 512-token fit and literals, as it has since release 0.4."""
    pruned_nothing: bool = False
    healing_minutes: float = 0
    healed_baseline: Comparison | None = None
    """What as much healing gives the unpruned model, on the held-out half."""
    calibration: Calibration | None = None

    @property
    def verdict(self) -> BudgetVerdict:
        return BudgetVerdict(
            budget=self.budget,
            metric=self.metric,
            met=self.met,
            proved=self.proved,
            questions=self.held_out.clean.questions,
            baseline=self.held_out.clean.of(self.metric),
            bundle=self.held_out.pruned.of(self.metric),
            change=self.held_out.change,
        )
