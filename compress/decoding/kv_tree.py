"""Trees of tokens in one key-value cache: the distances by which their nodes attend, and several
answers to one question that share the entries of their common prefixes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from compress.decoding.greedy import MASKED, NO_POSITION
from compress.decoding.speculative.drafter import MAX_DRAFT_NODES

TokenPath = tuple[int, ...]
"""A prefix of an answer, without the decoder's start token."""
Scores = tuple[Sequence[int], np.ndarray]
"""Tokens, and each state's logits for them."""


def tree_distances(
    parents: list[int],
    cached: int,
    unplaced: int,
    histories: Mapping[int, list[int]] | None = None,
) -> np.ndarray:
    """[node, key]: how far back each of the `cached` entries, and then each node, is from a node.

    This is a step's tree attention mask and its relative positions in one: a key that is not the
    node's ancestor is `MASKED`, and the first `unplaced` keys are `NO_POSITION`.

    A node comes after its parent, and a root's parent is -1. A root follows all the cached entries,
    unless `histories` lists for each root those that it follows, the oldest first.
    """
    size = len(parents)
    # Low enough to stay negative when 1 is added at each level of the tree.
    rows = np.full((size, cached + size), -size - 1)
    for node, parent in enumerate(parents):
        if parent >= 0:
            np.add(rows[parent], 1, out=rows[node])
        elif histories is None:
            rows[node, :cached] = np.arange(cached, 0, -1)
        else:
            rows[node, histories[node]] = np.arange(len(histories[node]), 0, -1)
        rows[node, cached + node] = 0
    np.maximum(rows, MASKED, out=rows)
    rows[:, :unplaced] = NO_POSITION
    return rows


class KVCache(Protocol):
    """The decoder and its key-value cache, with one input encoded."""

    start: int
    """The decoder's start token."""
    prefix_length: int
    """The number of entries of a learned prefix, which come first and stay."""
    placed: bool
    """Whether those entries have positions, as earlier tokens would."""
    room: int
    """How many other entries fit."""

    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        """Drops all entries but the `kept`, appends the tokens', and returns their final states."""

    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        """The logits of final states. With `listed`, they may cover only a shortlist."""


class KVTree:
    """The decoder's output after any prefix of an answer, computed when it is first asked for."""

    def __init__(
        self, cache: KVCache, answer: Sequence[int] = (), finals: np.ndarray | tuple[()] = ()
    ) -> None:
        """The cache may already hold an `answer`, whose tokens were chosen from those `finals`."""
        self._cache = cache
        self._cached: list[TokenPath] = [tuple(answer[:length]) for length in range(len(finals))]
        """For each cache entry after the learned prefix, the path that ends at its token."""
        self._finals = dict(zip(self._cached, finals, strict=True))
        self._first_answer = set(self._cached)

    def __contains__(self, path: TokenPath) -> bool:
        return path in self._finals

    def logits(self, paths: Sequence[TokenPath], listed: bool) -> Scores:
        """The logits of the token after each path."""
        return self._cache.logits(self.finals(paths), listed)

    def finals(self, paths: Sequence[TokenPath]) -> np.ndarray:
        """The decoder's final hidden state after each path."""
        missing = [path for path in paths if path not in self._finals]
        if missing:
            self.feed(missing)
        return np.array([self._finals[path] for path in paths])

    def feed(self, paths: Sequence[TokenPath]) -> None:
        """Runs the decoder on what the cache lacks of these paths.

        Other paths are evicted, but for those that a search is likely to come back to, if they fit:
        the first answer, and the drafts that go on from these paths.
        """
        needed = _with_prefixes(paths)
        if len(needed) > self._cache.room and len(paths) > 1:
            self.feed(paths[:1])
            self.feed(paths[1:])
            return
        missing = sorted(needed.difference(self._cached))  # Parents sort before their children.
        staying = self._first_answer | _continuations(paths, self._cached) | needed
        if len(staying) <= self._cache.room:
            needed = staying
        for first in range(0, len(missing), MAX_DRAFT_NODES):
            self._step(missing[first : first + MAX_DRAFT_NODES], needed)

    def _step(self, new: list[TokenPath], needed: set[TokenPath]) -> None:
        """Feeds the last token of each `new` path, keeping only the `needed` entries."""
        front = self._cache.prefix_length
        kept = {path: entry for entry, path in enumerate(self._cached, front) if path in needed}
        tokens = [path[-1] if path else self._cache.start for path in new]
        distances = self._distances(list(kept), new)
        self._cached = [*kept, *new]
        finals = self._cache.feed(tokens, [*range(front), *kept.values()], distances)
        self._finals.update(zip(new, finals, strict=True))

    def _distances(self, kept: list[TokenPath], new: list[TokenPath]) -> np.ndarray:
        front = self._cache.prefix_length
        entries = {path: entry for entry, path in enumerate(kept, front)}
        nodes: dict[TokenPath, int] = {}
        parents, histories = [], {}
        for node, path in enumerate(new):
            parent = nodes.get(path[:-1], -1)
            if parent < 0:
                ancestors = [entries[path[:length]] for length in range(len(path))]
                histories[node] = [*range(front), *ancestors]
            parents.append(parent)
            nodes[path] = node
        unplaced = 0 if self._cache.placed else front
        return tree_distances(parents, front + len(kept), unplaced, histories)


OpenKVTree = Callable[[], AbstractContextManager[KVTree]]
"""Opens one question's `KVTree`, which most questions never need."""


def _continuations(paths: Sequence[TokenPath], candidates: Sequence[TokenPath]) -> set[TokenPath]:
    """The paths, with the candidates that go on from them. A candidate follows its parent."""
    found = set(paths)
    for candidate in candidates:
        if candidate[:-1] in found:
            found.add(candidate)
    return found


def _with_prefixes(paths: Sequence[TokenPath]) -> set[TokenPath]:
    prefixes: set[TokenPath] = set()
    for path in paths:
        while path not in prefixes:
            prefixes.add(path)
            path = path[:-1]
    return prefixes
