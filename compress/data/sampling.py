"""Seeded samples, and the split into a choosing (validation) half and a held-out (test) half."""

import random
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256

from compress.data.example import Example

SEED = 0
_CANDIDATE_SPLITS = 200
_QUESTIONS_WEIGHT = 4
"""How much more an imbalance in questions counts than one in columns."""
_MIN_DATABASES = 4
"""With fewer, each half would stand for one database, so questions are split by gold query."""


def sample(examples: Sequence[Example], size: int | None) -> list[int]:
    """Draws a sample stratified by database, and returns its indices in the data's order."""
    if size is None or size >= len(examples):
        return list(range(len(examples)))
    order = list(range(len(examples)))
    random.Random(SEED).shuffle(order)
    order.sort(key=lambda index: examples[index].schema.db_id)
    # The middle of each of `size` equal stretches, so that every database is met in proportion.
    return sorted(order[(2 * step + 1) * len(order) // (2 * size)] for step in range(size))


def group_digest(example: Example) -> str:
    """A short hash of the example's group, which recognises a gold query without storing it."""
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
            for weight, sizes in ((_QUESTIONS_WEIGHT, questions), (1, columns))
        )

    names, rng = sorted(questions), random.Random(SEED)
    candidates = [set(rng.sample(names, len(names) // 2)) for _ in range(_CANDIDATE_SPLITS)]
    held_out_groups = min(candidates, key=imbalance)
    return [group in held_out_groups for group in groups]
