"""Speculative decoding for the searches that leave the greedy answer: beams, and repairs."""

from collections.abc import Sequence

from compress.decoding.kv_tree import KVTree, TokenPath
from compress.decoding.speculative.drafter import Drafter, ngram_lookup
from compress.decoding.speculative.trie import Hypothesis

_DRAFT_SIZE = 12


class Lookahead:
    """Feeds the decoder prefixes of answers, each with a draft of how it goes on."""

    def __init__(
        self, kv_tree: KVTree, drafter: Drafter | None, known: TokenPath, limit: int
    ) -> None:
        """`known` is an answer that others often rejoin, and `limit` the most tokens of any."""
        self._kv_tree, self._drafter, self._known, self._limit = kv_tree, drafter, known, limit
        self._hypotheses: dict[TokenPath, list[Hypothesis]] = {}

    def feed(self, prefixes: Sequence[TokenPath]) -> None:
        """Makes sure that the tree has the decoder's output after each of the prefixes."""
        missing = [prefix for prefix in prefixes if prefix not in self._kv_tree]
        if missing:
            drafts = [path for prefix in missing for path in self._draft(prefix)]
            self._kv_tree.feed([*prefixes, *(path for path in drafts if len(path) < self._limit)])

    def _draft(self, prefix: TokenPath) -> list[TokenPath]:
        history = [*self._known, *prefix]
        if self._drafter is None or len(prefix) < len(self._drafter.lead):
            repetition, _ = ngram_lookup(history)
            drafted = repetition[:_DRAFT_SIZE]
            return [(*prefix, *drafted[:length]) for length in range(len(drafted) + 1)]
        hypotheses = self._hypotheses_after(self._drafter, prefix)
        tree = self._drafter.draft(history, hypotheses, _DRAFT_SIZE)
        paths = [prefix]
        for token, parent in zip(tree.tokens[1:], tree.parents[1:], strict=True):
            paths.append((*paths[parent], token))
        self._hypotheses.update(zip(paths, tree.hypotheses, strict=True))
        return paths

    def _hypotheses_after(self, drafter: Drafter, prefix: TokenPath) -> list[Hypothesis]:
        if len(prefix) <= len(drafter.lead):
            return drafter.initial_hypotheses()
        if prefix not in self._hypotheses:
            before = self._hypotheses_after(drafter, prefix[:-1])
            self._hypotheses[prefix] = drafter.advance(before, prefix[-1])
        return self._hypotheses[prefix]
