"""The time of a bundle's work, apart from what it would answer.

A broken model can look fast by stopping early, so every bundle is made to write the same answers.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.data.serialise import Prompt
from compress.runtime.decoding import Decoder
from compress.runtime.graphs import Graphs

_DRAFTED, _CONFIRMED = 6, 4
"""Tokens in a typical step."""
_SHORTLIST = range(350)


def replay(
    bundles: Sequence[Path], pairs: Sequence[tuple[Prompt, list[int]]], threads: int
) -> list[float]:
    """Each bundle's mean milliseconds. They take turns, with warm schema caches."""
    loaded = [Graphs(bundle, threads) for bundle in bundles]
    plain = {p.schema: p for p, _ in pairs if not p.values}
    seconds = np.zeros((len(pairs), len(loaded)))
    chance = np.random.default_rng(0)  # Whichever always went first would look slower.
    for graphs in loaded:
        for prompt in [pairs[0][0], *plain.values()][: 1 + len(plain) * graphs.caches_schemas]:
            graphs.encode(prompt)
    for question, (prompt, answer) in enumerate(pairs):
        for place in chance.permutation(len(loaded)):
            start = time.perf_counter()
            _write(loaded[place], prompt, answer)
            seconds[question, place] = time.perf_counter() - start
    # Clipped, so that a hiccup of the machine is not charged to one bundle.
    typical = np.median(seconds, axis=1, keepdims=True)
    shares = seconds / typical
    shares = np.minimum(shares, 1.25 * np.median(shares, axis=0))
    return (1000 * (shares * typical).mean(0)).tolist()


def _write(graphs: Graphs, prompt: Prompt, answer: list[int]) -> None:
    decoder = Decoder(graphs, graphs.encode(prompt), _SHORTLIST)
    for start in range(0, len(answer), _CONFIRMED):
        tokens = answer[start : start + _DRAFTED]
        decoder.step(tokens, list(range(-1, len(tokens) - 1)))
        decoder.accept(list(range(min(_CONFIRMED, len(tokens)))))
