"""Greedy decoding that confirms a tree of guessed tokens in each step."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from compress.data.serialise import Prompt
from compress.runtime.drafts import Drafter, Tree
from compress.runtime.lexicon import Lexicon

UNSEEN, UNPLACED = -1, -2

Unlisted = Callable[[list[int]], list[int]]
"""What some nodes of the tree choose from the whole vocabulary."""


class Writer(Protocol):
    """One answer as it grows. The graphs run its `tree`, and it takes what they chose."""

    prompt: Prompt
    tree: Tree

    @property
    def done(self) -> bool: ...

    def shortlist(self) -> list[int] | None: ...

    def take(self, chosen: list[int], unlisted: Unlisted | None = None) -> list[int]:
        """Given the token that follows each node, the path of nodes that stay."""


def distances(parents: list[int], past: int, unplaced: int) -> np.ndarray:
    """[node, key]: how far back each of the `past` keys, and then each node, is from each node.
    The first `unplaced` keys are a prefix that has no positions."""
    rows = np.full((len(parents), past + len(parents)), -len(parents) - 1)
    rows[0, : past + 1] = np.arange(past, -1, -1)
    for node, parent in enumerate(parents[1:], 1):
        np.add(rows[parent], 1, out=rows[node])
        rows[node, past + node] = 0
    np.maximum(rows, UNSEEN, out=rows)
    rows[:, :unplaced] = UNPLACED
    return rows


class Greedy:
    def __init__(
        self,
        prompt: Prompt,
        ends: tuple[int, int],
        limit: int,
        drafter: Drafter | None = None,
        lexicon: Lexicon | None = None,
    ) -> None:
        """`ends` are the first token and the last. A `lexicon` shortlists the others."""
        self.prompt, (start, self._end), self._limit = prompt, ends, limit
        self.drafter, self._lexicon, self._quote = drafter, lexicon, ""
        self.answer: list[int] = []
        self.tree = drafter.opening(start) if drafter else Tree([start], [-1], [])

    @property
    def done(self) -> bool:
        return self.answer[-1:] == [self._end] or len(self.answer) >= self._limit

    def shortlist(self) -> list[int] | None:
        return sorted(self._lexicon.tokens()) if self._lexicon else None

    def take(self, chosen: list[int], unlisted: Unlisted | None = None) -> list[int]:
        tree = self.tree
        children = {edge: n for n, edge in enumerate(zip(tree.parents, tree.tokens, strict=True))}
        checked = set[int]()
        while True:
            path = [0]
            while child := children.get((path[-1], chosen[path[-1]])):
                path.append(child)
            inside, quote = self._in_strings(path, chosen)
            if not unlisted or not (doubts := [node for node in inside if node not in checked]):
                break
            checked.update(doubts)
            for node, token in zip(doubts, unlisted(doubts), strict=True):
                chosen[node] = token
        self._quote = quote
        self.answer += [chosen[node] for node in path]
        del self.answer[self._limit :]
        if self.drafter and not self.done:
            readings = self.drafter.advance(tree.readings[path[-1]], self.answer[-1])
            self.tree = self.drafter.draft(self.answer, readings)
        else:
            self.tree = Tree(self.answer[-1:], [-1], [])
        return path

    def _in_strings(self, path: list[int], chosen: list[int]) -> tuple[list[int], str]:
        """The nodes that choose inside a string, and the quote that is left open. No shortlist
        holds there: "French" in a question may be 'France' in the answer."""
        if not self._lexicon:
            return [], ""
        nodes, quote = [], self._quote
        for node in path:
            if quote:
                nodes.append(node)
            quote = self._lexicon.vocabulary.open_quote(quote, chosen[node])
        return nodes, quote
