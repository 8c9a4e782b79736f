"""Greedy decoding that verifies a tree of drafted tokens in each step."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np

from compress.data.serialise import Prompt
from compress.data.tokens import Vocabulary
from compress.decoding.literals.hold import StringHold
from compress.decoding.speculative.drafter import Drafter, Tree

UNSEEN, UNPLACED = -1, -2

OutputLayer = Callable[[np.ndarray], np.ndarray]
"""From final states to logits over the whole vocabulary."""


class DecodeState(Protocol):
    """One answer as it grows. A backend runs its `tree`, and tells it what the model chose."""

    prompt: Prompt
    tree: Tree
    shortlist: list[int] | None

    @property
    def done(self) -> bool: ...

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        """Given each node's final state and the token that follows it, the nodes that stay."""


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


class GreedyDecoder:
    def __init__(
        self,
        prompt: Prompt,
        vocabulary: Vocabulary,
        ends: tuple[int, int],
        limit: int,
        drafter: Drafter | None = None,
        shortlist: list[int] | None = None,
        hold: StringHold | None = None,
    ) -> None:
        """`ends` are the decoder's start token and its end token."""
        self.prompt, self.vocabulary, self.limit = prompt, vocabulary, limit
        self.drafter, self.shortlist, self.hold = drafter, shortlist, hold
        start, self.end = ends
        self._quote = ""
        self.answer: list[int] = []
        self.finals: list[np.ndarray] = []
        """The state that each token of the answer was chosen from."""
        self.tree = drafter.opening(start) if drafter else Tree([start], [-1], [])

    @property
    def done(self) -> bool:
        return self.answer[-1:] == [self.end] or len(self.answer) >= self.limit

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        tree, path = self.tree, [0]
        children = {edge: n for n, edge in enumerate(zip(tree.parents, tree.tokens, strict=True))}
        while True:
            node = path[-1]
            token = (
                self._in_string(chosen[node], finals[node], output) if self._quote else chosen[node]
            )
            self.answer.append(token)
            self.finals.append(finals[node])
            self._quote = self.vocabulary.open_quote(self._quote, token)
            if self.done or (node, token) not in children:
                break
            path.append(children[node, token])
        if self.drafter and not self.done:
            readings = self.drafter.advance(tree.readings[path[-1]], token)
            self.tree = self.drafter.draft(self.answer, readings)
        else:
            self.tree = Tree([token], [-1], [])
        return path

    def _in_string(self, chosen: int, final: np.ndarray, output: OutputLayer) -> int:
        """No shortlist will do where the model is free: "French" may become 'France'."""
        logits = cache(lambda: output(final[None])[0])
        if self.hold and self.hold.continues_value(self.answer, self._quote, chosen):
            return chosen
        wanted = int(logits().argmax()) if self.shortlist else chosen
        return (
            self.hold.next_token(self.answer, self._quote, wanted, logits) if self.hold else wanted
        )
