"""Greedy decoding that confirms a tree of guessed tokens in each step."""

from collections.abc import Callable, Sequence

import numpy as np

from compress.data.tokens import MOST_NEW_TOKENS
from compress.runtime.drafts import Drafter, Tree
from compress.runtime.graphs import Arrays, Graphs

_UNSEEN = -1

Doubts = Callable[[list[int]], list[int]]
"""The places in an answer where the shortlist may have lacked the right token."""


class Decoder:
    """The key-value cache of one answer."""

    def __init__(self, graphs: Graphs, encoded: Arrays, shortlist: Sequence[int] | None) -> None:
        self._graphs, self._shortlist = graphs, shortlist
        self._inputs = encoded | graphs.empty_past
        self._inputs["shortlist"] = graphs.unembedding.rows(shortlist or [0])
        self._kept = np.empty(0, np.int64)

    def step(self, tokens: list[int], parents: list[int]) -> tuple[list[int], np.ndarray]:
        """The token that follows each node of the tree, and each node's final state."""
        self._inputs["states"] = self._graphs.embedding.rows(tokens)[None]
        self._inputs["kept"] = self._kept
        self._inputs["distances"] = _distances(parents, len(self._kept))
        *present, best, final = self._graphs.decoder.run(self._inputs)
        self._inputs.update(zip(self._graphs.empty_past, present, strict=True))
        if self._shortlist is None:
            return self._graphs.logits(final).argmax(1).tolist(), final
        return [self._shortlist[place] for place in best.tolist()], final

    def accept(self, path: list[int]) -> None:
        """Keeps these nodes of the last tree in the cache, and forgets the others."""
        past = len(self._kept)
        self._kept = np.array([*range(past), *(past + node for node in path)], np.int64)


def _distances(parents: list[int], past: int) -> np.ndarray:
    rows = [[*range(past, -1, -1)] + [_UNSEEN] * (len(parents) - 1)]
    distances = np.array(rows * len(parents), np.int64)
    for node, parent in enumerate(parents[1:], 1):
        np.add(distances[parent], distances[parent] >= 0, out=distances[node])
        distances[node, past + node] = 0
    return distances


def decode(
    graphs: Graphs, decoder: Decoder, drafter: Drafter | None, known: Sequence[int] = ()
) -> tuple[list[int], list[np.ndarray]]:
    """The answer, with the final state that chose each token. `known` is its likely beginning."""
    start, end = graphs.start, graphs.end
    answer: list[int] = []
    states: list[np.ndarray] = []
    readings = [drafter.begin() if drafter else []]
    for token in known:
        readings.append(drafter.advance(readings[-1], token) if drafter else [])
    tree = Tree([start, *known], [*range(-1, len(known))], readings)
    if drafter and not known:
        tree = drafter.draft(start, readings[0])
    while True:
        chosen, final = decoder.step(tree.tokens, tree.parents)
        children = {edge: n for n, edge in enumerate(zip(tree.parents, tree.tokens, strict=True))}
        path = [0]
        while child := children.get((path[-1], chosen[path[-1]])):
            path.append(child)
        answer += [chosen[node] for node in path]
        states += [final[node] for node in path]
        if answer[-1] == end or len(answer) >= MOST_NEW_TOKENS:
            return answer[:MOST_NEW_TOKENS], states
        decoder.accept(path)
        if drafter:
            tree = drafter.draft(answer[-1], drafter.advance(tree.readings[path[-1]], answer[-1]))
        else:
            tree = Tree([answer[-1]], [-1], [[]])


def decode_shortlisted(
    graphs: Graphs, encoded: Arrays, drafter: Drafter | None, tokens: set[int], doubts: Doubts
) -> list[int]:
    """Decodes over `tokens`. Where the whole vocabulary has a better one at a doubtful place,
    it joins them, and the answer is decoded again from there."""
    known: list[int] = []
    while True:
        answer, states = decode(graphs, Decoder(graphs, encoded, sorted(tokens)), drafter, known)
        if not (places := doubts(answer)):
            return answer
        best = graphs.logits(np.stack([states[place] for place in places])).argmax(1).tolist()
        missed = [place for place, token in zip(places, best, strict=True) if token not in tokens]
        if not missed:
            return answer
        tokens, known = tokens.union(best), answer[: missed[0]]
