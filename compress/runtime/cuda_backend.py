"""The decoder backend for a GPU bundle: it batches questions, and takes turns on the device."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from threading import Lock, current_thread

import numpy as np

from compress.data.prompt import Prompt
from compress.decoding.greedy import DecodeState
from compress.decoding.kv_tree import KVTree, OpenKVTree
from compress.decoding.speculative.drafter import MAX_DRAFT_NODES
from compress.records.cuts import Device
from compress.records.manifest import DECODER_GRAPH, ENCODER_GRAPH, OUTPUT_GRAPH
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cuda import Bucket, BufferPool, cache_size
from compress.runtime.kv_cache import BundleKVCache
from compress.runtime.sessions import Session

_BATCH_SIZES = (1, 8, 32)
_MIN_LENGTH = 64
"""Inputs are padded to a power of two. The fused attention needs a multiple of 8."""
_MAX_BATCHED_LENGTH = 512


class CudaBackend:
    batch = _BATCH_SIZES[-1]
    min_draft_prob = 0.12
    """A step costs the same however many tokens it has, so only the drafting itself takes time."""
    caches_schemas = False
    """The encoder's launches are the same with the schema cached."""

    def __init__(self, contents: BundleFiles, threads: int, device: Device) -> None:
        self.contents = contents
        self.start, self.end = contents.start, contents.end
        self.embeddings, self.shortlist_logits = (
            contents.embedding.rows,
            contents.unembedding.logits,
        )
        # onnxruntime keeps the graphs that it has captured for each thread apart.
        self._device_thread = ThreadPoolExecutor(1)
        self._device_owner = self._device_thread.submit(current_thread).result()
        self._buffers_lock = Lock()
        self.sessions = {name: Session(contents, name, threads, device) for name in contents.graphs}
        self._pool = BufferPool(contents, device)
        self._buckets: dict[tuple[int, int], Bucket] = {}

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        for batch in _batches(states):
            with self._buffers_lock:
                self._device_thread.submit(self._decode_batch, batch).result()
        return [self.open_kv_tree(state) for state in states]

    def open_kv_tree(self, state: DecodeState) -> OpenKVTree:
        @contextmanager
        def open_kv_tree() -> Iterator[KVTree]:
            with self._buffers_lock:
                yield KVTree(self._kv_cache(state))

        return open_kv_tree

    def logits(self, finals: np.ndarray) -> np.ndarray:
        """The logits of final hidden states over the whole vocabulary."""
        if OUTPUT_GRAPH not in self.sessions:
            return finals @ self._host_unembedding.T
        half = self.contents.manifest.precision == "fp16"
        inputs = {"final": finals.astype(np.float16) if half else finals}
        # While a graph is being captured, no other thread may use the device.
        if current_thread() is self._device_owner:
            (logits,) = self.sessions[OUTPUT_GRAPH].run(inputs)
        else:
            (logits,) = self._device_thread.submit(self.sessions[OUTPUT_GRAPH].run, inputs).result()
        return logits.astype(np.float32)

    def bucket(self, prompts: Sequence[Prompt]) -> Bucket:
        """The smallest bucket that holds these prompts."""
        batch = next(size for size in _BATCH_SIZES if size >= len(prompts))
        longest = self.contents.input_prefix + max(len(prompt.ids) for prompt in prompts)
        length = max(1 << (longest - 1).bit_length(), _MIN_LENGTH)
        if (batch, length) not in self._buckets:
            self._buckets[batch, length] = Bucket(
                self.contents,
                self.sessions[ENCODER_GRAPH],
                self.sessions[DECODER_GRAPH],
                self._pool,
                batch=batch,
                length=length,
                graph_id=len(self._buckets),
            )
        return self._buckets[batch, length]

    @cached_property
    def _host_unembedding(self) -> np.ndarray:
        """The whole output matrix, for a bundle that has no graph of it."""
        return self.contents.unembedding.rows(range(len(self.contents.unembedding)))

    def _prefill(self, prompts: Sequence[Prompt]) -> Bucket:
        bucket = self.bucket(prompts)
        bucket.encode(prompts)
        return bucket

    def _decode_batch(self, states: Sequence[DecodeState]) -> None:
        bucket = self._prefill([state.prompt for state in states])
        for state in states:
            state.begin(None)
        while not all(state.done for state in states):
            unfinished = [(row, state) for row, state in enumerate(states) if not state.done]
            for row, state in unfinished:
                bucket.place(row, state.tree.tokens, state.tree.parents)
            chosen, finals = bucket.step(), bucket.finals()
            for row, state in unfinished:
                bucket.accept(row, state.advance(chosen[row], finals[row], self.logits))

    def _kv_cache(self, state: DecodeState) -> BundleKVCache:
        """Encodes one question afresh, for a search over several answers."""
        bucket = self._device_thread.submit(self._prefill, [state.prompt]).result()

        def run_decoder(tokens: list[int], distances: np.ndarray) -> np.ndarray:
            return self._device_thread.submit(bucket.run_first_row, tokens, distances).result()

        prefix = self.contents.past_length
        room = cache_size(prefix) - prefix - MAX_DRAFT_NODES
        return BundleKVCache(
            self.contents, bucket.cache_slots[0], run_decoder, self.logits, state.shortlist, room
        )


def _batches(states: Sequence[DecodeState]) -> Iterator[list[DecodeState]]:
    """Yields the short inputs as one batch, and then each long one alone."""
    short = [state for state in states if len(state.prompt.ids) <= _MAX_BATCHED_LENGTH]
    if short:
        yield short
    for state in states:
        if len(state.prompt.ids) > _MAX_BATCHED_LENGTH:
            yield [state]
