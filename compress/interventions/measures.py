"""A study's rows: each condition measured on a sample, and on its two halves."""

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
    questions = questions or lab.sample()
    clean, *cut = (
        dict(zip(questions, lab.score(questions, own), strict=True))
        for own in lab.answers_under([(), *(own.cuts for own in conditions)], questions, title)
    )

    def measure(verdicts: dict[int, Verdict], part: list[int]) -> Measure:
        before, after = [clean[i] for i in part], [verdicts[i] for i in part]
        change = lab.change(part, before, after)
        return Measure(questions=len(part), accuracy=summarise(after), change=change)

    return [
        _row(lab, condition, questions, lab.describe(questions), partial(measure, verdicts))
        for condition, verdicts in zip(conditions, cut, strict=True)
    ]


def confidence(lab: Lab, conditions: Sequence[Condition], title: str, shortest: float) -> list[Row]:
    chances = lab.chances([condition.cuts for condition in conditions], title, shortest)
    questions = [case.question for case in lab.cases(shortest)[0]]
    counted = {kind: chances.counted(kind) for kind in get_args(TokenType)}
    owners = np.array([term.case.question for term in chances.terms])

    def measure(cuts: tuple[Cut, ...], part: list[int]) -> Measure:
        parts = {kind: own & np.isin(owners, part) for kind, own in counted.items()}
        means = {kind: chances.mean(cuts, own) for kind, own in parts.items()}
        return Measure(
            questions=len(part),
            confidence={kind: round(mean, 4) for kind, mean in means.items() if mean is not None},
            terms={kind: own.sum() for kind, own in parts.items()},
        )

    return [
        _row(lab, own, questions, chances.sample, partial(measure, own.cuts)) for own in conditions
    ]


def _row(
    lab: Lab,
    condition: Condition,
    questions: list[int],
    sample: str,
    measure: Callable[[list[int]], Measure],
) -> Row:
    halves = [sorted(set(half) & set(questions)) for half in (lab.choosing, lab.held_out)]
    choosing, held_out = (measure(half) if half else Measure(questions=0) for half in halves)
    return Row(
        **dict(condition),
        sample=sample,
        whole=measure(questions),
        choosing=choosing,
        held_out=held_out,
    )
