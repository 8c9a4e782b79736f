"""The verdicts follow the figures."""

import pytest

from analyses.conclusions.findings import findings
from compress.records.analysis import Measure, Row, Study
from compress.records.cuts import Shape
from compress.records.paths import CLEAN, FUSION, SCHEMES, condition
from compress.records.scores import Accuracy

LARGE = Shape(encoder_layers=24, decoder_layers=24, heads=16, channels=4096)


def row(cut, **figures):
    measure = Measure(questions=200, **figures)
    return Row(**dict(cut), sample="", whole=measure, choosing=measure, held_out=measure)


def fusion(columns, execution):
    rows = []
    for scheme in SCHEMES:
        cuts = [CLEAN, *(condition(LARGE, path, "all", scheme) for path in FUSION)]
        for cut, confidence in zip(cuts, columns, strict=True):
            rows.append(row(cut, confidence={"column": confidence}))
    blank = dict.fromkeys(Accuracy.model_fields, 0)
    scores = [Accuracy(**blank | {"execution": percent}) for percent in execution]
    rows += [row(cut, accuracy=score) for cut, score in zip(cuts, scores, strict=True)]
    return findings(LARGE, {"fusion": Study(rows=rows)})[0].answer


@pytest.mark.parametrize(
    ("columns", "execution", "verdict"),
    [
        ((0.99, 0.91, 0.91, 0.64), (68, 54, 11, 5), "Only in part."),  # The paper's columns.
        ((0.99, 0.91, 0.91, 0.64), (68, 66, 65, 20), "Yes."),
        ((0.99, 0.60, 0.91, 0.30), (68, 20, 8, 2), "No."),
        ((0.99, 0.98, 0.98, 0.97), (68, 67, 67, 66), "No."),
    ],
)
def test_fusion_is_duplicated_only_if_each_place_covers_for_the_other(columns, execution, verdict):
    assert fusion(columns, execution).startswith(verdict)


def test_layer_ranges_are_the_papers():
    ranges = LARGE.ranges("encoder.self")
    ends = [(ranges[name][0], ranges[name][-1]) for name in ("low", "middle", "high")]
    assert ends == [(0, 11), (6, 17), (12, 23)]


def test_the_redundant_layers_are_those_that_cost_little():
    shape = LARGE.model_copy(update={"encoder_layers": 4})
    rows = [row(CLEAN, confidence={"table": 0.99})]
    for path in ("encoder S→T", "encoder T→S"):
        for scope in (*range(4), "low", "high", "all"):
            left = 0.5 if "S→T" in path and scope in (3, "high", "all") else 0.985
            rows.append(row(condition(shape, path, scope), confidence={"table": left}))
    answer = findings(shape, {"attention": Study(rows=rows)})[0].answer
    assert "(S→T) is redundant in layers 0, 1 and 2 and needed in layer 3" in answer
    assert "the low half can go" in answer
    assert "needed in no layer" in answer
