import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.scoring.intervals import paired_difference


@pytest.mark.parametrize("size", [50, 250, 1000])
def test_no_change_gives_the_rule_of_three(size):
    result = paired_difference([True] * size, [True] * size, range(size))
    assert (result.points, result.gained, result.lost) == (0, 0, 0)
    assert (result.low, result.high) == pytest.approx((-300 / size, 300 / size), rel=0.1)


def test_nothing_to_compare_proves_nothing():
    result = paired_difference([None, True], [True, None], "ab")
    assert (result.points, result.low, result.high) == (0, -100, 100)


def test_paraphrases_add_no_certainty():
    before, after = [True, False] * 100, [True, True] * 10 + [False, False] * 5 + [True, False] * 85
    once = paired_difference(before, after, range(200))
    twice = paired_difference(before * 2, after * 2, [*range(200)] * 2)
    assert (once.points, once.gained, once.lost) == (2.5, 10, 5)
    assert (twice.low, twice.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize(("gain", "loss"), [(0, 0.01), (0.03, 0.05)])
def test_the_interval_covers_the_true_difference(gain, loss):
    samples = np.random.default_rng(0).choice(
        [1, -1, 0], (200, 250), p=[gain, loss, 1 - gain - loss]
    )
    results = [paired_difference(changes < 0, changes > 0, range(250)) for changes in samples]
    assert np.mean([r.low <= 100 * (gain - loss) <= r.high for r in results]) >= 0.93


VERDICTS = st.sampled_from([True, False, None])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(VERDICTS, VERDICTS, st.integers(0, 20)), min_size=1, max_size=50))
def test_a_small_sample_gives_a_wide_interval_in_any_order(items):
    result = paired_difference(*zip(*items, strict=True))
    assert -100 <= result.low <= result.points <= result.high <= 100
    assert result.high - result.low > 2
    assert result == paired_difference(*zip(*reversed(items), strict=True))
