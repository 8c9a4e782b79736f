"""Giving a model a draft head: its lessons, and whether it pays on this machine."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.terms import Target
from compress.data.tokens import Vocabulary
from compress.decoding.pipeline import EngineOptions
from compress.decoding.speculative.head import normalised
from compress.progress import track
from compress.records.draft_head import DraftHead
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cores import default_threads
from compress.runtime.cpu import CpuBackend
from compress.runtime.engine import Engine
from compress.training.draft_head import Lesson, fit_draft_head


def train_draft_head(
    bundle: Path, pairs: Sequence[tuple[Prompt, Target]], vocabulary: Vocabulary
) -> DraftHead:
    """Fits a head to the bundle's encoder, which in int8 is twice as fast as torch's."""
    backend = CpuBackend(BundleFiles(bundle), threads=1)

    def lesson(pair: tuple[Prompt, Target]) -> Lesson:
        prompt, answer = pair
        _, encoded = backend.encode(prompt)
        assert encoded
        return Lesson(prompt, normalised(encoded.states).astype(np.float16), answer)

    pool = ThreadPoolExecutor(default_threads())
    try:
        lessons = list(track(pool.map(lesson, pairs), "Encoding for the draft head", len(pairs)))
    finally:
        pool.shutdown(cancel_futures=True)
    with torch.device("cpu"):
        return fit_draft_head(lessons, vocabulary)


def head_speedup(bundle: Path, draft_head: DraftHead, examples: Sequence[Example]) -> float:
    """How many times as fast the bundle answers with the head as with the n-grams.

    The head saves decoder steps and takes Python's time, so it pays only where steps are slow.
    """
    contents = BundleFiles(bundle)
    contents.draft_head = draft_head
    engines = [
        Engine(contents, default_threads(), EngineOptions(draft_head=with_head))
        for with_head in (False, True)
    ]
    seconds = np.zeros(len(engines))
    for example in track(examples, "Timing the draft head"):
        for index, engine in enumerate(engines):
            engine.databases.get(example.database, example.schema)
            start = time.perf_counter()
            engine.answer(example.question, example.database, example.schema)
            seconds[index] += time.perf_counter() - start
    return float(seconds[0] / seconds[1])
