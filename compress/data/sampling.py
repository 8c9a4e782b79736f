"""Seeded samples, and the two halves that keep choosing apart from reporting."""

import random
from collections import Counter
from collections.abc import Sequence

from compress.data.dataset import Example

SEED = 0
_FEWEST_DATABASES = 4
"""With fewer, each half would stand for one database, so questions are split by gold query."""


def sample(examples: Sequence[Example], size: int | None) -> list[int]:
    """Indices, in the data's order, of a sample in which each database has its share."""
    if size is None or size >= len(examples):
        return list(range(len(examples)))
    order = list(range(len(examples)))
    random.Random(SEED).shuffle(order)
    order.sort(key=lambda index: examples[index].schema.db_id)
    return sorted(order[(2 * step + 1) * len(order) // (2 * size)] for step in range(size))


def query_group(example: Example) -> str:
    """Paraphrases of one gold query are one observation, not several."""
    return f"{example.schema.db_id} {' '.join(example.query.lower().split())}"


def held_out(examples: Sequence[Example]) -> list[bool]:
    """For each question, whether it is held out (True) or may be used to choose (False)."""
    groups = [example.schema.db_id for example in examples]
    if len(set(groups)) < _FEWEST_DATABASES:
        groups = [query_group(example) for example in examples]
    sizes = Counter(groups)
    order = sorted(sizes)
    random.Random(SEED).shuffle(order)
    totals, side = [0, 0], {}
    for group in sorted(order, key=lambda name: -sizes[name]):
        side[group] = totals[1] < totals[0]
        totals[side[group]] += sizes[group]
    return [side[group] for group in groups]
