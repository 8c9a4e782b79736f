"""The time of a bundle's work, apart from what it would answer.

A broken model can look fast by stopping early, so every bundle is made to write the same answers.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.data.prompt import Prompt
from compress.decoding.greedy import OutputLayer
from compress.decoding.speculative.drafter import DraftTree
from compress.decoding.speculative.head_model import Encoded
from compress.records.cuts import Device
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cpu import CpuBackend
from compress.runtime.cuda_backend import CudaBackend
from compress.runtime.engine import load_backend

# The sizes in a typical step of speculative decoding.
_DRAFTED_TOKENS = 8
_ACCEPTED_TOKENS = 5
_SHORTLIST_TOKENS = 350
_PASSES = 2
"""Each question counts with its best time, since a busy machine only ever adds to it."""
_MAX_OUTLIER = 1.25
"""A bundle's relative time on one question is clipped at this multiple of its median."""

Pairs = Sequence[tuple[Prompt, list[int]]]
"""Each input, with the tokens of the answer to write for it."""


def replay(work: Sequence[tuple[Path, Pairs]], threads: int, device: Device) -> list[float]:
    """Times each bundle on its pairs, and returns its mean milliseconds a question.

    The bundles take turns, with warm schema caches. Each must have as many pairs as the others.
    """
    runtimes = [load_backend(BundleFiles(bundle), threads, device) for bundle, _ in work]
    workloads = [pairs for _, pairs in work]
    for runtime, pairs in zip(runtimes, workloads, strict=True):
        for prompt in _warm_up_prompts(pairs, device, runtime):
            runtime.decode([_ForcedDecodeState(prompt, [0])])
    seconds = np.full((len(workloads[0]), len(runtimes)), np.inf)
    rng = np.random.default_rng(0)
    # A second pass would find even a schema with values cached, where that is the cache's key.
    repeatable = all(r.contents.caches_whole_schema or not r.caches_schemas for r in runtimes)
    for question in [*range(len(seconds))] * (_PASSES if repeatable else 1):
        # Shuffled, since whichever always went first would look slower.
        for bundle in rng.permutation(len(runtimes)):
            runtime = runtimes[bundle]
            prompt, answer = workloads[bundle][question]
            start = time.perf_counter()
            runtime.decode([_ForcedDecodeState(prompt, answer)])
            seconds[question, bundle] = min(seconds[question, bundle], time.perf_counter() - start)
    return (1000 * _clipped_means(seconds)).tolist()


def _warm_up_prompts(
    pairs: Pairs, device: Device, runtime: CpuBackend | CudaBackend
) -> list[Prompt]:
    prompts = [prompt for prompt, _ in pairs]
    if device == "cuda":  # Each input length's first pass captures its graphs.
        return prompts
    if not runtime.caches_schemas:
        return prompts[:1]
    if runtime.contents.caches_whole_schema:
        return list({prompt.cached and prompt.cached.ids: prompt for prompt in prompts}.values())
    # Only a whole schema without matched values is cached.
    cacheable = [prompt for prompt in prompts if not prompt.values and not prompt.focused]
    one_per_schema = {prompt.schema: prompt for prompt in cacheable}
    return list(one_per_schema.values())


def _clipped_means(seconds: np.ndarray) -> np.ndarray:
    """Each bundle's mean of `seconds[question, bundle]`.

    Outliers are clipped, so that a hiccup of the machine is not charged to one bundle.
    """
    typical = np.median(seconds, axis=1, keepdims=True)
    relative = seconds / typical
    relative = np.minimum(relative, _MAX_OUTLIER * np.median(relative, axis=0))
    return (relative * typical).mean(0)


class _ForcedDecodeState:
    """A `DecodeState` that writes a given answer, whatever the model predicts."""

    def __init__(self, prompt: Prompt, answer: list[int]) -> None:
        self.prompt = prompt
        self._remaining = answer
        self.shortlist: list[int] | None = list(range(_SHORTLIST_TOKENS))
        self.tree = self._next_draft()

    @property
    def done(self) -> bool:
        return not self._remaining

    def begin(self, encoded: Encoded | None) -> None:
        """Its first tree needs no draft model."""

    def advance(self, chosen: list[int], finals: np.ndarray, output: OutputLayer) -> list[int]:
        """Accepts a fixed number of the draft's tokens, and returns their nodes."""
        accepted = min(len(self._remaining), _ACCEPTED_TOKENS)
        self._remaining = self._remaining[accepted:]
        self.tree = self._next_draft()
        return list(range(accepted))

    def _next_draft(self) -> DraftTree:
        """The answer's next tokens, as a tree with no branches."""
        tokens = self._remaining[:_DRAFTED_TOKENS]
        parents = list(range(-1, len(tokens) - 1))
        return DraftTree(tokens, parents, [])
