"""A GPU bundle's graphs, bound to buffers that never move, so that each pass is one CUDA graph.

They run on the CPU too, slowly.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from itertools import count, islice
from threading import Lock
from typing import Any

import numpy as np

from compress.data.serialise import Prompt
from compress.data.tokens import MAX_NEW_TOKENS
from compress.decoding.greedy import UNSEEN, DecodeState, distances
from compress.decoding.kv_tree import KVTree, OpenKVTree, Scores
from compress.decoding.speculative.drafter import MAX_GUESSES
from compress.records import manifest as files
from compress.records.cuts import Device
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.sessions import OrtValue, RunOptions, Session

PADDING, _PREFIX = 2, 3
"""Section numbers."""
_BATCHES = (1, 8, 32)
_SHORTEST, _LONGEST_BATCHED = 64, 512
"""Inputs are padded to a power of two. The fused attention needs a multiple of 8."""
_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
}


def cache_size(prefix: int) -> int:
    """Slots for the prefix, the longest answer and one more tree."""
    return -(-(prefix + MAX_NEW_TOKENS + MAX_GUESSES) // 64) * 64


class CudaBackend:
    batch = _BATCHES[-1]
    min_draft_prob = 0.12
    """A step costs the same however many tokens it has, so only the guessing itself takes time."""
    caches_schemas = False
    """The encoder's launches are the same with the schema cached."""

    def __init__(self, contents: BundleFiles, threads: int, device: Device) -> None:
        self.contents, self.device = contents, device
        self.start, self.end = contents.start, contents.end
        self.embeddings, self.listed_logits = contents.embedding.rows, contents.unembedding.logits
        # onnxruntime keeps the graphs that it has captured for each thread apart.
        self.thread, self._turn = ThreadPoolExecutor(1), Lock()
        self.sessions = {
            name: Session(contents, name, threads, device)
            for name in (files.ENCODER_GRAPH, files.DECODER_GRAPH)
        }
        self._buffers: dict[tuple[str, tuple[int, ...]], OrtValue] = {}
        self._buckets: dict[tuple[int, int], Bucket] = {}

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        short = [own for own in states if len(own.prompt.ids) <= _LONGEST_BATCHED]
        for group in filter(None, [short, *([own] for own in states if own not in short)]):
            with self._turn:
                self.thread.submit(self._decode, group).result()
        return [self.branching(state) for state in states]

    def branching(self, state: DecodeState) -> OpenKVTree:
        @contextmanager
        def opened() -> Iterator[KVTree]:
            with self._turn:
                yield KVTree(_Row(self, state.prompt, state.shortlist))

        return opened

    @cached_property
    def unembedding(self) -> np.ndarray:
        """On the host, for beam search and inside strings."""
        return self.contents.unembedding.rows(range(len(self.contents.unembedding)))

    def logits(self, finals: np.ndarray) -> np.ndarray:
        return finals @ self.unembedding.T

    def bucket(self, prompts: Sequence[Prompt]) -> "Bucket":
        batch = next(size for size in _BATCHES if size >= len(prompts))
        longest = self.contents.input_prefix + max(len(p.ids) for p in prompts)
        length = max(1 << (longest - 1).bit_length(), _SHORTEST)
        if (batch, length) not in self._buckets:
            self._buckets[batch, length] = Bucket(self, batch, length, len(self._buckets))
        return self._buckets[batch, length]

    def buffer(self, name: str, shape: tuple[int, ...], kind: str) -> OrtValue:
        """Buckets never run at once, so they share what is alike, such as the cache."""
        if (name, shape) not in self._buffers:
            zeros: np.ndarray = np.zeros(shape, _TYPES[kind])
            if (prefix := self.contents.past.get(name)) is not None:
                zeros[:, : prefix.shape[1]] = prefix.swapaxes(0, 1).reshape(prefix.shape[1], -1)
            self._buffers[name, shape] = OrtValue.ortvalue_from_numpy(zeros, self.device)
        return self._buffers[name, shape]

    def _decode(self, states: Sequence[DecodeState]) -> None:
        prompts = [state.prompt for state in states]
        bucket = self.bucket(prompts)
        bucket.encode(prompts)
        while live := {row: own for row, own in enumerate(states) if not own.done}:
            for row, state in live.items():
                bucket.place(row, state.tree.tokens, state.tree.parents)
            chosen, finals = bucket.step(), bucket.finals()
            for row, state in live.items():
                bucket.accept(row, state.advance(chosen[row], finals[row], self.logits))


class _Row:
    """A `KVCache`."""

    def __init__(
        self, graphs: CudaBackend, prompt: Prompt, shortlist: Sequence[int] | None
    ) -> None:
        self._graphs, self._shortlist, contents = graphs, shortlist, graphs.contents
        self.start, self.front = contents.start, contents.past_length
        self.placed = not contents.unplaced
        self.room = cache_size(self.front) - self.front - MAX_GUESSES
        self._rows = contents.unembedding.rows(shortlist or [0])
        self._bucket = graphs.thread.submit(graphs.bucket, [prompt]).result()
        graphs.thread.submit(self._bucket.encode, [prompt]).result()

    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        return self._graphs.thread.submit(self._bucket.feed, tokens, kept, distances).result()

    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        if listed and self._shortlist:
            return self._shortlist, finals @ self._rows.T
        return range(len(self._graphs.unembedding)), finals @ self._graphs.unembedding.T


