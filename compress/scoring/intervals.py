"""How sure a figure is: 95% intervals from a bootstrap over groups of questions."""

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

    kinds = Counter[tuple[float, float]]((sum(group), len(group)) for group in by_group.values())
    # A bootstrap only redraws changes that it saw, so with none it would claim certainty. One
    # imagined group gained and one lost give the rule of three instead: ±3 / groups.
    typical = len(changes) / len(by_group)
    kinds.update([(typical, typical), (-typical, typical)])
    net, size, count = np.array(sorted((*kind, count) for kind, count in kinds.items())).T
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
    """The mean of `values`, or a `statistic` of their columns' sums [draw, column]. There is none
    from fewer than five groups, where a bootstrap says nothing."""
    names, owners = np.unique(groups, return_inverse=True)
    if len(names) < _MIN_GROUPS:
        return None
    parts = np.asarray(values, float)
    parts = parts if statistic else np.column_stack([parts, np.ones(len(parts))])
    sums = np.zeros((len(names), parts.shape[1]))
    np.add.at(sums, owners, parts)
    weights = np.random.default_rng(SEED).exponential(size=(_DRAWS // 10, len(names)))
    weights[0] = 1
    totals = weights @ sums
    draws = statistic(totals) if statistic else totals[:, 0] / totals[:, 1]
    value, low, high = (
        round(float(own), 4) for own in (draws[0], *np.percentile(draws, [2.5, 97.5]))
    )
    return Estimate(value=value, low=min(low, value), high=max(high, value))
