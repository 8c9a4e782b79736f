"""Error analysis under each corruption of the decoder's attention (Tables 9 and 21 to 24)."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from analyses import exhibits
from analyses.end_to_end import DECODER_QUESTIONS
from analyses.samples import subsample
from compress.interventions.attention_maps import cross_weights
from compress.interventions.lab import Lab
from compress.progress import track
from compress.records.analysis import Condition, Estimate, Exhibit, Grid, Study
from compress.records.paths import condition
from compress.records.scores import ERROR_CLASSES, ErrorClass
from compress.scoring.errors import classify
from compress.scoring.intervals import estimate

_EXHIBITS_PER_CUT = 3
_NODE_ERRORS: frozenset[ErrorClass] = frozenset(["N0", "N1", "N2", "C1"])
_SEMANTIC_ERRORS: frozenset[ErrorClass] = frozenset(["S0", "S1", "S2"])
_LOW_LEVEL_ERRORS: frozenset[ErrorClass] = frozenset(["A0", "A1", "A2"])
_HIGH_LEVEL_ERRORS: frozenset[ErrorClass] = frozenset(
    [*_NODE_ERRORS, *_SEMANTIC_ERRORS, "C0", "C2"]
)
_FAMILIES: dict[str, frozenset[ErrorClass]] = {
    "semantics": _SEMANTIC_ERRORS,
    "nodes": _NODE_ERRORS,
    "joins": frozenset(["J0", "J1"]),
    "low syntax": _LOW_LEVEL_ERRORS,
    "clauses": frozenset(["B0", "B2", "B3"]),
    "other": frozenset(["C0", "C2", "C3"]),
}
"""The takeaways count by the same sets."""


class _CorruptedAnswer(NamedTuple):
    sql: str
    errors: list[ErrorClass]
    """Empty where the answer is the clean model's."""


_Answers = dict[int, _CorruptedAnswer]
"""Under one cut, for each question that the clean model answers correctly."""


def study(lab: Lab) -> Study:
    """Classifies the errors that each cut causes, and compares the cuts by them."""
    by_cut = {
        name: _corrupted_answers(lab, corruption, questions)
        for name, (corruption, questions) in track(_experiments(lab).items(), "Errors")
    }

    def per_answer(name: str, classes: frozenset[ErrorClass]) -> dict[int, int]:
        """How many of the classes each answer under that cut has."""
        answers = by_cut[name]
        return {index: len(classes & set(answer.errors)) for index, answer in answers.items()}

    def difference(first: dict[int, int], second: dict[int, int]) -> Estimate | None:
        differences = [first[index] - second[index] for index in first]
        return estimate(differences, [lab.examples[index].group for index in first])

    shown = []
    for name, answers in by_cut.items():
        shown += _exhibits(lab, name, answers)
    return Study(
        grids=_error_grids(by_cut),
        estimates={
            "text, semantics over nodes": difference(
                per_answer("cross →T", _SEMANTIC_ERRORS), per_answer("cross →T", _NODE_ERRORS)
            ),
            "structure, nodes over semantics": difference(
                per_answer("cross →S", _NODE_ERRORS), per_answer("cross →S", _SEMANTIC_ERRORS)
            ),
            "low syntax, low over high": difference(
                per_answer("decoder, low", _LOW_LEVEL_ERRORS),
                per_answer("decoder, high", _LOW_LEVEL_ERRORS),
            ),
            "meaning, high over low": difference(
                per_answer("decoder, high", _HIGH_LEVEL_ERRORS),
                per_answer("decoder, low", _HIGH_LEVEL_ERRORS),
            ),
        },
        exhibits=shown,
    )


def _experiments(lab: Lab) -> dict[str, tuple[Condition, list[int]]]:
    """Each cut by its name in the report, with the questions that are asked under it."""
    shape = lab.model.shape
    experiments = {}
    for path in ("cross →T", "cross →S"):
        experiments[path] = condition(shape, path, "all"), lab.sample()
    for scope in ("low", "middle", "high"):
        corruption = condition(shape, "decoder all", scope)
        experiments[f"decoder, {scope}"] = corruption, subsample(lab, DECODER_QUESTIONS)
    return experiments


