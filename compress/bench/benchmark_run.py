"""Several systems on the same questions, taking turns in one run."""

import itertools
import os
import platform
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from pydantic_core import to_jsonable_python

from compress.bench.process import Backend, Reply, WorkerProcess, started
from compress.bench.worker import Question
from compress.data import sampling
from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.tokens import Vocabulary
from compress.decoding.postprocess import postprocess
from compress.errors import CompressError
from compress.progress import track
from compress.records.cuts import Device
from compress.records.scores import Verdict
from compress.records.timing import System
from compress.scoring.scorer import Scorer, compare, summarise

_QUESTIONS_PER_TURN = 10
"""A system answers this many before the next one's turn."""
_ANSWERS_AT_A_TIME = 8
"""A batch runs until its longest answer ends, so a larger one gains nothing."""
_TRIAL_QUESTIONS = 9
"""Asked to choose a thread count. The first of them only warms up."""
_SETTLE_SECONDS = 0.05
"""Between turns, so that the last system's threads have stopped spinning."""
_VECTOR_EXTENSIONS = ("avx512_vnni", "avx_vnni", "avx512f", "avx2")
"""The best for int8 comes first."""


@dataclass
class Timings:
    """One system's results, in the order in which the questions were asked."""

    threads: int
    answers: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    """Empty for a peer, which gives none."""
    seconds: list[float] = field(default_factory=list)
    peak_memory: int | None = None

    def add(self, reply: Reply) -> None:
        """Records the reply to a single question."""
        (answer,) = reply.answers
        self.answers.append(answer.sql)
        if answer.confidence is not None:
            self.confidences.append(answer.confidence)
        self.seconds.append(reply.seconds)
        self.peak_memory = reply.peak_memory


