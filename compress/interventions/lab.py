"""A model with its questions: samples of them, its answers, and its confidence in gold terms."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import batched, chain
from pathlib import Path
from typing import Self

from compress.data import sampling
from compress.data.dataset import fingerprint, has_split, is_custom_dataset, load_split
from compress.data.example import Example
from compress.data.serialise import serialise
from compress.data.terms import answer_target, target
from compress.db.database import Database
from compress.decoding.postprocess import unaided_sql
from compress.errors import CompressError
from compress.interventions.cases import Case, gold_cases, self_node_cases, shortest_questions
from compress.interventions.sweep import Intervention
from compress.interventions.term_probs import TermProbs, measure_term_probs
from compress.linking.filtering import fit_by_spelling
from compress.model.checkpoints.loading import Checkpoint
from compress.model.inference.generation import generate_under_cuts
from compress.model.parallel import distributed
from compress.progress import track
from compress.records.analysis import Subject
from compress.records.cuts import Cut, Matching
from compress.records.journal import Journal
from compress.records.scores import Difference, Metric, Verdict
from compress.scoring.scorer import Scorer, compare, summarise

SAMPLE = 200
"""The questions in the main sample, unless a limit gives another number."""
SHORTEST_SHARE = 0.3
"""Most sweeps sample from this share of the questions, the shortest."""
_BRIEF_WORK = 0.9e12
"""Parameters times heads times questions. That is 103 questions for t5-small."""
_MIN_BRIEF_SAMPLE = 12
_MIN_ACCURACY = 5.0
_SECOND_SAMPLE = 40
_ANSWERS_AT_A_TIME = 260


class Lab:
    """Measures a model on the dev split, clean or under interventions.

    A question is named by its index in `examples`. Plans are picked on `choosing`, and judged on
    `held_out`: the dev split's two halves or, where there is a test split, dev and test. Finished
    measurements are kept in a journal in the folder `work`, so that an interrupted run resumes.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        data: Path,
        work: Path,
        limit: int | None = None,
        matching: Matching = "exact",
    ) -> None:
        self.checkpoint = checkpoint
        self.model = checkpoint.model
        self.vocabulary = checkpoint.vocabulary
        self.data = data
        self.limit = limit
        dev = load_split(data, "dev")
        test = load_split(data, "test") if has_split(data, "test") else []
        self.examples, self._dev = dev + test, dev
        self.prompts = fit_by_spelling(
            serialise(self.examples, self.vocabulary, matching),
            self.vocabulary,
            self.model.embeddings,
        )
        self.metric: Metric = "strict execution" if is_custom_dataset(data) else "execution"
        """What a budget is judged by."""
        is_held_out = [False] * len(dev) + [True] * len(test) if test else sampling.held_out(dev)
        self.choosing = [index for index, held in enumerate(is_held_out) if not held]
        self.held_out = [index for index, held in enumerate(is_held_out) if held]
        self.subject = self._subject(matching)
        self.journal = Journal(work, self._journal_context())
        self.scorer = Scorer()
        self._clean_answers: dict[int, str] = {}
        self._term_probs_by_share: dict[float, TermProbs] = {}

    # The model and the data

    @cached_property
    def training(self) -> list[Example]:
        """The training split or, without one, the choosing half."""
        if has_split(self.data, "train"):
            return load_split(self.data, "train")
        return [self.examples[index] for index in self.choosing]

    @cached_property
    def training_fingerprint(self) -> str:
        return fingerprint(self.training)

    def former_fingerprint(self) -> str:
        """The data's fingerprint in runs of releases before 0.4.

        In those, a virtual table's shadow tables are part of the schema.
        """
        paths = {example.database for example in self._dev}
        schemas = {path: Database(path).schema(shadow_tables=True) for path in paths}
        return fingerprint(
            [replace(example, schema=schemas[example.database]) for example in self._dev]
        )

    def _subject(self, matching: Matching) -> Subject:
        return Subject(
            model=self.checkpoint.short_name,
            model_fingerprint=self.checkpoint.fingerprint,
            shape=self.model.shape,
            input_format=self.vocabulary.input_format,
            matching=matching,
            data=self.data.resolve().name,
            data_fingerprint=fingerprint(self._dev),
            questions=len(self._dev),
            choosing_databases=self._databases(self.choosing),
            held_out_databases=self._databases(self.held_out),
        )

    def _journal_context(self) -> str:
        """What every measurement depends on: the release, the model, the data and its layout."""
        subject = self.subject
        context = f"{version('compress')} {subject.model_fingerprint} {subject.data_fingerprint}"
        if test := self.examples[len(self._dev) :]:
            context += fingerprint(test)
        if subject.input_format != "picard":
            context += repr(subject.input_format)
        if self.vocabulary.names_database:
            context += " |"
        if subject.matching != "exact":
            context += subject.matching
        return context

    def _databases(self, questions: Sequence[int]) -> tuple[str, ...]:
        return tuple(sorted({self.examples[index].schema.db_id for index in questions}))

    # Samples

    def sample(self, pool: Sequence[int] | None = None, size: int | None = None) -> list[int]:
        """A repeatable sample of the questions in `pool`. With no arguments, the main sample."""
        if pool is None:
            pool = range(len(self._dev))
        examples = [self.examples[index] for index in pool]
        picked = sampling.sample(examples, size or self.limit or SAMPLE)
        return [pool[position] for position in picked]

    def size(self, usual: int) -> int:
        """Scales a sample's `usual` size as the limit scales the main sample."""
        return max(round(usual * (self.limit or SAMPLE) / SAMPLE), 2)

    def reduced(self, usual: int) -> int:
        """Like `size`, for a sample that is never larger than usual, nor under an eighth of it."""
        return min(max(self.size(usual), usual // 8), usual)

    def in_brief(self) -> Self:
        """The lab for the brief studies. Without a limit, a larger model gets fewer questions.

        Their sweeps take as long as the model's size times its number of heads.
        """
        heads = sum(len(sub.units) for sub in self.model.sublayers if sub.attends)
        questions = round(_BRIEF_WORK / (self.model.parameters * heads))
        if self.limit or questions >= SAMPLE:
            return self
        brief = copy(self)
        brief.limit, brief._term_probs_by_share = max(questions, _MIN_BRIEF_SAMPLE), {}
        return brief

    def describe(self, questions: Sequence[int]) -> str:
        return f"{len(questions):,} questions on {len(self._databases(questions))} databases"

    # Greedy answers and their scores

    def answers(self, cuts: Sequence[Cut], questions: Sequence[int]) -> list[str]:
        """The greedy fp32 answers of the model, with the cuts applied as masks."""
        return self.answers_under([tuple(cuts)], questions, "Answering")[0]

    def answers_under(
        self, conditions: Sequence[tuple[Cut, ...]], questions: Sequence[int], title: str
    ) -> list[list[str]]:
        """The answers under each set of cuts. `title` labels the progress bar."""
        known: dict[tuple[Cut, ...], dict[int, str]] = {cuts: {} for cuts in conditions}
        known[()] = self._clean_answers
        by_length = sorted(questions, key=lambda index: len(self.prompts[index].ids))
        for batch in map(list, batched(by_length, _ANSWERS_AT_A_TIME)):
            pending = [
                cuts for cuts in dict.fromkeys(conditions) if set(batch) - known[cuts].keys()
            ]
            keys = [("answers", cuts, batch) for cuts in pending]
            compute = partial(self._generate, pending, batch, title)
            results = self.journal.remember_all(keys, dict[int, str], compute)
            for cuts, answers in zip(pending, results, strict=True):
                known[cuts] |= answers
        return [[known[cuts][index] for index in questions] for cuts in conditions]

    def _generate(
        self,
        conditions: list[tuple[Cut, ...]],
        questions: list[int],
        title: str,
        missing: list[int],
    ) -> Iterator[dict[int, str]]:
        """Yields the answers, by question, under each of the conditions that `missing` indexes."""
        prompts = [self.prompts[index] for index in questions]
        # With few questions, several conditions are decoded together to fill the batch.
        conditions_per_job = _ANSWERS_AT_A_TIME // len(questions)
        wanted = [conditions[index] for index in missing]
        jobs = [list(job) for job in batched(wanted, conditions_per_job)]
        results = distributed.spread(
            partial(generate_under_cuts, prompts=prompts), self.model, jobs
        )
        for outputs in chain.from_iterable(track(results, title, len(jobs))):
            yield {
                index: unaided_sql(ids, prompt.schema, self.vocabulary)
                for index, ids, prompt in zip(questions, outputs, prompts, strict=True)
            }

    def written(self, question: int, sql: str) -> list[int]:
        """The token ids in which the model would write `sql` as its answer, through `</s>`."""
        schema = self.examples[question].schema
        if self.vocabulary.template.output.form == "wikisql":
            return target(sql, schema, self.vocabulary).ids
        return answer_target(sql, schema, self.vocabulary).ids

    def score(self, questions: Sequence[int], answers: Sequence[str]) -> list[Verdict]:
        pairs = zip(questions, answers, strict=True)
        return [self.scorer.score(self.examples[index], sql) for index, sql in pairs]

    def change(
        self,
        questions: Sequence[int],
        before: Sequence[Verdict],
        after: Sequence[Verdict],
        metric: Metric = "execution",
    ) -> Difference:
        """The accuracy `after` minus that `before`, in points, with its interval."""
        return compare([self.examples[index] for index in questions], before, after, metric)

    def check_halves(self) -> None:
        if not self.choosing or not self.held_out:
            raise CompressError("The data has one gold query only, so nothing can be held out.")

    def check_baseline_accuracy(self) -> None:
        """Refuses a model that answers almost nothing correctly before any cut."""
        # A very small sample can be all wrong by chance, so a second one must agree.
        for questions in (self.sample(), self.sample(size=_SECOND_SAMPLE)):
            verdicts = self.score(questions, self.answers((), questions))
            if summarise(verdicts).execution >= _MIN_ACCURACY:
                return
        raise CompressError(
            f"The model answers under {_MIN_ACCURACY:.0f}% of the questions correctly, so "
            "every cut would look free. Is it tuned for text-to-SQL, on inputs laid out as "
            f"{self.vocabulary.template.input!r}? See --input-format."
        )

    # The probabilities of gold terms, with teacher forcing

    def cases(self, shortest: float, usual: int = SAMPLE) -> tuple[list[Case], str]:
        """A sample of questions with their gold queries, and its description.

        A sweep runs each one many times, so they come from the `shortest` share of the questions,
        unless the limit asks for the usual sample or more.
        """
        total = len(self._gold_cases)
        share = 1 if (self.limit or 0) >= SAMPLE else shortest
        pool_size = max(SAMPLE, round(share * total))
        questions = self.sample(shortest_questions(self._gold_cases, pool_size), self.size(usual))
        description = self.describe(questions)
        if pool_size < total:
            description += f", from the {pool_size:,} shortest of {total:,}"
        return [self._gold_cases[index] for index in questions], description

    def term_probs(
        self, interventions: Sequence[Intervention], title: str, shortest: float
    ) -> TermProbs:
        """The probability of each gold term in `cases(shortest)`, under each intervention.

        The result also holds every intervention that earlier calls measured on those cases.
        """
        known = self._term_probs_by_share.get(shortest)
        if known is not None:
            interventions = [each for each in interventions if each not in known.probs]
            if not interventions:
                return known
        cases, sample = self.cases(shortest)
        measured = measure_term_probs(self.model, self.journal, cases, interventions, title, sample)
        if known is not None:
            measured = known | measured
        self._term_probs_by_share[shortest] = measured
        return measured

    def node_term_probs(
        self, interventions: Sequence[Intervention], title: str, usual: int
    ) -> TermProbs:
        """The probability of each node that a gold query names, while it is the self-node.

        `usual` is the number of questions where there is no limit.
        """
        cases, description = self.cases(SHORTEST_SHARE, usual)
        by_node = [each for case in cases for each in self_node_cases(case)]
        sample = f"{len(by_node):,} names in {description}"
        return measure_term_probs(self.model, self.journal, by_node, interventions, title, sample)

    @cached_property
    def _gold_cases(self) -> list[Case]:
        return gold_cases(self._dev, self.prompts[: len(self._dev)], self.vocabulary)
