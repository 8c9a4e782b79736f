"""Greedy speculative decoding, which verifies a tree of drafted tokens in each step."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np

from compress.data.prompt import Prompt
from compress.data.tokens import Vocabulary
from compress.decoding.literals.hold import StringHold
from compress.decoding.speculative.drafter import Drafter, DraftTree
from compress.decoding.speculative.head_model import Encoded

MASKED = -1
"""The distance from a node of a tree to a key that it does not attend to."""
NO_POSITION = -2
"""The distance to a key of a learned prefix that has no position."""
UNSURE = -1
"""What a backend chooses where the shortlist may lack the model's token."""
_LOOP_TOKENS, _LOOP_REPEATS = 48, 3
"""An answer is lost once this many tokens only repeat one run, at least that many times."""

OutputLayer = Callable[[np.ndarray], np.ndarray]
"""From final hidden states to logits over the whole vocabulary."""
MakeDrafter = Callable[[Encoded | None], Drafter]


class DecodeState(Protocol):
    """One answer as it grows. A backend runs its `tree`, and tells it what the model chose."""

    prompt: Prompt
    tree: DraftTree
    shortlist: list[int] | None

    @property
    def done(self) -> bool: ...

    def begin(self, encoded: Encoded | None) -> None:
        """Drafts the first tree. A backend that has the encoder's states at hand gives them."""

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        """Verifies the tree against the model's token after each node, and its final states.

        Returns the accepted path of nodes, and replaces `tree` with the next one.
        """


class GreedyDecoder:
    """The `DecodeState` of greedy decoding. Without a drafter, each tree is a single token."""

    def __init__(
        self,
        prompt: Prompt,
        vocabulary: Vocabulary,
        ends: tuple[int, int],
        limit: int,
        make_drafter: MakeDrafter | None = None,
        shortlist: list[int] | None = None,
        hold: StringHold | None = None,
        stops_loops: bool = False,
    ) -> None:
        """`ends` are the decoder's start token and its end token."""
        self.prompt, self.vocabulary, self.limit = prompt, vocabulary, limit
        self._make_drafter, self.shortlist, self.hold = make_drafter, shortlist, hold
        self.drafter: Drafter | None = None
        self._start, self.end = ends
        self._open_quote, self._stops_loops = "", stops_loops
        self.answer: list[int] = []
        self.finals: list[np.ndarray] = []
        """The final hidden state that each token of the answer was chosen from."""
        self.tree = DraftTree([self._start], [-1], [])

    def begin(self, encoded: Encoded | None) -> None:
        if self._make_drafter:
            self.drafter = self._make_drafter(encoded)
            self.tree = self.drafter.first_draft(self._start)

    @property
    def done(self) -> bool:
        if self.answer[-1:] == [self.end] or len(self.answer) >= self.limit:
            return True
        return self._stops_loops and not self._open_quote and is_looping(self.answer)

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        tree, path = self.tree, [0]
        edges = zip(tree.parents, tree.tokens, strict=True)
        children = {edge: child for child, edge in enumerate(edges)}
        while True:
            node = path[-1]
            token = chosen[node]
            if self._open_quote or token == UNSURE:
                token = self._checked_token(token, finals[node], output)
            self.answer.append(token)
            self.finals.append(finals[node])
            self._open_quote = self.vocabulary.open_quote(self._open_quote, token)
            if self.done or (node, token) not in children:
                break
            path.append(children[node, token])
        if self.drafter and not self.done:
            hypotheses = self.drafter.advance(tree.hypotheses[node], token)
            self.tree = self.drafter.draft(self.answer, hypotheses)
        else:
            self.tree = DraftTree([token], [-1], [])
        return path

    def _checked_token(self, chosen: int, final: np.ndarray, output: OutputLayer) -> int:
        """Chooses a token for which the shortlist may not be enough.

        That is so in a string too, where the model is free: "French" may become 'France'.
        """
        quote, hold = self._open_quote, self.hold if self._open_quote else None
        if hold and chosen != UNSURE and hold.continues_value(self.answer, quote, chosen):
            return chosen
        logits = cache(lambda: output(final[None])[0])
        best = int(logits().argmax()) if self.shortlist else chosen
        return hold.next_token(self.answer, quote, best, logits) if hold else best


def is_looping(answer: list[int]) -> bool:
    if len(answer) < _LOOP_TOKENS:
        return False
    tail, longest = answer[-_LOOP_TOKENS:], _LOOP_TOKENS // _LOOP_REPEATS
    return any(tail[period:] == tail[:-period] for period in range(1, longest + 1))
