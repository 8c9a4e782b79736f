"""The time of a bundle's work, apart from what it would answer.

A broken model can look fast by stopping early, so every bundle is made to write the same answers.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.data.serialise import Prompt
from compress.decoding.greedy import OutputLayer
from compress.decoding.speculative.drafter import Tree
from compress.records.cuts import Device
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import load_backend

_DRAFTED, _CONFIRMED = 8, 5
"""Tokens in a typical step."""
_SHORTLIST = 350


Pairs = Sequence[tuple[Prompt, list[int]]]


def replay(work: Sequence[tuple[Path, Pairs]], threads: int, device: Device) -> list[float]:
    """Each bundle's mean milliseconds on its inputs. They take turns, with warm schema caches."""
    loaded = [(load_backend(BundleFiles(bundle), threads, device), pairs) for bundle, pairs in work]
    seconds = np.zeros((len(work[0][1]), len(loaded)))
    chance = np.random.default_rng(0)  # Whichever always went first would look slower.
    for graphs, pairs in loaded:
        plain = {p.schema: p for p, _ in pairs if not p.values and not p.focused}
        warming = plain.values() if graphs.caches_schemas else [pairs[0][0]]
        # On a GPU, each input length's first pass captures its graphs.
        for prompt in [p for p, _ in pairs] if device == "cuda" else warming:
            graphs.decode([_Dictation(prompt, [0])])
    for question in range(len(seconds)):
        for place in chance.permutation(len(loaded)):
            graphs, pairs = loaded[place]
            start = time.perf_counter()
            graphs.decode([_Dictation(*pairs[question])])
            seconds[question, place] = time.perf_counter() - start
    # Clipped, so that a hiccup of the machine is not charged to one bundle.
    typical = np.median(seconds, axis=1, keepdims=True)
    shares = seconds / typical
    shares = np.minimum(shares, 1.25 * np.median(shares, axis=0))
    return (1000 * (shares * typical).mean(0)).tolist()


class _Dictation:
    """A `DecodeState` whose answer is given."""

    def __init__(self, prompt: Prompt, answer: list[int]) -> None:
        self.prompt, self._left = prompt, answer
        self.shortlist: list[int] | None = list(range(_SHORTLIST))
        self.tree = self._next()

    @property
    def done(self) -> bool:
        return not self._left

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        path, self._left = range(len(self._left[:_CONFIRMED])), self._left[_CONFIRMED:]
        self.tree = self._next()
        return list(path)

    def _next(self) -> Tree:
        tokens = self._left[:_DRAFTED]
        return Tree(tokens, list(range(-1, len(tokens) - 1)), [])
