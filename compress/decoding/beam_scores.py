"""The model's likeliest next tokens after any prefix, as beam search needs them."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from compress.decoding.greedy import GreedyDecoder
from compress.decoding.kv_tree import KVTree, TokenPath
from compress.decoding.lookahead import Lookahead
from compress.decoding.speculative.shortlist import SURE_GAP, SURE_RANK


class BeamScores:
    """A `NextTokens` with the help that the greedy answer had: drafts, shortlist and literals."""

    def __init__(self, greedy: GreedyDecoder, kv_tree: KVTree, width: int) -> None:
        self._greedy, self._kv_tree, self._count = greedy, kv_tree, max(2 * width, SURE_RANK)
        self._lookahead = Lookahead(kv_tree, greedy.drafter, tuple(greedy.answer), greedy.limit)
        self._known: dict[TokenPath, dict[int, float]] = {}

    def __call__(self, prefixes: Sequence[TokenPath]) -> list[dict[int, float]]:
        if new := [prefix for prefix in prefixes if prefix not in self._known]:
            self._lookahead.feed(prefixes)
            tokens, logits = self._kv_tree.logits(new, listed=True)
            for prefix, row in zip(new, logits, strict=True):
                self._known[prefix] = self._next_tokens(prefix, tokens, row)
        return [self._known[prefix] for prefix in prefixes]

    def _next_tokens(
        self, prefix: TokenPath, tokens: Sequence[int], logits: np.ndarray
    ) -> dict[int, float]:
        greedy, likely = self._greedy, self._likeliest(tokens, logits)
        best, log_probs = next(iter(likely)), list(likely.values())
        quote = reduce(greedy.vocabulary.open_quote, prefix, "")
        if quote and greedy.hold and greedy.hold.continues_value(prefix, quote, best):
            return {best: 0.0}
        if greedy.shortlist and (quote or log_probs[0] - log_probs[SURE_RANK - 1] < SURE_GAP):
            tokens, (logits,) = self._kv_tree.logits([prefix], listed=False)
            likely = self._likeliest(tokens, logits)
        if quote and greedy.hold:
            return {greedy.hold.next_token(prefix, quote, next(iter(likely)), lambda: logits): 0.0}
        return likely

    def _likeliest(self, tokens: Sequence[int], logits: np.ndarray) -> dict[int, float]:
        """The likeliest first."""
        top = np.argpartition(-logits, self._count)[: self._count]
        top = top[np.argsort(-logits[top])]
        shifted = logits - logits[top[0]]
        log_probs = shifted[top] - np.log(np.exp(shifted).sum())
        return dict(zip([tokens[index] for index in top], log_probs.tolist(), strict=True))
