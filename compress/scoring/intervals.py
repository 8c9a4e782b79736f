"""95% confidence intervals, from a bootstrap over groups of questions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from compress.data.sampling import SEED
from compress.records.analysis import Estimate
from compress.records.scores import Difference

_DRAWS = 20_000
_MIN_GROUPS = 5


def paired_difference(
    before: Sequence[bool | None], after: Sequence[bool | None], groups: Sequence[Hashable]
) -> Difference:
    """After minus before, with a 95% interval from a Bayesian bootstrap over the groups."""
    by_group: dict[Hashable, list[int]] = defaultdict(list)
    for old, new, group in zip(before, after, groups, strict=True):
        if old is not None and new is not None:
            by_group[group].append(int(new) - int(old))
    changes = [change for members in by_group.values() for change in members]
    if not changes:
        return Difference(points=0, low=-100, high=100, gained=0, lost=0)

    # Groups with the same net change and the same size are interchangeable.
    group_counts = Counter[tuple[float, float]](
        (sum(group), len(group)) for group in by_group.values()
    )
    # A bootstrap only redraws changes that it saw, so with none it would claim certainty. One
    # imagined group gained and one lost give the rule of three instead: ±3 / groups.
    mean_size = len(changes) / len(by_group)
    group_counts.update([(mean_size, mean_size), (-mean_size, mean_size)])
    table = sorted((net, size, count) for (net, size), count in group_counts.items())
    net, size, count = np.array(table).T
    # Each group's weight is exponential, so that of `count` alike groups is one gamma draw.
    weights = np.random.default_rng(SEED).gamma(count, size=(_DRAWS, len(count)))
    low, high = np.percentile(100 * (weights @ net) / (weights @ size), [2.5, 97.5])
    points = 100 * sum(changes) / len(changes)
    return Difference(
        points=points,
        low=min(float(low), points),
        high=max(float(high), points),
        gained=changes.count(1),
        lost=changes.count(-1),
    )


def estimate(
    values: ArrayLike,
    groups: ArrayLike,
    statistic: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Estimate | None:
    """The mean of `values`, with a 95% interval from a Bayesian bootstrap over the groups.

    A `statistic` replaces the mean. It maps the weighted sums of the columns of `values`, as
    [draw, column], to one number a draw. With fewer than five groups a bootstrap says nothing, so
    the result is None.
    """
    group_names, group_of_row = np.unique(groups, return_inverse=True)
    if len(group_names) < _MIN_GROUPS:
        return None
    rows = np.asarray(values, float)
    if statistic is None:
        # A mean is the sum of the values over the sum of a column of ones.
        rows = np.column_stack([rows, np.ones(len(rows))])
    group_sums = np.zeros((len(group_names), rows.shape[1]))
    np.add.at(group_sums, group_of_row, rows)
    weights = np.random.default_rng(SEED).exponential(size=(_DRAWS // 10, len(group_names)))
    weights[0] = 1  # The first draw is the sample itself, and gives the point estimate.
    totals = weights @ group_sums
    draws = statistic(totals) if statistic else totals[:, 0] / totals[:, 1]
    value = round(float(draws[0]), 4)
    low, high = (round(float(bound), 4) for bound in np.percentile(draws, [2.5, 97.5]))
    return Estimate(value=value, low=min(low, value), high=max(high, value))
