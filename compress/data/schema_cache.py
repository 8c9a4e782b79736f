"""How a prompt is laid out in the encoder's first layers, where its schema is cached.

Those layers read the *fresh* tokens, which are the question and its matched values, and then the
database's whole schema. Schema filtering takes effect after them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ABSENT = -1


@dataclass(frozen=True)
class CachedSchema:
    """A schema's tokens without values, which are the same for every question."""

    ids: tuple[int, ...]
    sources: list[int]
    """For each token of the prompt's schema, its index in `ids`. A value's tokens are ABSENT."""


class CacheLayout(NamedTuple):
    """The fresh tokens and then the cached ones, as one sequence."""

    fresh_ids: list[int]
    cached_ids: tuple[int, ...]
    positions: np.ndarray
    """Each token's position in the prompt. One that was filtered out is ABSENT."""
    rows: np.ndarray
    """For each token of the prompt, its index in this sequence."""


def token_positions(length: int, text_length: int, question_last: bool) -> np.ndarray:
    """Where the model reads each of a prompt's tokens, of which the question's are listed first."""
    positions = np.arange(length)
    return (positions - text_length) % length if question_last else positions


def cache_layout(
    ids: list[int], text_length: int, cached: CachedSchema | None, question_last: bool
) -> CacheLayout:
    """Lays out a prompt's tokens. Without `cached`, its schema is cached as it stands."""
    if cached is None:
        cached = CachedSchema(tuple(ids[text_length:]), list(range(len(ids) - text_length)))
    sources = np.array([ABSENT] * text_length + cached.sources)
    fresh = np.flatnonzero(sources == ABSENT)
    rows = sources + len(fresh)
    rows[fresh] = np.arange(len(fresh))
    positions = np.full(len(fresh) + len(cached.ids), ABSENT)
    positions[rows] = token_positions(len(ids), text_length, question_last)
    return CacheLayout([ids[position] for position in fresh], cached.ids, positions, rows)
