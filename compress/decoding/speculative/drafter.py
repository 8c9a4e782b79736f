"""Drafting how an answer goes on, so that one decoder step can verify several tokens.

A language model proposes symbols, such as a keyword or a name, with their spellings. The same
tokens may spell more than one symbol, so the drafter follows several hypotheses at once.
"""

import heapq
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Protocol

from compress.decoding.speculative.trie import Hypothesis

MAX_DRAFT_NODES = 32
"""The most nodes that a draft tree has, its root included."""
_LOOKUP_PROBS = ((24, 0.98), (6, 0.85), (3, 0.6))
"""When the last n tokens came earlier too, the probability that the next one repeats as well."""
_TRUSTED_LOOKUP_PROB = 0.9
"""Above it, a repetition is drafted even where the draft model expects something else."""
_MIN_HYPOTHESIS_PROB = 0.01
_NOT_REPEATING = -1

_probability = itemgetter(0)


class LanguageModel(Protocol):
    """What drafts come from: the draft head, or the n-grams. A context is the model's own."""

    @property
    def start(self) -> Any:
        """The context before the first symbol."""

    def begin(self, weight: float, context: Any) -> list[Hypothesis]:
        """Splits `weight` among the hypotheses of what follows a context."""

    def after(self, context: Any, symbol: int, name: int) -> Any:
        """The context after one more symbol, whose spelling had this `name`."""

    def recover(self, context: Any, token: int) -> list[Hypothesis]:
        """Explains a token that no hypothesis expected."""


@dataclass
class DraftTree:
    """A draft tree. Node 0 is the answer's last token, and each drafted node follows its parent."""

    tokens: list[int]
    parents: list[int]
    hypotheses: list[list[Hypothesis]]
    """Those that hold after each node."""


class Drafter:
    """Makes the draft trees for one question."""

    def __init__(self, model: LanguageModel, lead: list[int], end: int, min_prob: float) -> None:
        """Every answer begins with the `lead`. No token is drafted whose probability of being
        accepted is under `min_prob`."""
        self._model, self.lead, self._end, self._min_prob = model, lead, end, min_prob

    def first_draft(self, start: int) -> DraftTree:
        """Drafts from the start token.

        A model that names the database first is sure to, so that name is a chain at the top of the
        tree, and the draft model begins after it.
        """
        lead = self.lead[: MAX_DRAFT_NODES // 2]
        root = lead[-1] if lead else start
        hypotheses = self.initial_hypotheses()
        tree = self.draft([root], hypotheses, MAX_DRAFT_NODES - len(lead))
        return DraftTree(
            tokens=[start, *lead, *tree.tokens[1:]],
            parents=[*range(-1, len(lead)), *(parent + len(lead) for parent in tree.parents[1:])],
            hypotheses=[hypotheses] * len(lead) + tree.hypotheses,
        )

    def initial_hypotheses(self) -> list[Hypothesis]:
        return self._model.begin(1.0, self._model.start)

    def advance(self, hypotheses: list[Hypothesis], token: int) -> list[Hypothesis]:
        """Updates the hypotheses with the answer's next token, by Bayes' rule."""
        matching = []
        for hypothesis in hypotheses:
            _, _, _, trie = hypothesis
            if token in trie.next_probs:
                matching.append(hypothesis)
        if not matching:
            context = max(hypotheses, key=_probability)[1] if hypotheses else self._model.start
            matching = self._model.recover(context, token)
        total = sum([prob * trie.next_probs[token] for prob, _, _, trie in matching])
        advanced = []
        for prob, context, symbol, trie in matching:
            prob *= trie.next_probs[token] / total
            if prob < _MIN_HYPOTHESIS_PROB:
                continue
            child = trie.child(token)
            if child.next_probs:
                advanced.append((prob, context, symbol, child))
            if prob * child.end_prob >= _MIN_HYPOTHESIS_PROB:
                next_context = self._model.after(context, symbol, child.name)
                advanced += self._model.begin(prob * child.end_prob, next_context)
        return advanced

    def draft(
        self, answer: list[int], hypotheses: list[Hypothesis], max_nodes: int = MAX_DRAFT_NODES
    ) -> DraftTree:
        """Grows the tree of the likeliest continuations of `answer`, best first.

        `hypotheses` are those that hold after the answer's last token.
        """
        tree = DraftTree(answer[-1:], [-1], [hypotheses])
        repetition, repeat_prob = ngram_lookup(answer)
        # A heap of (-path probability, parent, token, how many tokens its path has repeated).
        frontier: list[tuple[float, int, int, int]] = []
        path_prob, repeated = 1.0, 0
        while True:
            node = len(tree.tokens) - 1
            probs: dict[int, float] = {}
            for prob, _, _, trie in tree.hypotheses[node]:
                for token, token_prob in trie.likely:
                    probs[token] = probs.get(token, 0.0) + prob * token_prob

            repeat = None
            if repetition and repeated != _NOT_REPEATING:
                repeat = repetition[repeated % len(repetition)]
                # Where the draft model expects something else, the repetition has likely ended.
                if repeat_prob > _TRUSTED_LOOKUP_PROB or not probs or repeat in probs:
                    probs[repeat] = max(probs.get(repeat, 0.0), repeat_prob)

            for token, prob in probs.items():
                # Nothing follows the end token, so there is nothing to learn from feeding it.
                if path_prob * prob >= self._min_prob and token != self._end:
                    repeats = repeated + 1 if token == repeat else _NOT_REPEATING
                    heapq.heappush(frontier, (-path_prob * prob, node, token, repeats))
            if not frontier or len(tree.tokens) == max_nodes:
                return tree

            negated_prob, parent, token, repeated = heapq.heappop(frontier)
            path_prob = -negated_prob
            tree.tokens.append(token)
            tree.parents.append(parent)
            tree.hypotheses.append(self.advance(tree.hypotheses[parent], token))


def ngram_lookup(answer: list[int]) -> tuple[list[int], float]:
    """Finds the answer's last tokens earlier in it, as prompt lookup decoding does in a prompt.

    Returns what followed them there, and the probability that each of those tokens repeats.
    """
    text = "".join(map(chr, answer))
    for length, prob in _LOOKUP_PROBS:
        if len(text) > length:
            earlier = text.rfind(text[-length:], 0, -1)
            if earlier >= 0:
                return answer[earlier + length :], prob
    return [], 0.0
