"""Guessing how an answer goes on, so that one decoder step can confirm several tokens."""

import heapq
from dataclasses import dataclass

from compress.records.manifest import Habits
from compress.runtime.lexicon import Lexicon, Trie
from compress.runtime.symbols import START, Context, Name

_LEAST_CHANCE = 0.3
"""A guessed token makes its step dearer. Below this chance of being confirmed, it does not pay."""
_MOST_TOKENS = 24

Reading = tuple[float, Context, int, Trie]
"""One way to read the answer so far: its weight, and the symbol that is being spelled."""


@dataclass
class Tree:
    """Node 0 is the answer's last token. The others are guesses, each after its parent."""

    tokens: list[int]
    parents: list[int]
    readings: list[list[Reading]]


class Drafter:
    """For one question."""

    def __init__(self, habits: Habits, lexicon: Lexicon, end: int) -> None:
        self._following, self._clauses = habits.following, frozenset(habits.clauses)
        self._lexicon, self._end = lexicon, end

    def begin(self) -> list[Reading]:
        return self._open(1.0, START)

    def advance(self, readings: list[Reading], token: int) -> list[Reading]:
        matching = [reading for reading in readings if token in reading[3].shares]
        if not matching:
            matching = self._reread(max(readings, key=_weight)[1] if readings else START, token)
        total = sum([weight * trie.shares[token] for weight, _, _, trie in matching])
        advanced = []
        for weight, context, symbol, trie in matching:
            weight *= trie.shares[token] / total
            if weight < 0.01:
                continue
            child = trie.child(token)
            if child.shares:
                advanced.append((weight, context, symbol, child))
            if child.end:
                following = context.after(symbol, self._clauses, child.table)
                advanced += self._open(weight * child.end, following)
        return advanced

    def draft(self, token: int, readings: list[Reading]) -> Tree:
        """The likeliest ways to go on after `token`, which `readings` have taken in."""
        tree = Tree([token], [-1], [readings])
        frontier = self._guesses(readings, 1.0, 0)
        while frontier and len(tree.tokens) < _MOST_TOKENS:
            heapq.heapify(frontier)
            doubt, parent, guess = heapq.heappop(frontier)
            tree.tokens.append(guess)
            tree.parents.append(parent)
            tree.readings.append(self.advance(tree.readings[parent], guess))
            frontier += self._guesses(tree.readings[-1], -doubt, len(tree.tokens) - 1)
        return tree

    def _guesses(
        self, readings: list[Reading], chance: float, parent: int
    ) -> list[tuple[float, int, int]]:
        chances: dict[int, float] = {}
        for weight, _, _, trie in readings:
            for token, share in trie.likely:
                chances[token] = chances.get(token, 0.0) + chance * weight * share
        # Nothing follows the end, so there is nothing to learn from feeding it.
        return [
            (-own, parent, token)
            for token, own in chances.items()
            if own >= _LEAST_CHANCE and token != self._end
        ]

    def _open(self, weight: float, context: Context) -> list[Reading]:
        for key in context.backoff():
            if symbols := self._following.get(key):
                return [
                    (weight * chance, context, symbol, self._lexicon.trie(symbol, context.tables))
                    for symbol, chance in symbols
                ]
        return [(weight, context, self._end, self._lexicon.trie(self._end, ()))]

    def _reread(self, context: Context, token: int) -> list[Reading]:
        """For a token that no reading expected: it is itself, or it begins a name."""
        priors = {token: 0.01, Name.TABLE: 1.0, Name.COLUMN: 1.0, Name.MEMBER: 1.0}
        return [
            (prior, context, symbol, trie)
            for symbol, prior in priors.items()
            if token in (trie := self._lexicon.trie(symbol, context.tables)).shares
        ]


def _weight(reading: Reading) -> float:
    return reading[0]
