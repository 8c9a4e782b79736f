"""Seeded samples, and the two halves that keep choosing apart from reporting."""

import random
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256

from compress.data.example import Example

SEED = 0
_MIN_DATABASES = 4
"""With fewer, each half would stand for one database, so questions are split by gold query."""


def sample(examples: Sequence[Example], size: int | None) -> list[int]:
    """Indices, in the data's order, of a sample in which each database has its share."""
    if size is None or size >= len(examples):
        return list(range(len(examples)))
    order = list(range(len(examples)))
    random.Random(SEED).shuffle(order)
    order.sort(key=lambda index: examples[index].schema.db_id)
    return sorted(order[(2 * step + 1) * len(order) // (2 * size)] for step in range(size))


def group_digest(example: Example) -> str:
    """Recognises a query without storing it."""
    return sha256(example.group.encode()).hexdigest()[:10]


def held_out(examples: Sequence[Example]) -> list[bool]:
    """For each question, whether it is held out (True) or may be used to choose (False).

    The halves are alike in their number of questions and in the size of their schemas, since
    that size governs latency.
    """
    groups = [example.schema.db_id for example in examples]
    if len(set(groups)) < _MIN_DATABASES:
        groups = [example.group for example in examples]
    questions, columns = Counter(groups), Counter[str]()
    for group, example in zip(groups, examples, strict=True):
        columns[group] += sum(len(table.columns) for table in example.schema.tables)

    def imbalance(half: set[str]) -> float:
        return sum(
            weight * abs(sum(sizes[group] for group in half) / max(sizes.total(), 1) - 0.5)
            for weight, sizes in ((4, questions), (1, columns))
        )

    names, generator = sorted(questions), random.Random(SEED)
    half = min((set(generator.sample(names, len(names) // 2)) for _ in range(200)), key=imbalance)
    return [group in half for group in groups]