class Bucket:
    """Both graphs, for one batch size and input length."""

    def __init__(self, graphs: CudaBackend, batch: int, length: int, number: int) -> None:
        self._contents, self._options = graphs.contents, RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", str(number))
        sizes, width = {"batch": batch, "length": length}, graphs.contents.embedding.rows([0]).size
        decoder = graphs.sessions[files.DECODER_GRAPH].session
        self.buffers = {
            given.name: graphs.buffer(
                given.name, tuple(sizes.get(size, size) for size in given.shape), given.type
            )
            for session in graphs.sessions.values()
            for given in session.session.get_inputs()
        }
        for given in decoder.get_outputs()[-2:]:
            shape = (batch * MAX_GUESSES, *[width] * (given.name == "final"))
            self.buffers[given.name] = graphs.buffer(given.name, shape, given.type)
        self._encoder, self._decoder = map(self._bind, graphs.sessions.values())
        self._reach = graphs.contents.positions.shape[1] // 2
        offsets = np.arange(length, dtype=np.int32) - np.arange(length, dtype=np.int32)[:, None]
        offsets = offsets.clip(-self._reach, self._reach) + self._reach
        offsets[:, : graphs.contents.input_prefix] = -1
        self.buffers["offsets"].update_inplace(offsets)
        self._host = {
            name: self.buffers[name].numpy().copy()
            for name in ("input", "sections", "tokens", "slots", "distances")
        }
        self._host["slots"][..., 0] = graphs.contents.past_length + np.arange(MAX_GUESSES)
        self._kept: list[list[int]] = []

    def encode(self, prompts: Sequence[Prompt]) -> None:
        tokens, sections = self._host["input"], self._host["sections"]
        tokens[:], sections[:] = 0, PADDING
        front = self._contents.input_prefix
        for row, prompt in enumerate(prompts):
            end = front + len(prompt.ids)
            tokens[row, :end] = [*range(front), *prompt.ids]
            sections[row, :front] = _PREFIX
            sections[row, front:end] = np.arange(len(prompt.ids)) >= prompt.text_length
        # A row with no question must attend to something too.
        sections[len(prompts) :, 0] = 0
        self._kept = [list(range(self._contents.past_length)) for _ in prompts]
        self._run(self._encoder, "input", "sections")

    def place(self, row: int, tokens: list[int], parents: list[int]) -> None:
        """Puts a tree into the next step."""
        apart = distances(parents, len(self._kept[row]), self._contents.unplaced)
        self._place(row, tokens, apart)

    def feed(self, tokens: list[int], kept: list[int], apart: np.ndarray) -> np.ndarray:
        """A step of the first row alone."""
        self._kept[0] = [self._kept[0][place] for place in kept]
        self._place(0, tokens, apart)
        self.step()
        self.accept(0, list(range(len(tokens))))
        return self.finals()[0, : len(tokens)]

    def _place(self, row: int, tokens: list[int], apart: np.ndarray) -> None:
        """The tokens' keys go where those of wrong guesses were."""
        kept = self._kept[row]
        taken = set(kept)
        free = list(islice((slot for slot in count() if slot not in taken), MAX_GUESSES))
        self._host["tokens"][row, : len(tokens)] = tokens
        self._host["slots"][row, :, 0] = free
        every = self._host["distances"][row]
        every[:] = UNSEEN
        every[len(tokens) :, free[0]] = 0
        every[: len(tokens), kept + free[: len(tokens)]] = apart.clip(max=self._reach)

    def step(self) -> list[list[int]]:
        """For each row, the token that follows each node."""
        self._run(self._decoder, "tokens", "slots", "distances")
        return self.buffers["best"].numpy().reshape(-1, MAX_GUESSES).tolist()

    def finals(self) -> np.ndarray:
        """[row, node, width]: the last step's final states."""
        finals = self.buffers["final"].numpy().astype(np.float32)
        return finals.reshape(-1, MAX_GUESSES, finals.shape[1])

    def accept(self, row: int, path: list[int]) -> None:
        self._kept[row] += self._host["slots"][row, path, 0].tolist()

    def _bind(self, session: Session) -> tuple[Session, Any]:
        binding = session.session.io_binding()
        for given in session.session.get_inputs():
            binding.bind_ortvalue_input(given.name, self.buffers[given.name])
        # The cache is updated in place. A step can be repeated, as onnxruntime does to capture it.
        for name in session.outputs:
            binding.bind_ortvalue_output(name, self.buffers[name.replace("present.", "past.")])
        return session, binding

    def _run(self, bound: tuple[Session, Any], *changed: str) -> None:
        session, binding = bound
        for name in changed:
            self.buffers[name].update_inplace(self._host[name])
        session.replay(binding, self._options)
