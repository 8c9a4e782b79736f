"""Each gold term's probability under many interventions, over a sample of questions.

The paper's *confidence* is the mean of those, over the terms that the clean model gets right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from compress.interventions.cases import Case
from compress.interventions.sweep import Intervention
from compress.interventions.teacher_forcing import Probabilities, probabilities
from compress.model.batches import batches
from compress.model.parallel import distributed
from compress.model.t5 import T5
from compress.progress import track
from compress.records.analysis import Estimate, TokenType
from compress.records.journal import Journal
from compress.scoring.intervals import estimate


class GoldTerm(NamedTuple):
    case: Case
    kind: TokenType
    text: str

    @property
    def is_generic(self) -> bool:
        """It belongs to SQL, and gives away nothing of the data that it came from."""
        return any(term.text == self.text and term.is_generic for term in self.case.target.terms)


@dataclass(frozen=True)
class TermProbs:
    """Every array has one entry for each of `terms`. The key `()` is the clean pass."""

    sample: str
    """A description of the questions, for a report."""
    terms: list[GoldTerm]
    probs: dict[Intervention, np.ndarray]
    correct: dict[Intervention, np.ndarray]
    """Whether each of the term's tokens is the likeliest."""

    @property
    def clean_correct(self) -> np.ndarray:
        return self.correct[()]

    @property
    def groups(self) -> np.ndarray:
        """Each term's group, for the bootstrap."""
        return np.array([term.case.group for term in self.terms])

    def of_kind(self, kind: TokenType) -> np.ndarray:
        return np.array([term.kind == kind for term in self.terms], bool)

    def counted(self, kind: TokenType) -> np.ndarray:
        """A mask of the terms of that type that the clean model gets right."""
        return self.of_kind(kind) & self.clean_correct

    def mean(self, intervention: Intervention, selected: np.ndarray) -> float | None:
        """The mean probability of the terms that a mask selects, if it selects any."""
        return float(self.probs[intervention][selected].mean()) if selected.any() else None

    def confidence(self, intervention: Intervention, kind: TokenType) -> float | None:
        return self.mean(intervention, self.counted(kind))

    def contrast(self, kind: TokenType, weights: dict[Intervention, float]) -> Estimate | None:
        """Estimates a weighted sum of confidences, paired term by term."""
        counted = self.counted(kind)
        weighted = [weight * self.probs[intervention] for intervention, weight in weights.items()]
        return estimate(np.sum(weighted, 0)[counted], self.groups[counted])

    def gap(
        self, intervention: Intervention, first: TokenType, second: TokenType
    ) -> Estimate | None:
        """Estimates the confidence in the `first` type minus that in the `second`."""
        in_first, in_second = self.counted(first), self.counted(second)
        if not in_first.any() or not in_second.any():
            return None
        counts = np.column_stack([in_first, in_second])
        probs = counts * self.probs[intervention][:, None]

        def difference_of_means(sums: np.ndarray) -> np.ndarray:
            means = sums[:, :2] / sums[:, 2:]
            return means[:, 0] - means[:, 1]

        return estimate(np.column_stack([probs, counts]), self.groups, difference_of_means)

    def __or__(self, other: "TermProbs") -> "TermProbs":
        """Merges the interventions of two measurements of the same cases."""
        return replace(other, probs=self.probs | other.probs, correct=self.correct | other.correct)


def measure_term_probs(
    model: T5,
    journal: Journal,
    cases: Sequence[Case],
    interventions: Sequence[Intervention],
    title: str,
    sample: str,
) -> TermProbs:
    """Sweeps the cases under the interventions and the clean pass, and journals each batch."""
    interventions = list(dict.fromkeys([(), *interventions]))
    case_batches = [
        [cases[index] for index in indices] for indices in batches([case.prompt for case in cases])
    ]
    keys = [
        ("chances", interventions, [(case.question, case.prompt.node) for case in batch])
        for batch in case_batches
    ]

    def compute(missing: list[int]) -> Iterator[Probabilities]:
        jobs = [case_batches[index] for index in missing]
        results = distributed.spread(partial(_measure_batch, interventions), model, jobs)
        return track(results, title, len(jobs))

    terms: list[GoldTerm] = []
    probs: dict[Intervention, list[float]] = {intervention: [] for intervention in interventions}
    correct: dict[Intervention, list[bool]] = {intervention: [] for intervention in interventions}
    results = journal.remember_all(keys, Probabilities, compute)
    for batch, result in zip(case_batches, results, strict=True):
        terms += [GoldTerm(batch[index], kind, text) for index, kind, text in result.terms]
        for index, intervention in enumerate(interventions):
            probs[intervention] += result.by_condition[index]
            correct[intervention] += result.right[index]
    return TermProbs(
        sample,
        terms,
        probs={intervention: np.array(values, float) for intervention, values in probs.items()},
        correct={intervention: np.array(values, bool) for intervention, values in correct.items()},
    )


def _measure_batch(
    interventions: Sequence[Intervention], model: T5, batch: list[Case]
) -> Probabilities:
    prompts = [case.prompt for case in batch]
    targets = [case.target for case in batch]
    return probabilities(model, prompts, targets, interventions)
