"""What `compress prune` stores: how the plan was chosen, and how the bundle did."""

from compress.records.base import Document, Record
from compress.records.cuts import GREEDY, Decoding, Module
from compress.records.scores import Accuracy, BudgetVerdict, Difference, ErrorClass, Metric
from compress.records.timing import Benchmark


class Trial(Record):
    """How a plan's exported bundle did on the choosing half."""

    name: str
    parameters: int
    size: int
    divergence: float
    """From the unpruned model, on that model's answers, in nats a question."""
    change: Difference


class FrontierPoint(Trial):
    """A trial on the curve of speed against accuracy, from which the plan is chosen."""

    speedup: float
    """Against the unpruned model in our runtime, with both made to write the same answers."""
    expected: float
    """The change in points that the trend over all plans gives, which is less noisy."""
    chosen: bool
    plan_file: str | None = None
    """Its plan, as a path inside the run. Results from before release 0.5 have none."""


class Baseline(Trial):
    """A trial of another way to prune, for comparison."""

    speedup: float
    held_out: bool = False
    """Whether its change is on the held-out half. Before release 0.5 it is on the choosing half."""


class PaperCut(Record):
    """A cut that the paper suggests, alone and without distillation."""

    name: str
    plan_file: str
    taken: bool
    sample: str
    change: Difference
    speedup: float


class Part(Record):
    """The plan's cuts of one sort, timed alone against the unpruned model, on whole schemas."""

    name: str
    """Such as "heads of cross-attention", "the schema cache" or "dropped tokens"."""
    evidence: tuple[str, ...]
    """The findings behind those cuts. Their estimated savings tell how they share the gain."""
    speedup: float


class Kept(Record):
    """What is left of one sublayer."""

    module: Module
    layer: int
    of: int
    """How many heads or channels it had before pruning."""
    for_question: int
    for_schema: int
    """How many are left for each section. The two are equal in the decoder, which has none."""
    cached: bool


class FocusEffect(Record):
    """What schema filtering gains and costs."""

    speedup: float
    change: Difference | None = None
    """Both are of schema filtering alone. The change is on the held-out half, against the
    baseline."""
    tokens: float
    kept: float
    """The mean length of a held-out question's input, before and after filtering."""


class Comparison(Record):
    """The accuracy of the baseline (`clean`) and of the bundle on the same questions."""

    clean: Accuracy
    pruned: Accuracy
    change: Difference

    def verdict(self, budget: float, metric: Metric) -> BudgetVerdict:
        return BudgetVerdict(
            budget=budget,
            metric=metric,
            met=self.change.points >= -budget,
            proved=self.change.low >= -budget,
            questions=self.clean.questions,
            baseline=self.clean.of(metric),
            bundle=self.pruned.of(metric),
            change=self.change,
        )


class Changed(Record):
    """A question that the bundle fixed or broke. `clean` is the baseline's SQL."""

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
    """Of the unpruned model and the bundle alike."""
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
    """Of the plan's attention cuts alone: all but those of feed-forward channels."""
    parts: tuple[Part, ...] = ()
    cuts_speedup: float | None = None
    """Of all its cuts, without schema filtering."""
    focus: FocusEffect | None = None
    ladder: tuple[FrontierPoint, ...]
    """The plans that were tried."""
    points_per_nat: float | None = None
    """What divergence cost this model in accuracy, over those trials."""
    baselines: tuple[Baseline, ...]
    famous_cuts: tuple[PaperCut, ...]
    """The cuts that the paper suggests, each measured alone."""
    same_help: bool = False
    """Whether the baseline also had its input fitted to 512 tokens and its literals restored. It is
    false in results from releases before 0.4."""
    pruned_nothing: bool = False
    healing_minutes: float = 0
    healed_baseline: Comparison | None = None
    """What as much distillation gives the unpruned model, on the held-out half."""
    calibration: Calibration | None = None

    @property
    def verdict(self) -> BudgetVerdict:
        return self.held_out.verdict(self.budget, self.metric)
