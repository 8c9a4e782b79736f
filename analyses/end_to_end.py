"""Exact match and execution accuracy under corruption (Tables 8 and 20)."""

from compress.interventions import measures
from compress.interventions.lab import Lab
from compress.records.analysis import Condition, Estimate, Study
from compress.records.cuts import Shape
from compress.records.paths import CLEAN, SCHEMES, condition, module_of

_PATHS = ("encoder S→T", "encoder T→S", "encoder T↔S", "cross →T", "cross →S")
_OTHER_QUESTIONS = 60
"""For the rest of Table 20, which has four times the rows."""
DECODER_QUESTIONS = 50
"""Without the decoder's own attention, most answers run to the length limit."""


def brief(lab: Lab) -> Study:
    shape, questions = lab.model.shape, lab.sample()
    rows = measures.end_to_end(lab, _chief(shape), "End to end")
    clean, low, high = (
        lab.score(questions, lab.answers(own.cuts, questions))
        for own in (CLEAN, *(condition(shape, "encoder S→T", scope) for scope in ("low", "high")))
    )
    changes = {
        "low": lab.change(questions, clean, low),
        "low over high": lab.change(questions, high, low),
    }
    estimates = {
        name: Estimate(value=own.points, low=own.low, high=own.high)
        for name, own in changes.items()
    }
    return Study(rows=rows, estimates=estimates)


def study(lab: Lab) -> Study:
    shape, chief = lab.model.shape, brief(lab)
    others = [
        own
        for path in _PATHS
        for way in SCHEMES
        for scope in shape.ranges(module_of(path))
        if (own := condition(shape, path, scope, way)) not in _chief(shape)
    ]
    rows = measures.end_to_end(lab, [CLEAN, *others], "The other cuts", lab.part(_OTHER_QUESTIONS))
    decoder = [condition(shape, "decoder all", scope) for scope in shape.ranges("decoder.self")]
    rows += measures.end_to_end(
        lab, [CLEAN, *decoder], "The decoder's own", lab.part(DECODER_QUESTIONS)
    )
    return Study(rows=(*chief.rows, *rows), estimates=chief.estimates)


def _chief(shape: Shape) -> list[Condition]:
    return [
        CLEAN,
        condition(shape, "encoder S→T", 0),
        *(
            condition(shape, "encoder S→T", scope, way)
            for way in reversed(SCHEMES)
            for scope in ("low", "high", "all")
        ),
        condition(shape, "encoder T→S", "all"),
        condition(shape, "cross →T", "all"),
        condition(shape, "cross →S", "all"),
    ]
