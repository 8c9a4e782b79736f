"""Several answers to one question, which share the decoder's cache where they begin alike."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from compress.decoding.greedy import UNPLACED, UNSEEN
from compress.decoding.speculative.drafter import MAX_GUESSES

TokenPath = tuple[int, ...]
"""An answer's first tokens."""
Scores = tuple[Sequence[int], np.ndarray]
"""Tokens, and each state's logits for them."""


class KVCache(Protocol):
    """The decoder, with one input encoded."""

    start: int
    front: int
    """The entries of a learned prefix, which come first and stay."""
    placed: bool
    room: int

    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        """Keeps those entries, adds the tokens', and gives the tokens' final states."""

    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        """`listed` lets a shortlist do."""


class KVTree:
    def __init__(
        self, cache: KVCache, answer: Sequence[int] = (), finals: np.ndarray | tuple[()] = ()
    ) -> None:
        """The cache may already hold an `answer`, whose tokens were chosen from those `finals`."""
        self._cache = cache
        self._held: list[TokenPath] = [tuple(answer[:length]) for length in range(len(finals))]
        self._finals = dict(zip(self._held, finals, strict=True))

    def __contains__(self, beginning: TokenPath) -> bool:
        return beginning in self._finals

    def logits(self, wanted: Sequence[TokenPath], listed: bool) -> Scores:
        """Of the token that follows each."""
        return self._cache.logits(self.finals(wanted), listed)

    def finals(self, wanted: Sequence[TokenPath]) -> np.ndarray:
        """The decoder's last state after each."""
        if missing := [own for own in wanted if own not in self._finals]:
            self.feed(missing)
        return np.array([self._finals[own] for own in wanted])

    def feed(self, ends: Sequence[TokenPath]) -> None:
        needed, front = set[TokenPath](), self._cache.front
        for end in ends:
            while end not in needed:
                needed.add(end)
                end = end[:-1]
        if len(needed) > self._cache.room and len(ends) > 1:
            self.feed(ends[:1])
            self.feed(ends[1:])
            return
        while new := sorted(needed.difference(self._held))[:MAX_GUESSES]:
            kept = [place for place, own in enumerate(self._held) if own in needed]
            self._held = [self._held[place] for place in kept] + new
            finals = self._cache.feed(
                [own[-1] if own else self._cache.start for own in new],
                [*range(front), *(front + place for place in kept)],
                self._distances(new),
            )
            self._finals.update(zip(new, finals, strict=True))

    def _distances(self, new: list[TokenPath]) -> np.ndarray:
        front = self._cache.front
        places = {own: place for place, own in enumerate(self._held, front)}
        rows = np.full((len(new), front + len(places)), UNSEEN)
        lines: dict[TokenPath, list[int]] = {}
        for row, own in zip(rows, new, strict=True):
            above = lines.get(own[:-1]) or [places[own[:n]] for n in range(len(own))]
            lines[own] = [*above, places[own]]
            row[lines[own]] = np.arange(len(own), -1, -1)
            row[:front] = len(own) + np.arange(front, 0, -1) if self._cache.placed else UNPLACED
        return rows


OpenKVTree = Callable[[], AbstractContextManager[KVTree]]
"""Opens one question's decoder, which most questions never need."""
