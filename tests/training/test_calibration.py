import numpy as np
import pytest

from compress.decoding.confidence.model import BIAS, DEFAULT_WEIGHTS, confidence
from compress.training.confidence.calibration import assess, calibrate

NAMES = [name for name in DEFAULT_WEIGHTS.right if name != BIAS]


def questions(count, seed):
    """Their answers are right less often than the built-in weights expect."""
    rng = np.random.default_rng(seed)
    base = dict.fromkeys(NAMES, 0.0) | {"best match in schema": 1, "mean match in schema": 1}
    features = [base | {"surprise": rng.normal(), "length": 3} for _ in range(count)]
    return features, [rng.random() < 1 / (1 + np.exp(2 * row["surprise"] + 1)) for row in features]


def test_calibration_holds_on_other_questions():
    weights, (features, right) = calibrate(*questions(600, seed=0)), questions(2000, seed=1)
    before, after = (
        assess([confidence(row, candidate) for row in features], right)
        for candidate in (DEFAULT_WEIGHTS, weights)
    )
    assert after.error < 0.1 < before.error
    assert after.auroc > 0.8


def test_invalid_answers_and_failed_gold_queries_teach_nothing():
    assert calibrate([None, questions(1, 0)[0][0]], [False, None]) == DEFAULT_WEIGHTS


def test_the_figures_are_as_defined():
    found = assess([0, 0.25, 0.25, 0.95, 0.95, 0.5], [False, True, False, True, True, None])
    assert found.error == pytest.approx((0.5 + 0.1) / 5)
    assert (found.auroc, found.auroc_of_valid) == pytest.approx((5.5 / 6, 2.5 / 3))
    assert (found.coverage[2].answered, found.coverage[2].accuracy) == (40, 100)
