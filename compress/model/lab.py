"""A model with its questions, and what is measured on the two. Results outlive an interruption."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import get_args

from compress.data import sampling
from compress.data.dataset import fingerprint, load_split
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.errors import CompressError
from compress.model.batches import batches
from compress.model.checkpoint import load
from compress.model.confidence import Probabilities, probabilities
from compress.model.generation import generate
from compress.model.masks import mask
from compress.progress import track
from compress.records.analysis import Condition, Measure, Row, Subject, TokenType
from compress.records.cuts import Cut
from compress.records.journal import Journal
from compress.records.scores import Difference, Verdict
from compress.scoring.scorer import Scorer, compare, summarise

SAMPLE = 200
_LEAST_ACCURACY = 5.0
_SECOND_OPINION = 40
_ANSWERS_AT_A_TIME = 260


class Lab:
    """Questions are named by their index in the dev split."""

    def __init__(self, model: str, data: Path, work: Path, limit: int | None = None) -> None:
        self.data, self.examples = data, load_split(data, "dev")
        self.checkpoint = load(model)
        self.model, self.vocabulary = self.checkpoint.model, self.checkpoint.vocabulary
        self.prompts = serialise(self.examples, self.vocabulary)
        held = sampling.held_out(self.examples)
        self.choosing = [index for index, out in enumerate(held) if not out]
        self.held_out = [index for index, out in enumerate(held) if out]
        self.subject = Subject(
            model=self.checkpoint.name,
            model_fingerprint=self.checkpoint.fingerprint,
            shape=self.model.shape,
            data=str(data.resolve()),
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
        self.journal = Journal(work, " ".join(context))
        self.scorer = Scorer()
        self.limit = limit
        self._rows: dict[tuple[Condition, float], Row] = {}

    def sample(self, pool: Sequence[int] | None = None, size: int | None = None) -> list[int]:
        pool = range(len(self.examples)) if pool is None else pool
        picked = sampling.sample([self.examples[i] for i in pool], size or self.limit or SAMPLE)
        return [pool[place] for place in picked]

    def answers(self, cuts: Sequence[Cut], questions: Sequence[int]) -> list[str]:
        """Greedy fp32 answers of the masked model."""
        order = sorted(questions, key=lambda index: len(self.prompts[index].ids))
        found: dict[int, str] = {}
        for start in range(0, len(order), _ANSWERS_AT_A_TIME):
            part = order[start : start + _ANSWERS_AT_A_TIME]
            compute = partial(self._generate, cuts, part)
            found |= self.journal.remember(("answers", tuple(cuts), part), dict[int, str], compute)
        return [found[index] for index in questions]

    def score(self, questions: Sequence[int], answers: Sequence[str]) -> list[Verdict]:
        pairs = zip(questions, answers, strict=True)
        return [self.scorer.score(self.examples[index], sql) for index, sql in pairs]

    def change(
        self, questions: Sequence[int], before: Sequence[Verdict], after: Sequence[Verdict]
    ) -> Difference:
        return compare([self.examples[index] for index in questions], before, after)

    def check_clean_accuracy(self) -> None:
        # A very small sample can be all wrong by chance, so a second one must agree.
        for questions in (self.sample(), self.sample(size=_SECOND_OPINION)):
            verdicts = self.score(questions, self.answers((), questions))
            if summarise(verdicts).execution >= _LEAST_ACCURACY:
                return
        raise CompressError(
            f"The clean model answers under {_LEAST_ACCURACY:.0f}% of the questions correctly, so "
            "every cut would look free. Is it tuned for text-to-SQL, on inputs laid out as "
            "'question | db_id | table : column , column'?"
        )

    def end_to_end(self, conditions: Sequence[Condition], title: str) -> list[Row]:
        questions = self.sample()
        clean = dict(
            zip(questions, self.score(questions, self.answers((), questions)), strict=True)
        )

        def measure(verdicts: dict[int, Verdict], part: list[int]) -> Measure:
            before, after = [clean[i] for i in part], [verdicts[i] for i in part]
            change = self.change(part, before, after)
            return Measure(questions=len(part), accuracy=summarise(after), change=change)

        rows = []
        for condition in track(conditions, title):
            scored = self.score(questions, self.answers(condition.cuts, questions))
            verdicts = dict(zip(questions, scored, strict=True))
            rows.append(self._row(condition, questions, "", partial(measure, verdicts)))
        return rows

    def confidence(self, conditions: Sequence[Condition], title: str, shortest: float) -> list[Row]:
        """Sweeps have many rows, so unless a limit was set they sample from the `shortest` share
        of the questions, by the tokens of input and gold query together."""
        new = [own for own in conditions if (own, shortest) not in self._rows]
        for condition, row in zip(
            new, self._sweep(new, title, shortest) if new else (), strict=True
        ):
            self._rows[condition, shortest] = row
        return [self._rows[condition, shortest] for condition in conditions]

    def _sweep(self, conditions: Sequence[Condition], title: str, shortest: float) -> list[Row]:
        targets = [target(e.query, e.schema, self.vocabulary) for e in self.examples]
        size = len(targets) if self.limit else max(SAMPLE, round(shortest * len(targets)))
        pool = sorted(range(len(targets)), key=lambda i: len(self.prompts[i].ids + targets[i].ids))
        questions = self.sample(sorted(pool[:size]))
        note = f", from the {size:,} shortest of {len(pool):,}" if size < len(pool) else ""
        cuts = [condition.cuts for condition in conditions]
        terms: list[tuple[int, TokenType]] = []
        chances: list[list[float]] = [[] for _ in conditions]
        for places in track(list(batches([self.prompts[i] for i in questions])), title):
            batch = [questions[place] for place in places]
            inputs = [self.prompts[i] for i in batch], [targets[i] for i in batch]
            compute = partial(probabilities, self.model, *inputs, cuts)
            found = self.journal.remember(("confidence", cuts, batch), Probabilities, compute)
            terms += [(batch[place], kind) for place, kind in found.terms]
            for so_far, more in zip(chances, found.by_condition, strict=True):
                so_far += more
        return [
            self._row(condition, questions, note, partial(_mean_confidence, terms, own))
            for condition, own in zip(conditions, chances, strict=True)
        ]

    def _generate(self, cuts: Sequence[Cut], questions: Sequence[int]) -> dict[int, str]:
        answers = generate(mask(self.model, cuts), [self.prompts[i] for i in questions])
        return {questions[place]: self.vocabulary.decode(ids) for place, ids in answers}

    def _databases(self, questions: Sequence[int]) -> tuple[str, ...]:
        return tuple(sorted({self.examples[index].schema.db_id for index in questions}))

    def _row(
        self,
        condition: Condition,
        questions: list[int],
        note: str,
        measure: Callable[[list[int]], Measure],
    ) -> Row:
        halves = [sorted(set(half) & set(questions)) for half in (self.choosing, self.held_out)]
        choosing, held_out = (measure(half) if half else Measure(questions=0) for half in halves)
        databases = len(self._databases(questions))
        return Row(
            **dict(condition),
            sample=f"{len(questions):,} questions on {databases} databases{note}",
            whole=measure(questions),
            choosing=choosing,
            held_out=held_out,
        )


def _mean_confidence(
    terms: list[tuple[int, TokenType]], chances: list[float], questions: list[int]
) -> Measure:
    wanted = set(questions)
    by_type: dict[TokenType, list[float]] = {kind: [] for kind in get_args(TokenType)}
    for (question, kind), chance in zip(terms, chances, strict=True):
        if question in wanted:
            by_type[kind].append(chance)
    return Measure(
        questions=len(questions),
        confidence={kind: round(fmean(own), 4) for kind, own in by_type.items() if own},
        terms={kind: len(own) for kind, own in by_type.items()},
    )
