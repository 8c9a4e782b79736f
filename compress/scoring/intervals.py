"""How far accuracy moved between two systems on the same questions, and how sure that is."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from compress.data.sampling import SEED
from compress.records.scores import Difference

_DRAWS = 20_000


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
