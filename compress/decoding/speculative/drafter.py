"""Guessing how an answer goes on, so that one decoder step can confirm several tokens."""

import heapq
from dataclasses import dataclass

from compress.decoding.speculative.lexicon import Lexicon, Trie
from compress.decoding.speculative.symbols import START, Context, Name, letter

MAX_GUESSES = 32
_SURE = 0.9
_ECHOES = ((24, 0.98), (6, 0.85), (3, 0.6))
"""When so many last tokens came earlier too, the chance that each next one follows suit."""
_MIN_WEIGHT = 0.005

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

    def __init__(self, lexicon: Lexicon, end: int, least: float) -> None:
        """No token is guessed whose chance is under `least`."""
        draft_model = lexicon.draft_model
        self._least = least
        self._following, self._clauses = draft_model.following, frozenset(draft_model.clauses)
        self._choices, self._lexicon, self._end = draft_model.choices, lexicon, end

    def opening(self, start: int) -> Tree:
        """A model that names the database first is sure to, and the habits begin after that."""
        lead = self._lexicon.lead[: MAX_GUESSES // 2]
        tree = self.draft([lead[-1] if lead else start], self.begin(), MAX_GUESSES - len(lead))
        return Tree(
            [start, *lead, *tree.tokens[1:]],
            [*range(-1, len(lead)), *(parent + len(lead) for parent in tree.parents[1:])],
            tree.readings[:1] * len(lead) + tree.readings,
        )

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
                following = context.after(symbol, self._clauses, child.name)
                advanced += self._open(weight * child.end, following)
        return advanced

    def draft(self, answer: list[int], readings: list[Reading], most: int = MAX_GUESSES) -> Tree:
        """The likeliest ways to go on from `answer`, which `readings` have taken in."""
        tree, (before, trust) = Tree(answer[-1:], [-1], [readings]), echo(answer)
        frontier: list[tuple[float, int, int, int]] = []
        chance, echoed = 1.0, 0
        while True:
            chances: dict[int, float] = {}
            for weight, _, _, trie in tree.readings[-1]:
                for token, share in trie.likely:
                    chances[token] = chances.get(token, 0.0) + weight * share
            again = before[echoed % len(before)] if before and echoed >= 0 else None
            if again is not None:
                # Where the habits expect something else, the repetition has most likely ended.
                own = trust if trust > _SURE or not chances or again in chances else 0
                chances[again] = max(chances.get(again, 0.0), own)
            for token, own in chances.items():
                # Nothing follows the end, so there is nothing to learn from feeding it.
                if chance * own >= self._least and token != self._end:
                    place = echoed + 1 if token == again else -1
                    heapq.heappush(frontier, (-chance * own, len(tree.tokens) - 1, token, place))
            if not frontier or len(tree.tokens) == most:
                return tree
            doubt, parent, guess, echoed = heapq.heappop(frontier)
            chance = -doubt
            tree.tokens.append(guess)
            tree.parents.append(parent)
            tree.readings.append(self.advance(tree.readings[parent], guess))

    def _open(self, weight: float, context: Context) -> list[Reading]:
        symbols = context.usual(self._following) or ((self._end, 1.0),)
        if len(symbols) > 1 and (rows := self._choices.get(context.situation)):
            odds = self._lexicon.odds
            symbols = tuple([(own, chance * odds[rows.get(own, 0)]) for own, chance in symbols])
            weight *= 0.97 / sum([chance for _, chance in symbols])
        return [
            (weight * chance, context, symbol, self._lexicon.trie(symbol, context))
            for symbol, chance in symbols
            if weight * chance > _MIN_WEIGHT
        ]

    def _reread(self, context: Context, token: int) -> list[Reading]:
        """For a token that no reading expected: it is itself, or it begins a name."""
        priors = {token: 0.01, Name.TABLE: 1.0, Name.COLUMN: 1.0, Name.MEMBER: 1.0}
        return [
            (prior, context, symbol, trie)
            for symbol, prior in priors.items()
            if token in (trie := self._lexicon.trie(symbol, context)).shares
        ]


def echo(answer: list[int]) -> tuple[list[int], float]:
    """What followed the answer's last tokens when they came before, and how far to trust it."""
    text = "".join(map(letter, answer))
    for length, trust in _ECHOES:
        if len(text) > length and (place := text.rfind(text[-length:], 0, -1)) >= 0:
            return answer[place + length :], trust
    return [], 0.0


def _weight(reading: Reading) -> float:
    return reading[0]
