"""A study's rows: each condition measured on a sample, and on the sample's two halves."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import numpy as np

from compress.interventions.lab import Lab
from compress.records.analysis import Condition, Measure, Row, TokenType
from compress.records.cuts import Cut
from compress.records.scores import Verdict
from compress.scoring.scorer import summarise


def end_to_end(
    lab: Lab, conditions: Sequence[Condition], title: str, questions: list[int] | None = None
) -> list[Row]:
    """The accuracy of whole greedy answers under each condition, by default on the main sample."""
    questions = questions or lab.sample()
    all_cuts = [(), *(condition.cuts for condition in conditions)]
    clean, *corrupted = (
        dict(zip(questions, lab.score(questions, answers), strict=True))
        for answers in lab.answers_under(all_cuts, questions, title)
    )

    def measure(verdicts: dict[int, Verdict], subset: list[int]) -> Measure:
        before = [clean[index] for index in subset]
        after = [verdicts[index] for index in subset]
        change = lab.change(subset, before, after)
        return Measure(questions=len(subset), accuracy=summarise(after), change=change)

    return [
        _row(lab, condition, questions, lab.describe(questions), partial(measure, verdicts))
        for condition, verdicts in zip(conditions, corrupted, strict=True)
    ]


def confidence(lab: Lab, conditions: Sequence[Condition], title: str, shortest: float) -> list[Row]:
    """The confidence in each token type under each condition, on `lab.cases(shortest)`."""
    term_probs = lab.term_probs([condition.cuts for condition in conditions], title, shortest)
    cases, _ = lab.cases(shortest)
    questions = [case.question for case in cases]
    counted = {kind: term_probs.counted(kind) for kind in get_args(TokenType)}
    term_questions = np.array([term.case.question for term in term_probs.terms])

    def measure(cuts: tuple[Cut, ...], subset: list[int]) -> Measure:
        in_subset = np.isin(term_questions, subset)
        confidences, term_counts = {}, {}
        for kind, of_kind in counted.items():
            selected = of_kind & in_subset
            term_counts[kind] = selected.sum()
            mean = term_probs.mean(cuts, selected)
            if mean is not None:
                confidences[kind] = round(mean, 4)
        return Measure(questions=len(subset), confidence=confidences, terms=term_counts)

    return [
        _row(lab, condition, questions, term_probs.sample, partial(measure, condition.cuts))
        for condition in conditions
    ]


def _row(
    lab: Lab,
    condition: Condition,
    questions: list[int],
    sample: str,
    measure: Callable[[list[int]], Measure],
) -> Row:
    def measure_half(half: list[int]) -> Measure:
        subset = sorted(set(half) & set(questions))
        return measure(subset) if subset else Measure(questions=0)

    return Row(
        **dict(condition),
        sample=sample,
        choosing=measure_half(lab.choosing),
        held_out=measure_half(lab.held_out),
        whole=measure(questions),
    )
