"""Each gold term's probability under many interventions, over a sample of questions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from compress.data.serialise import Prompt, nodes
from compress.data.terms import Target, Term
from compress.data.tokens import Vocabulary
from compress.interventions.sweep import Intervention
from compress.interventions.teacher_forcing import Probabilities, probabilities
from compress.model.batches import batches
from compress.model.hardware import distributed
from compress.model.t5 import T5
from compress.progress import track
from compress.records.analysis import Estimate, TokenType
from compress.records.journal import Journal
from compress.scoring.intervals import estimate


class Case(NamedTuple):
    """A question, with the terms of its gold query that count."""

    question: int
    group: str
    prompt: Prompt
    target: Target


class Counted(NamedTuple):
    case: Case
    kind: TokenType
    text: str


@dataclass(frozen=True)
class TermProbs:
    sample: str
    terms: list[Counted]
    chance: dict[Intervention, np.ndarray]
    right: dict[Intervention, np.ndarray]
    """Whether each of the term's tokens is the likeliest."""

    def counted(self, kind: TokenType) -> np.ndarray:
        """The terms of that type that the clean model gets right."""
        return np.array([term.kind == kind for term in self.terms], bool) & self.right[()]

    def mean(self, intervention: Intervention, counted: np.ndarray) -> float | None:
        return float(self.chance[intervention][counted].mean()) if counted.any() else None

    def contrast(self, kind: TokenType, weights: dict[Intervention, float]) -> Estimate | None:
        """The mean of a weighted sum of confidences, paired term by term."""
        counted = self.counted(kind)
        total = np.sum([weight * self.chance[own] for own, weight in weights.items()], 0)
        return estimate(total[counted], self.groups[counted])

    def gap(
        self, intervention: Intervention, first: TokenType, second: TokenType
    ) -> Estimate | None:
        """One type's confidence minus another's."""
        own, other = self.counted(first), self.counted(second)
        if not own.any() or not other.any():
            return None
        parts = np.column_stack([own, other]) * self.chance[intervention][:, None]
        return estimate(
            np.column_stack([parts, own, other]),
            self.groups,
            lambda sums: (sums[:, :2] / sums[:, 2:]) @ [1, -1],
        )

    @property
    def groups(self) -> np.ndarray:
        return np.array([term.case.group for term in self.terms])

    def __or__(self, more: "TermProbs") -> "TermProbs":
        """Both are of the same cases."""
        return replace(more, chance=self.chance | more.chance, right=self.right | more.right)


def sweep(
    model: T5,
    journal: Journal,
    cases: Sequence[Case],
    interventions: Sequence[Intervention],
    title: str,
    sample: str,
) -> TermProbs:
    """The clean pass, `()`, is always among the interventions."""
    interventions = list(dict.fromkeys([(), *interventions]))
    terms, chance = [], defaultdict[Intervention, list[float]](list)
    right = defaultdict[Intervention, list[bool]](list)
    groups = [[cases[n] for n in own] for own in batches([case.prompt for case in cases])]
    keys = [
        ("chances", interventions, [(case.question, case.prompt.node) for case in batch])
        for batch in groups
    ]

    def compute(places: list[int]) -> Iterator[Probabilities]:
        work = partial(_probabilities, interventions)
        return track(
            distributed.spread(work, model, [groups[n] for n in places]), title, len(places)
        )

    for batch, found in zip(
        groups, journal.remember_all(keys, Probabilities, compute), strict=True
    ):
        terms += [Counted(batch[place], kind, text) for place, kind, text in found.terms]
        for number, own in enumerate(interventions):
            chance[own] += found.by_condition[number]
            right[own] += found.right[number]
    return TermProbs(
        sample,
        terms,
        {own: np.array(chance[own], float) for own in interventions},
        {own: np.array(right[own], bool) for own in interventions},
    )


def _probabilities(
    interventions: Sequence[Intervention], model: T5, batch: list[Case]
) -> Probabilities:
    inputs = [case.prompt for case in batch], [case.target for case in batch]
    return probabilities(model, *inputs, interventions)


def by_node(case: Case, vocabulary: Vocabulary) -> list[Case]:
    """One case for each name in the gold query, with that name's input tokens as the self-node.
    A name that the input holds twice has no one self-node, and is left out (appendix B.2)."""
    found, terms = nodes(case.prompt, vocabulary), case.target.terms
    repeats = Counter(node.name for node in found)
    aliases = {
        alias.text: table.text
        for table, alias in zip(terms, terms[2:], strict=False)
        if (table.kind, alias.kind) == ("table", "alias")
    }

    def name(term: Term) -> str | None:
        named = term.text if term.kind in ("table", "column") else None
        return aliases.get(term.text) if term.kind == "alias" else named

    return [
        case._replace(
            prompt=replace(case.prompt, node=tuple(node.span)),
            target=Target(case.target.ids[: own[-1].span.stop], own),
        )
        for node in found
        if repeats[node.name] == 1 and (own := [term for term in terms if name(term) == node.name])
    ]