class BenchmarkRun:
    """A shuffled set of questions, and the measurements that can be taken on it."""

    def __init__(
        self,
        examples: Sequence[Example],
        prompts: Sequence[Prompt],
        vocabulary: Vocabulary,
        device: Device,
    ) -> None:
        """The prompts, one for each example, are what the peers are given."""
        self.device, self._vocabulary = device, vocabulary
        self.order = random.Random(sampling.SEED).sample(range(len(examples)), len(examples))
        """For each question as it is asked, its index in the given examples."""
        self.examples = [examples[index] for index in self.order]
        self.questions: list[Question] = []
        for index in self.order:
            example, prompt = examples[index], prompts[index]
            request = (example.question, example.database, example.schema)
            self.questions.append({"text": prompt.text, "request": to_jsonable_python(request)})
        self._is_first = _first_on_database(self.examples)

    def run(self, backends: Sequence[Backend], threads: Sequence[int]) -> list[Timings]:
        """Times each backend, on its own number of threads, one question at a time.

        They take turns, so that a change in the machine's load falls on all alike.
        """
        results = [Timings(count) for count in threads]
        with self._all_warmed_up(backends, threads, batched=False) as processes:
            starts = range(0, len(self.questions), _QUESTIONS_PER_TURN)
            for start in track(starts, "Timing, side by side"):
                for backend, process, timings in zip(backends, processes, results, strict=True):
                    turn = self._questions_for(backend)[start : start + _QUESTIONS_PER_TURN]
                    if turn:
                        time.sleep(_SETTLE_SECONDS)
                    for question in turn:
                        timings.add(process.ask([question]))
        for backend, timings in zip(backends, results, strict=True):
            timings.answers = self._as_sql(backend, timings.answers)
        return results

    def answers(self, backend: Backend, threads: int, title: str) -> list[str]:
        """The backend's SQL for the examples in their given order, batched and untimed."""
        questions = sorted(self.questions, key=lambda question: len(question["text"]))
        by_text = {}
        with self._warmed_up(backend, threads, batched=True) as process:
            for batch in track(list(itertools.batched(questions, _ANSWERS_AT_A_TIME)), title):
                for question, answer in zip(batch, process.ask(batch).answers, strict=True):
                    by_text[question["text"]] = answer.sql
        outputs = [by_text[question["text"]] for question in self.questions]
        return self.in_given_order(self._as_sql(backend, outputs))

    def in_given_order[T](self, results: Sequence[T]) -> list[T]:
        """Undoes the shuffle of the questions."""
        turns = sorted(range(len(self.order)), key=self.order.__getitem__)
        return [results[turn] for turn in turns]

    def _as_sql(self, backend: Backend, outputs: list[str]) -> list[str]:
        """A peer gives the model's raw output, from which the SQL is still to be taken."""
        if backend.loader == "bundle":
            return outputs
        answered = zip(self.examples, outputs, strict=False)
        return [postprocess(text, each.schema, self._vocabulary).sql for each, text in answered]

    def best_threads(self, backend: Backend, max_threads: int) -> int:
        """The faster of one thread and `max_threads`. Small matrix products can favour one."""
        if self.device != "cpu" or max_threads == 1:
            return max_threads
        trial_questions = self.questions[:_TRIAL_QUESTIONS]

        def seconds(threads: int) -> float:
            with self._warmed_up(backend, threads, batched=False) as process:
                replies = [process.ask([question]) for question in trial_questions]
            return sum(reply.seconds for reply in replies[1:])

        return min({1, max_threads}, key=seconds)

    def throughputs(self, backends: Sequence[Backend], threads: int) -> Iterator[float]:
        """Each backend's questions a second, when it is given all of them at once."""
        # On a CPU they start quickly, and would not all fit in memory with their batches.
        for group in itertools.batched(backends, len(backends) if self.device == "cuda" else 1):
            with self._all_warmed_up(group, [threads] * len(group), batched=True) as processes:
                for backend, process in zip(group, processes, strict=True):
                    questions = self._questions_for(backend)
                    yield len(questions) / process.ask(questions).seconds

    def failure(self, backend: Backend) -> str | None:
        """Tries the backend on one question, and returns its error message if that fails."""
        try:
            with started(backend, threads=1, batched=False, device=self.device) as process:
                process.ask(self.questions[:1])
        except CompressError as error:
            return str(error)
        return None

    def summarise(
        self, backend: Backend, timings: Timings, bundle_timings: Timings, scorer: Scorer
    ) -> System:
        """The backend's speed and accuracy, beside the bundle's on the same questions."""
        count = len(timings.seconds)
        milliseconds = 1000 * np.array(timings.seconds)
        bundle_seconds = np.array(bundle_timings.seconds[:count])
        is_first = self._is_first[:count]
        # A database's first question fills its caches, so it counts only if there is no other.
        is_warm = is_first if is_first.all() else ~is_first
        warm_milliseconds = milliseconds[is_warm]
        verdicts = self._score(timings, scorer)
        bundle_verdicts = self._score(bundle_timings, scorer)[:count]
        return System(
            name=backend.name,
            threads=timings.threads,
            questions=count,
            mean=warm_milliseconds.mean(),
            median=np.median(warm_milliseconds),
            p95=np.percentile(warm_milliseconds, 95),
            first_question=milliseconds[is_first].mean(),
            slowdown=warm_milliseconds.sum() / (1000 * bundle_seconds[is_warm].sum()),
            accuracy=summarise(verdicts),
            change=compare(self.examples[:count], verdicts, bundle_verdicts),
            different_answers=sum(
                verdict.sql != bundle_verdict.sql
                for verdict, bundle_verdict in zip(verdicts, bundle_verdicts, strict=True)
            ),
            size=sum(path.stat().st_size for path in backend.weights),
            peak_memory=timings.peak_memory,
        )

    def _questions_for(self, backend: Backend) -> list[Question]:
        return self.questions[: backend.max_questions]

    def _score(self, timings: Timings, scorer: Scorer) -> list[Verdict]:
        answered = zip(self.examples, timings.answers, strict=False)
        return [scorer.score(example, sql) for example, sql in answered]

    @contextmanager
    def _all_warmed_up(
        self, backends: Sequence[Backend], threads: Sequence[int], batched: bool
    ) -> Iterator[list[WorkerProcess]]:
        """Starts the workers at once, since compiling for a GPU takes minutes."""
        with ExitStack() as stack:

            def start(backend: Backend, count: int) -> WorkerProcess:
                return stack.enter_context(self._warmed_up(backend, count, batched))

            with ThreadPoolExecutor(len(backends)) as pool:
                processes = list(pool.map(start, backends, threads))
            yield processes

    @contextmanager
    def _warmed_up(self, backend: Backend, threads: int, batched: bool) -> Iterator[WorkerProcess]:
        """Starts the backend's worker, ready to be timed.

        On a GPU every question is first asked untimed, so that nothing is left to compile or
        capture. A reply holds text, so the device has finished by then.
        """
        with started(backend, threads=threads, batched=batched, device=self.device) as process:
            if self.device == "cuda":
                questions = self._questions_for(backend)
                if batched and questions:
                    process.ask(questions)
                else:
                    for question in questions:
                        process.ask([question])
            yield process


def _first_on_database(examples: Sequence[Example]) -> np.ndarray:
    """For each example, whether it is the first to use its database."""
    is_first = np.zeros(len(examples), dtype=bool)
    seen = set()
    for index, example in enumerate(examples):
        is_first[index] = example.database not in seen
        seen.add(example.database)
    return is_first


def machine(device: Device) -> str:
    """Describes the hardware that the times come from."""
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, warmed up"
    cpu_info = _cpu_info()
    name = cpu_info.get("model name", platform.processor() or platform.machine())
    flags = cpu_info.get("flags", "").split()
    extensions = [extension for extension in _VECTOR_EXTENSIONS if extension in flags]
    if extensions:
        name += f" ({extensions[0]})"
    return f"CPU: {name}, {os.cpu_count()} cores"


def _cpu_info() -> dict[str, str]:
    """The fields of /proc/cpuinfo. There are none outside Linux."""
    path = Path("/proc/cpuinfo")
    if not path.exists():
        return {}
    fields = {}
    for line in path.read_text().splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    return fields
