"""What goes wrong under each cut of the decoder's attention (Tables 9 and 21 to 24)."""

from collections import Counter

import numpy as np

from analyses import exhibits
from analyses.end_to_end import DECODER_QUESTIONS
from compress.interventions.attention_maps import cross_weights
from compress.interventions.lab import Lab
from compress.progress import track
from compress.records.analysis import Condition, Estimate, Exhibit, Grid, Study
from compress.records.paths import condition
from compress.records.scores import ERROR_CLASSES, ErrorClass
from compress.scoring.errors import classify
from compress.scoring.intervals import estimate

_EXHIBITS = 3
"""For each cut, each of another class."""
_FAMILIES = {
    "S": "semantics",
    "N": "nodes",
    "J": "joins",
    "A": "low syntax",
    "B": "clauses",
    "C": "other",
}
_NODES: tuple[ErrorClass, ...] = ("N0", "N1", "N2", "C1")
_SEMANTICS: tuple[ErrorClass, ...] = ("S0", "S1", "S2")
_LOW: tuple[ErrorClass, ...] = ("A0", "A1", "A2")
_HIGH: tuple[ErrorClass, ...] = (*_NODES, *_SEMANTICS, "C0", "C2")

Found = dict[int, tuple[str, list[ErrorClass]]]
"""By question: the corrupted answer and its classes, which are none where it is the clean one."""


def study(lab: Lab) -> Study:
    shape = lab.model.shape
    cross = {
        path: (condition(shape, path, "all"), lab.sample()) for path in ("cross →T", "cross →S")
    }
    own = {
        f"decoder, {scope}": (condition(shape, "decoder all", scope), lab.part(DECODER_QUESTIONS))
        for scope in ("low", "middle", "high")
    }
    found = {name: _classify(lab, *given) for name, given in track((cross | own).items(), "Errors")}
    counts = {
        name: Counter(c for _, classes in each.values() for c in classes)
        for name, each in found.items()
    }
    note = (
        "Among the questions that the clean model answers rightly: "
        + ", ".join(f"{len(each)} for {name}" for name, each in found.items())
        + ". Classes are assigned by rule, and an answer can have several."
    )
    families = {
        name: {
            label: sum(count for code, count in own.items() if code[0] == letter)
            / max(own.total(), 1)
            for letter, label in _FAMILIES.items()
        }
        for name, own in counts.items()
    }
    detail = {
        f"{code}: {meaning}": {name: own[code] for name, own in counts.items()}
        for code, meaning in ERROR_CLASSES.items()
    }

    def lead(
        first: str, more: tuple[ErrorClass, ...], second: str, fewer: tuple[ErrorClass, ...]
    ) -> Estimate | None:
        """Errors of some classes per answer under one cut, minus others under another."""
        values = [
            len({*found[first][i][1]} & {*more}) - len({*found[second][i][1]} & {*fewer})
            for i in found[first]
        ]
        return estimate(values, [lab.examples[i].group for i in found[first]])

    return Study(
        grids=[
            Grid.of("Kinds of error, as shares (Figures 3 and 4)", note, families, "high"),
            Grid.of("Error classes (Tables 21 to 24)", note, detail),
        ],
        estimates={
            "text, semantics over nodes": lead("cross →T", _SEMANTICS, "cross →T", _NODES),
            "structure, nodes over semantics": lead("cross →S", _NODES, "cross →S", _SEMANTICS),
            "low syntax, low over high": lead("decoder, low", _LOW, "decoder, high", _LOW),
            "meaning, high over low": lead("decoder, high", _HIGH, "decoder, low", _HIGH),
        },
        exhibits=[own for name, each in found.items() for own in _exhibits(lab, name, each)],
    )


def _classify(lab: Lab, cut: Condition, questions: list[int]) -> Found:
    clean, corrupted = (
        lab.score(questions, lab.answers(cuts, questions)) for cuts in ((), cut.cuts)
    )
    return {
        index: (
            after.sql,
            classify(lab.examples[index], after.sql, bool(after.execution))
            * (after.sql != before.sql),
        )
        for index, before, after in zip(questions, clean, corrupted, strict=True)
        if before.execution
    }


def _exhibits(lab: Lab, name: str, found: Found) -> list[Exhibit]:
    """The shortest question for each of the commonest classes."""
    by_length = sorted(found, key=lambda index: len(lab.prompts[index].ids))
    common = Counter(code for _, classes in found.values() for code in classes).most_common(
        _EXHIBITS
    )
    shown = dict.fromkeys(next(i for i in by_length if code in found[i][1]) for code, _ in common)
    return [
        Exhibit(
            title=f"{name}: {', '.join(found[index][1])} (Table 9)",
            question=lab.examples[index].question,
            queries={"clean": (clean := lab.answers((), [index])[0]), "corrupted": found[index][0]},
            errors=found[index][1],
            maps=[_map(lab, index, clean)],
        )
        for index in shown
    ]


def _map(lab: Lab, question: int, sql: str) -> Grid:
    prompt, answer = lab.prompts[question], lab.written(question, sql)[:-1]
    (inputs, columns), (outputs, rows) = (
        exhibits.words(ids, lab.vocabulary) for ids in (prompt.ids, answer)
    )
    weights = np.add.reduceat(cross_weights(lab.model, prompt, answer).cpu().numpy(), columns, 1)
    return Grid(
        title="The clean model's cross-attention",
        note=(
            "From each word of its answer to each word of its input: the mean over layers and "
            "heads, at the word's first token."
        ),
        columns=inputs,
        rows=exhibits.cells(outputs, weights[rows]),
        shade="high",
    )
