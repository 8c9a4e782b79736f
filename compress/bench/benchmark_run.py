"""Several systems on the same questions, taking turns in one run."""

import os
import platform
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from compress.bench.process import Backend, Process, started
from compress.bench.worker import Question
from compress.data import sampling
from compress.data.example import Example
from compress.data.serialise import serialise
from compress.data.tokens import Vocabulary
from compress.errors import CompressError
from compress.progress import track
from compress.records.cuts import Device, Matching
from compress.records.scores import Verdict
from compress.records.timing import System
from compress.scoring.scorer import Scorer, compare, summarise

_TURN = 10
"""Questions that a system answers before the next one's turn."""
_SETTLE_SECONDS = 0.05
"""Between turns, so that the last system's threads have stopped spinning."""


@dataclass
class Timings:
    """One system's results, in the order in which the questions were asked."""

    threads: int
    answers: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    peak_memory: int | None = None


class BenchmarkRun:
    def __init__(
        self,
        examples: Sequence[Example],
        vocabulary: Vocabulary,
        device: Device,
        matching: Matching,
    ) -> None:
        self.device = device
        self.order = random.Random(sampling.SEED).sample(range(len(examples)), len(examples))
        self.examples = [examples[index] for index in self.order]
        prompts = serialise(self.examples, vocabulary, matching)
        self.questions: list[Question] = [
            {"text": p.text, "request": to_jsonable_python((e.question, e.database, e.schema))}
            for e, p in zip(self.examples, prompts, strict=True)
        ]
        firsts = {e.database: place for place, e in reversed(list(enumerate(self.examples)))}
        self._is_first = np.isin(np.arange(len(examples)), list(firsts.values()))

    def run(self, backends: Sequence[Backend], threads: Sequence[int]) -> list[Timings]:
        laps = [Timings(count) for count in threads]
        with ExitStack() as stack:
            processes = [
                stack.enter_context(self._ready(entrant, count, batched=False))
                for entrant, count in zip(backends, threads, strict=True)
            ]
            for start in track(range(0, len(self.questions), _TURN), "Timing, side by side"):
                for entrant, process, own in zip(backends, processes, laps, strict=True):
                    turn = self.questions[: entrant.most_questions][start : start + _TURN]
                    time.sleep(_SETTLE_SECONDS if turn else 0)
                    for question in turn:
                        reply = process.ask([question])
                        ((sql, confidence),) = reply["answers"]
                        own.answers.append(sql)
                        own.confidences.append(confidence)
                        own.seconds.append(reply["seconds"])
                        own.peak_memory = reply["peak"]
        return laps

    def best_threads(self, entrant: Backend, most: int) -> int:
        """Small products can be faster on one thread than on several."""

        def seconds(threads: int) -> float:
            with self._ready(entrant, threads, batched=False) as process:
                return sum([process.ask([q])["seconds"] for q in self.questions[:9]][1:] or [0])

        return min({1, most}, key=seconds) if self.device == "cpu" else most

    def throughput(self, entrant: Backend, threads: int) -> float:
        questions = self.questions[: entrant.most_questions]
        with self._ready(entrant, threads, batched=True) as process:
            return len(questions) / process.ask(questions)["seconds"]

    def obstacle(self, entrant: Backend) -> str | None:
        """Why it cannot run here."""
        try:
            with started(entrant, threads=1, batched=False, device=self.device) as process:
                process.ask(self.questions[:1])
        except CompressError as error:
            return str(error)
        return None

    @contextmanager
    def _ready(self, entrant: Backend, threads: int, batched: bool) -> Iterator[Process]:
        """On a GPU every question is first asked untimed, so that nothing is left to compile or
        capture. A reply holds text, so the device has finished by then."""
        with started(entrant, threads=threads, batched=batched, device=self.device) as process:
            questions = self.questions[: entrant.most_questions] if self.device == "cuda" else []
            for turn in [questions] if batched and questions else ([own] for own in questions):
                process.ask(turn)
            yield process

    def verdicts(self, laps: Timings, scorer: Scorer) -> list[Verdict]:
        return [scorer.score(e, sql) for e, sql in zip(self.examples, laps.answers, strict=False)]

    def summarise(self, entrant: Backend, laps: Timings, ours: Timings, scorer: Scorer) -> System:
        count = len(laps.seconds)
        times, first = 1000 * np.array(laps.seconds), self._is_first[:count]
        warm = first if first.all() else ~first
        own, bundle = self.verdicts(laps, scorer), self.verdicts(ours, scorer)[:count]
        return System(
            name=entrant.name,
            threads=laps.threads,
            questions=count,
            mean=times[warm].mean(),
            median=np.median(times[warm]),
            p95=np.percentile(times[warm], 95),
            first_question=times[first].mean(),
            slowdown=times[warm].sum() / (1000 * np.array(ours.seconds[:count])[warm].sum()),
            accuracy=summarise(own),
            change=compare(self.examples[:count], own, bundle),
            different_answers=sum(a.sql != b.sql for a, b in zip(own, bundle, strict=True)),
            size=sum(path.stat().st_size for path in entrant.weights),
            peak_memory=laps.peak_memory,
        )


def machine(device: Device) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, warmed up"
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    facts = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)
    }
    flags = facts.get("flags", "").split()
    vectors = next((f for f in ("avx512_vnni", "avx_vnni", "avx512f", "avx2") if f in flags), None)
    name = facts.get("model name", platform.processor() or platform.machine())
    return f"CPU: {name}{f' ({vectors})' if vectors else ''}, {os.cpu_count()} cores"
