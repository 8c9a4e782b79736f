"""The spellings that may come next in an answer, as a tree of tokens with probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

_MIN_LIKELY_PROB = 0.1


class Spelling(NamedTuple):
    """One way to write a symbol."""

    tokens: Sequence[int]
    weight: float
    name: int = 0
    """Which table, column or term it spells."""


class Trie:
    """The spellings that share their first `depth` tokens. A child is built when it is visited."""

    __slots__ = ("_by_token", "_children", "_depth", "end_prob", "likely", "name", "next_probs")

    def __init__(self, spellings: list[Spelling], depth: int = 0, total: float = 0.0) -> None:
        """`total` is the weight of all that may follow, where the spellings are only part of it."""
        self._depth = depth
        self._by_token: dict[int, list[Spelling]] = {}
        self._children: dict[int, Trie] = {}
        self.end_prob = 0.0
        """That the spelling is complete here."""
        self.name = 0
        """The `Spelling.name` of a likely one that is."""
        self.next_probs: dict[int, float] = {}
        total = total or sum([spelling.weight for spelling in spellings])
        for spelling in spellings:
            prob = spelling.weight / total
            if len(spelling.tokens) == depth:
                if 2 * prob >= self.end_prob:
                    self.name = spelling.name
                self.end_prob += prob
            else:
                token = spelling.tokens[depth]
                self._by_token.setdefault(token, []).append(spelling)
                self.next_probs[token] = self.next_probs.get(token, 0.0) + prob
        self.likely = [
            (token, prob) for token, prob in self.next_probs.items() if prob > _MIN_LIKELY_PROB
        ]
        """The next tokens that are worth drafting."""

    def child(self, token: int) -> "Trie":
        if token not in self._children:
            self._children[token] = Trie(self._by_token[token], self._depth + 1)
        return self._children[token]


Hypothesis = tuple[float, Any, int, Trie]
"""One parse of the answer so far: its probability, the language model's context before the symbol
that is being spelled, that symbol, and the trie of its remaining tokens. Each drafted token makes
some, and a named tuple is slower to make."""
