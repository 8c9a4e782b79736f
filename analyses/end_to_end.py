"""Exact match and execution accuracy under attention corruption (Tables 8 and 20)."""

from analyses.samples import subsample
from compress.interventions import measures
from compress.interventions.lab import Lab
from compress.records.analysis import Condition, Estimate, Study
from compress.records.cuts import Shape
from compress.records.paths import CLEAN, SCHEMES, condition, module_of
from compress.records.scores import Difference, Verdict

_PATHS = ("encoder S→T", "encoder T→S", "encoder T↔S", "cross →T", "cross →S")
_OTHER_QUESTIONS = 60
"""For the rest of Table 20, which has four times the rows."""
DECODER_QUESTIONS = 50
"""Few, since without the decoder's self-attention most answers run to the length limit."""


def brief(lab: Lab) -> Study:
    """The main conditions, and whether the encoder's low layers need S→T."""
    shape, questions = lab.model.shape, lab.sample()
    rows = measures.end_to_end(lab, _main_conditions(shape), "End to end")

    def verdicts(corruption: Condition) -> list[Verdict]:
        return lab.score(questions, lab.answers(corruption.cuts, questions))

    clean = verdicts(CLEAN)
    low = verdicts(condition(shape, "encoder S→T", "low"))
    high = verdicts(condition(shape, "encoder S→T", "high"))
    estimates = {
        "low": _as_estimate(lab.change(questions, clean, low)),
        "low over high": _as_estimate(lab.change(questions, high, low)),
    }
    return Study(rows=rows, estimates=estimates)


def study(lab: Lab) -> Study:
    """Adds the other conditions and the decoder's self-attention, on smaller samples."""
    shape = lab.model.shape
    main = brief(lab)
    other_rows = measures.end_to_end(
        lab, [CLEAN, *_other_conditions(shape)], "The other cuts", subsample(lab, _OTHER_QUESTIONS)
    )
    decoder = [condition(shape, "decoder all", scope) for scope in shape.ranges("decoder.self")]
    decoder_rows = measures.end_to_end(
        lab, [CLEAN, *decoder], "The decoder's own", subsample(lab, DECODER_QUESTIONS)
    )
    return Study(rows=(*main.rows, *other_rows, *decoder_rows), estimates=main.estimates)


def _main_conditions(shape: Shape) -> list[Condition]:
    conditions = [CLEAN, condition(shape, "encoder S→T", 0)]
    for scheme in ("logits", "weights"):
        for scope in ("low", "high", "all"):
            conditions.append(condition(shape, "encoder S→T", scope, scheme))
    for path in ("encoder T→S", "cross →T", "cross →S"):
        conditions.append(condition(shape, path, "all"))
    return conditions


def _other_conditions(shape: Shape) -> list[Condition]:
    """Every path, scheme and layer range that is not among the main conditions."""
    conditions = []
    for path in _PATHS:
        scopes = shape.ranges(module_of(path))
        for scheme in SCHEMES:
            conditions += [condition(shape, path, scope, scheme) for scope in scopes]
    main = _main_conditions(shape)
    return [corruption for corruption in conditions if corruption not in main]


def _as_estimate(change: Difference) -> Estimate:
    return Estimate(value=change.points, low=change.low, high=change.high)