def _corrupted_answers(lab: Lab, corruption: Condition, questions: list[int]) -> _Answers:
    clean = lab.score(questions, lab.answers((), questions))
    corrupted = lab.score(questions, lab.answers(corruption.cuts, questions))
    answers = {}
    for index, before, after in zip(questions, clean, corrupted, strict=True):
        if not before.execution:
            continue
        errors = []
        if after.sql != before.sql:
            errors = classify(lab.examples[index], after.sql, bool(after.execution))
        answers[index] = _CorruptedAnswer(after.sql, errors)
    return answers


def _count_errors(answers: _Answers) -> Counter[ErrorClass]:
    return Counter(error for answer in answers.values() for error in answer.errors)


def _error_grids(by_cut: dict[str, _Answers]) -> list[Grid]:
    """Each cut's errors as shares by family, and as counts by class."""
    counts = {name: _count_errors(answers) for name, answers in by_cut.items()}
    by_family = {name: _family_shares(errors) for name, errors in counts.items()}
    by_class = {}
    for error, meaning in ERROR_CLASSES.items():
        by_class[f"{error}: {meaning}"] = {name: errors[error] for name, errors in counts.items()}
    sizes = ", ".join(f"{len(answers)} for {name}" for name, answers in by_cut.items())
    note = (
        f"Among the questions that the clean model answers rightly: {sizes}. Classes are assigned "
        "by rule, and an answer can have several."
    )
    return [
        Grid.of("Kinds of error, as shares (Figures 3 and 4)", note, by_family, "high"),
        Grid.of("Error classes (Tables 21 to 24)", note, by_class),
    ]


def _family_shares(errors: Counter[ErrorClass]) -> dict[str, float]:
    total = max(errors.total(), 1)
    return {
        name: sum(errors[error] for error in family) / total for name, family in _FAMILIES.items()
    }


def _exhibits(lab: Lab, name: str, answers: _Answers) -> list[Exhibit]:
    """Shows the shortest question for each of the commonest error classes."""
    by_length = sorted(answers, key=lambda index: len(lab.prompts[index].ids))
    questions = []
    for error, _ in _count_errors(answers).most_common(_EXHIBITS_PER_CUT):
        shortest = next(index for index in by_length if error in answers[index].errors)
        if shortest not in questions:
            questions.append(shortest)
    return [_exhibit(lab, name, index, answers[index]) for index in questions]


def _exhibit(lab: Lab, name: str, question: int, corrupted: _CorruptedAnswer) -> Exhibit:
    (clean_sql,) = lab.answers((), [question])
    return Exhibit(
        title=f"{name}: {', '.join(corrupted.errors)} (Table 9)",
        question=lab.examples[question].question,
        queries={"clean": clean_sql, "corrupted": corrupted.sql},
        errors=corrupted.errors,
        maps=[_cross_attention_map(lab, question, clean_sql)],
    )


def _cross_attention_map(lab: Lab, question: int, sql: str) -> Grid:
    prompt = lab.prompts[question]
    answer = lab.written(question, sql)[:-1]  # Without `</s>`.
    input_words, input_starts = exhibits.words(prompt.ids, lab.vocabulary)
    answer_words, answer_starts = exhibits.words(answer, lab.vocabulary)
    by_token = cross_weights(lab.model, prompt, answer).cpu().numpy()
    by_input_word = np.add.reduceat(by_token, input_starts, 1)
    return Grid(
        title="The clean model's cross-attention",
        note=(
            "From each word of its answer to each word of its input: the mean over layers and "
            "heads, at the word's first token."
        ),
        columns=input_words,
        rows=exhibits.heat_map_rows(answer_words, by_input_word[answer_starts]),
        shade="high",
    )
