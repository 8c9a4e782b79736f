"""A model with its questions, and what is measured on the two. Results outlive an interruption."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from compress.data import sampling
from compress.data.dataset import fingerprint, has_split, is_users_own, load_split
from compress.data.example import Example
from compress.data.serialise import Prompt, serialise
from compress.data.terms import target
from compress.db.database import Database
from compress.decoding.postprocess import unaided_sql
from compress.errors import CompressError
from compress.interventions.sweep import Intervention
from compress.interventions.term_probs import Case, TermProbs, by_node, sweep
from compress.linking.filtering import fit_by_spelling
from compress.model.checkpoints.loading import Checkpoint
from compress.model.hardware import distributed
from compress.model.inference.generation import generate_under
from compress.progress import track
from compress.records.analysis import Subject
from compress.records.cuts import Cut, Matching
from compress.records.journal import Journal
from compress.records.scores import Difference, Metric, Verdict
from compress.scoring.scorer import Scorer, compare, summarise

SAMPLE = 200
SHORTEST = 0.3
_MIN_TO_TEACH = 100
_MAX_TO_PROBE = 500
"""Questions. A probe holds all their features in memory."""
_MIN_ACCURACY = 5.0
_SECOND_OPINION = 40
_ANSWERS_AT_A_TIME = 260


class Lab:
    """Questions are named by their index in the dev split."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        data: Path,
        work: Path,
        limit: int | None = None,
        matching: Matching = "exact",
    ) -> None:
        self.data, self.examples = data, load_split(data, "dev")
        self.checkpoint = checkpoint
        self.model, self.vocabulary = self.checkpoint.model, self.checkpoint.vocabulary
        self.prompts = fit_by_spelling(
            serialise(self.examples, self.vocabulary, matching),
            self.vocabulary,
            self.model.embeddings,
        )
        self.metric: Metric = "strict execution" if is_users_own(data) else "execution"
        """What a budget is judged by."""
        held = sampling.held_out(self.examples)
        self.choosing = [index for index, out in enumerate(held) if not out]
        self.held_out = [index for index, out in enumerate(held) if out]
        self.subject = Subject(
            model=self.checkpoint.short_name,
            model_fingerprint=self.checkpoint.fingerprint,
            shape=self.model.shape,
            input_format=self.vocabulary.input_format,
            matching=matching,
            data=data.resolve().name,
            data_fingerprint=fingerprint(self.examples),
            questions=len(self.examples),
            choosing_databases=self._databases(self.choosing),
            held_out_databases=self._databases(self.held_out),
        )
        context = (
            version("compress"),
            self.subject.model_fingerprint,
            self.subject.data_fingerprint,
        )
        lead = self.prompts[0].lead + " |" * self.vocabulary.names_database
        self.journal = Journal(work, " ".join(context) + lead + matching.removeprefix("exact"))
        self.scorer = Scorer()
        self.limit = limit
        self._clean: dict[int, str] = {}
        self._chances: dict[float, TermProbs] = {}

    def former_fingerprint(self) -> str:
        """Releases before 0.4 counted a virtual table's shadow tables as part of the schema."""
        paths = {example.database for example in self.examples}
        schemas = {path: Database(path).schema(shadow_tables=True) for path in paths}
        return fingerprint([replace(e, schema=schemas[e.database]) for e in self.examples])

    def sample(self, pool: Sequence[int] | None = None, size: int | None = None) -> list[int]:
        pool = range(len(self.examples)) if pool is None else pool
        picked = sampling.sample([self.examples[i] for i in pool], size or self.limit or SAMPLE)
        return [pool[place] for place in picked]

    def answers(self, cuts: Sequence[Cut], questions: Sequence[int]) -> list[str]:
        """Greedy fp32 answers of the masked model."""
        return self.answers_under([tuple(cuts)], questions, "Answering")[0]

    def answers_under(
        self, conditions: Sequence[tuple[Cut, ...]], questions: Sequence[int], title: str
    ) -> list[list[str]]:
        """With few questions, several conditions are answered at once."""
        found: dict[tuple[Cut, ...], dict[int, str]] = {cuts: {} for cuts in conditions}
        found[()] = self._clean
        order = sorted(questions, key=lambda index: len(self.prompts[index].ids))
        for start in range(0, len(order), _ANSWERS_AT_A_TIME):
            part = order[start : start + _ANSWERS_AT_A_TIME]
            new = [cuts for cuts in dict.fromkeys(conditions) if set(part) - found[cuts].keys()]
            keys = [("answers", cuts, part) for cuts in new]
            compute = partial(self._generate, new, part, title)
            answers = self.journal.remember_all(keys, dict[int, str], compute)
            for cuts, own in zip(new, answers, strict=True):
                found[cuts] |= own
        return [[found[cuts][index] for index in questions] for cuts in conditions]

    def written(self, question: int, sql: str) -> list[int]:
        """An answer as the model's tokens."""
        lead = self.vocabulary.lead(self.examples[question].schema.db_id)
        return [*lead, *self.vocabulary.encode(sql), self.model.end]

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
        return compare([self.examples[index] for index in questions], before, after, metric)

    def check_clean_accuracy(self) -> None:
        # A very small sample can be all wrong by chance, so a second one must agree.
        for questions in (self.sample(), self.sample(size=_SECOND_OPINION)):
            verdicts = self.score(questions, self.answers((), questions))
            if summarise(verdicts).execution >= _MIN_ACCURACY:
                return
        raise CompressError(
            f"The model answers under {_MIN_ACCURACY:.0f}% of the questions correctly, so "
            "every cut would look free. Is it tuned for text-to-SQL, on inputs laid out as "
            f"'question{self.prompts[0].lead} | db_id | table : column , column'? See "
            "--input-format."
        )

    def size(self, usual: int) -> int:
        """Of a sample that has `usual` questions where the main one has its usual 200."""
        return max(round(usual * (self.limit or SAMPLE) / SAMPLE), 2)

    def part(self, usual: int) -> list[int]:
        """Of the main sample."""
        return self.sample(self.sample(), self.size(usual))

    def unseen_sample(self) -> list[int]:
        """The main sample or, where probes learn from the choosing half, one of the other."""
        size = min(self.size(SAMPLE), _MAX_TO_PROBE)
        return self.sample(None if has_split(self.data, "train") else self.held_out, size)

    def can_teach(self, usual: int) -> bool:
        """With fewer training questions, a probe shows the lack of them and not the model."""
        return min(self.size(usual), len(self.training)) >= _MIN_TO_TEACH

    def training_sample(self, usual: int) -> tuple[list[Example], list[Prompt]]:
        """Of the questions whose database is there, in no order."""
        present = [example for example in self.training if example.database.exists()]
        size = min(self.size(usual), _MAX_TO_PROBE)
        examples = [present[index] for index in sampling.sample(present, size)]
        random.Random(sampling.SEED).shuffle(examples)
        return examples, serialise(examples, self.vocabulary, self.subject.matching)

    def describe(self, questions: Sequence[int]) -> str:
        return f"{len(questions):,} questions on {len(self._databases(questions))} databases"

    def cases(self, shortest: float, usual: int = SAMPLE) -> tuple[list[Case], str]:
        """With the sample in words. Sweeps have many rows, so they sample from the `shortest` share
        of the questions, by the tokens of input and gold query, unless a limit asks for more."""
        every = self._cases
        share = 1 if (self.limit or 0) >= SAMPLE else shortest
        size = max(SAMPLE, round(share * len(every)))
        pool = sorted(every, key=lambda case: len(case.prompt.ids + case.target.ids))[:size]
        questions = self.sample(sorted(case.question for case in pool), self.size(usual))
        note = f", from the {size:,} shortest of {len(every):,}" if size < len(every) else ""
        return [every[index] for index in questions], self.describe(questions) + note

    def chances(
        self, interventions: Sequence[Intervention], title: str, shortest: float
    ) -> TermProbs:
        """On the main sample. It also holds all that was measured there before."""
        known = self._chances.get(shortest)
        new = [own for own in interventions if not known or own not in known.chance]
        if new or not known:
            cases, sample = self.cases(shortest)
            more = sweep(self.model, self.journal, cases, new, title, sample)
            self._chances[shortest] = known | more if known else more
        return self._chances[shortest]

    def node_chances(
        self, interventions: Sequence[Intervention], title: str, usual: int
    ) -> TermProbs:
        """Each name that a gold query holds is the self-node in turn."""
        cases, sample = self.cases(SHORTEST, usual)
        named = [own for case in cases for own in by_node(case, self.vocabulary)]
        return sweep(
            self.model,
            self.journal,
            named,
            interventions,
            title,
            f"{len(named):,} names in {sample}",
        )

    @cached_property
    def training(self) -> list[Example]:
        """The training split or, without one, the choosing half."""
        if has_split(self.data, "train"):
            return load_split(self.data, "train")
        return [self.examples[index] for index in self.choosing]

    @cached_property
    def training_fingerprint(self) -> str:
        return fingerprint(self.training)

    @cached_property
    def _cases(self) -> list[Case]:
        return [
            Case(index, e.group, prompt, target(e.query, e.schema, self.vocabulary))
            for index, (e, prompt) in enumerate(zip(self.examples, self.prompts, strict=True))
        ]

    def _generate(
        self, every: list[tuple[Cut, ...]], questions: list[int], title: str, places: list[int]
    ) -> Iterator[dict[int, str]]:
        prompts, size = [self.prompts[i] for i in questions], _ANSWERS_AT_A_TIME // len(questions)
        jobs = [[every[n] for n in places[i : i + size]] for i in range(0, len(places), size)]
        results = distributed.spread(partial(generate_under, prompts=prompts), self.model, jobs)
        for answers in chain.from_iterable(track(results, title, len(jobs))):
            rows = zip(questions, answers, prompts, strict=True)
            yield {
                index: unaided_sql(ids, prompt.schema, self.vocabulary)
                for index, ids, prompt in rows
            }

    def _databases(self, questions: Sequence[int]) -> tuple[str, ...]:
        return tuple(sorted({self.examples[index].schema.db_id for index in questions}))
