"""Drafting how an answer goes on, so that one decoder step can verify several tokens.

The draft model is an n-gram model over symbols: tokens of SQL, and classes of names and values,
which the lexicon spells for one question. The same tokens may spell more than one symbol, so the
drafter follows several hypotheses at once.
"""

import heapq
from dataclasses import dataclass
from operator import itemgetter

from compress.decoding.speculative.lexicon import Lexicon, Trie
from compress.decoding.speculative.symbols import START, Context, Name

MAX_DRAFT_NODES = 32
"""The most nodes that a draft tree has, its root included."""
_LOOKUP_PROBS = ((24, 0.98), (6, 0.85), (3, 0.6))
"""When the last n tokens came earlier too, the probability that the next one repeats as well."""
_TRUSTED_LOOKUP_PROB = 0.9
"""Above it, a repetition is drafted even where the draft model expects something else."""
_MIN_NEW_HYPOTHESIS_PROB = 0.005
_MIN_HYPOTHESIS_PROB = 0.01
_NOT_REPEATING = -1

Hypothesis = tuple[float, Context, int, Trie]
"""One parse of the answer so far: its probability, the context before the symbol that is being
spelled, that symbol, and the trie of its remaining tokens. Each drafted token makes several, and a
named tuple is slower to make."""
_probability = itemgetter(0)


@dataclass
class DraftTree:
    """A draft tree. Node 0 is the answer's last token, and each drafted node follows its parent."""

    tokens: list[int]
    parents: list[int]
    hypotheses: list[list[Hypothesis]]
    """Those that hold after each node."""


class Drafter:
    """Makes the draft trees for one question."""

    def __init__(self, lexicon: Lexicon, end: int, min_prob: float) -> None:
        """No token is drafted whose probability of being accepted is under `min_prob`."""
        draft_model = lexicon.draft_model
        self._lexicon, self._end, self._min_prob = lexicon, end, min_prob
        self._ngrams, self._choices = draft_model.following, draft_model.choices
        self._clauses = frozenset(draft_model.clauses)

    def first_draft(self, start: int) -> DraftTree:
        """Drafts from the start token.

        A model that names the database first is sure to, so that name is a chain at the top of the
        tree, and the draft model begins after it.
        """
        lead = self._lexicon.lead[: MAX_DRAFT_NODES // 2]
        root = lead[-1] if lead else start
        hypotheses = self.initial_hypotheses()
        tree = self.draft([root], hypotheses, MAX_DRAFT_NODES - len(lead))
        return DraftTree(
            tokens=[start, *lead, *tree.tokens[1:]],
            parents=[*range(-1, len(lead)), *(parent + len(lead) for parent in tree.parents[1:])],
            hypotheses=[hypotheses] * len(lead) + tree.hypotheses,
        )

    def initial_hypotheses(self) -> list[Hypothesis]:
        return self._begin_symbols(1.0, START)

    def advance(self, hypotheses: list[Hypothesis], token: int) -> list[Hypothesis]:
        """Updates the hypotheses with the answer's next token, by Bayes' rule."""
        matching = []
        for hypothesis in hypotheses:
            _, _, _, trie = hypothesis
            if token in trie.next_probs:
                matching.append(hypothesis)
        if not matching:
            matching = self._recover(hypotheses, token)
        total = sum([prob * trie.next_probs[token] for prob, _, _, trie in matching])
        advanced = []
        for prob, context, symbol, trie in matching:
            prob *= trie.next_probs[token] / total
            if prob < _MIN_HYPOTHESIS_PROB:
                continue
            child = trie.child(token)
            if child.next_probs:
                advanced.append((prob, context, symbol, child))
            if child.end_prob:
                next_context = context.after(symbol, self._clauses, child.name)
                advanced += self._begin_symbols(prob * child.end_prob, next_context)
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

    def _begin_symbols(self, weight: float, context: Context) -> list[Hypothesis]:
        """Splits `weight` among the symbols that may follow a context, one hypothesis for each."""
        symbols = context.next_symbols(self._ngrams) or ((self._end, 1.0),)
        choice_rows = self._choices.get(context.situation) if len(symbols) > 1 else None
        if choice_rows:
            # The linker has read the question, so its odds correct the n-grams' probabilities.
            odds = self._lexicon.choice_odds
            symbols = tuple(
                [(symbol, prob * odds[choice_rows.get(symbol, 0)]) for symbol, prob in symbols]
            )
            weight *= 0.97 / sum([prob for _, prob in symbols])
        return [
            (weight * prob, context, symbol, self._lexicon.trie(symbol, context))
            for symbol, prob in symbols
            if weight * prob > _MIN_NEW_HYPOTHESIS_PROB
        ]

    def _recover(self, hypotheses: list[Hypothesis], token: int) -> list[Hypothesis]:
        """Explains a token that no hypothesis expected: it is a symbol itself, or begins a name."""
        context = START
        if hypotheses:
            _, context, _, _ = max(hypotheses, key=_probability)
        priors = {token: 0.01, Name.TABLE: 1.0, Name.COLUMN: 1.0, Name.MEMBER: 1.0}
        recovered = []
        for symbol, prior in priors.items():
            trie = self._lexicon.trie(symbol, context)
            if token in trie.next_probs:
                recovered.append((prior, context, symbol, trie))
        return recovered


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
