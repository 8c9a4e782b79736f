"""A GPU bundle's graphs, bound to buffers that never move, so that each pass is one CUDA graph.

They run on the CPU too, slowly.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compress.data.prompt import Prompt
from compress.data.tokens import MAX_NEW_TOKENS
from compress.decoding.greedy import MASKED
from compress.decoding.speculative.drafter import MAX_DRAFT_NODES
from compress.records.cuts import Device
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.kv_cache import CacheSlots
from compress.runtime.sessions import OrtValue, RunOptions, Session

PADDING, _PREFIX = 2, 3
"""Section numbers, after the question's 0 and the schema's 1."""
_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
}


def cache_size(prefix: int) -> int:
    """The number of cache slots: enough for the prefix, the longest answer and one more tree."""
    return 64 * math.ceil((prefix + MAX_NEW_TOKENS + MAX_DRAFT_NODES) / 64)


class BufferPool:
    """Device buffers by name and shape. Buckets never run at once, so they share them."""

    def __init__(self, contents: BundleFiles, device: Device) -> None:
        self._past, self._device = contents.past, device
        self._buffers: dict[tuple[str, tuple[int, ...]], OrtValue] = {}

    def get(self, name: str, shape: tuple[int, ...], onnx_type: str) -> OrtValue:
        """The buffer, which starts as zeros. A cache starts with its learned prefix, if any."""
        if (name, shape) not in self._buffers:
            initial: np.ndarray = np.zeros(shape, _DTYPES[onnx_type])
            if name in self._past:
                by_entry = self._past[name].swapaxes(0, 1)
                initial[:, : len(by_entry)] = by_entry.reshape(len(by_entry), -1)
            self._buffers[name, shape] = OrtValue.ortvalue_from_numpy(initial, self._device)
        return self._buffers[name, shape]


class _BoundGraph(NamedTuple):
    session: Session
    io_binding: Any


class Bucket:
    """The encoder and the decoder, bound to the buffers for one batch size and input length."""

    def __init__(
        self,
        contents: BundleFiles,
        encoder: Session,
        decoder: Session,
        pool: BufferPool,
        *,
        batch: int,
        length: int,
        graph_id: int,
    ) -> None:
        self._contents, self._run_options = contents, RunOptions()
        self._run_options.add_run_config_entry("gpu_graph_id", str(graph_id))
        self._max_distance = contents.positions.shape[1] // 2

        self.buffers: dict[str, OrtValue] = {}
        axes = {"batch": batch, "length": length}
        for node in (*encoder.session.get_inputs(), *decoder.session.get_inputs()):
            shape = tuple(axes.get(size, size) for size in node.shape)
            self.buffers[node.name] = pool.get(node.name, shape, node.type)
        nodes, width = batch * MAX_DRAFT_NODES, contents.embedding.rows([0]).size
        output_shapes = {"best": (nodes,), "final": (nodes, width)}
        for node in decoder.session.get_outputs():
            if node.name in output_shapes:
                self.buffers[node.name] = pool.get(node.name, output_shapes[node.name], node.type)
        self._encoder, self._decoder = self._bind(encoder), self._bind(decoder)

        self.buffers["offsets"].update_inplace(self._position_offsets(length))
        self._host = {
            name: self.buffers[name].numpy().copy()
            for name in ("input", "sections", "tokens", "slots", "distances")
        }
        # A row with no question is written too, and must not overwrite its learned prefix.
        self._host["slots"][..., 0] = contents.past_length + np.arange(MAX_DRAFT_NODES)
        self.cache_slots: list[CacheSlots] = []
        """One for each row that has a question."""

    def encode(self, prompts: Sequence[Prompt]) -> None:
        """Runs the encoder with one prompt in each row, and empties the decoder's cache."""
        tokens, sections = self._host["input"], self._host["sections"]
        tokens[:], sections[:] = 0, PADDING
        prefix = self._contents.input_prefix
        for row, prompt in enumerate(prompts):
            end = prefix + len(prompt.ids)
            tokens[row, :end] = [*range(prefix), *prompt.input_ids]
            sections[row, :prefix] = _PREFIX
            sections[row, prefix:end] = prompt.positions.argsort() >= prompt.text_length
        # A row with no question must attend to something too.
        sections[len(prompts) :, 0] = 0
        self.cache_slots = [CacheSlots(self._contents) for _ in prompts]
        self._run(self._encoder, "input", "sections")

    def place(self, row: int, tokens: list[int], parents: list[int]) -> None:
        """Puts a tree into a row of the next step."""
        self._write_inputs(row, tokens, self.cache_slots[row].distances(parents))

    def step(self) -> list[list[int]]:
        """Runs the decoder, and returns each row's likeliest token after each node."""
        self._run(self._decoder, "tokens", "slots", "distances")
        return self.buffers["best"].numpy().reshape(-1, MAX_DRAFT_NODES).tolist()

    def finals(self) -> np.ndarray:
        """[row, node, width]: the last step's final hidden states."""
        finals = self.buffers["final"].numpy().astype(np.float32)
        return finals.reshape(-1, MAX_DRAFT_NODES, finals.shape[1])

    def accept(self, row: int, path: list[int]) -> None:
        """Keeps these nodes of the row's last tree in the cache, and forgets the others."""
        self.cache_slots[row].accept(path)

    def run_first_row(self, tokens: list[int], distances: np.ndarray) -> np.ndarray:
        """Runs tokens in the first row alone, and returns their final hidden states."""
        self._write_inputs(0, tokens, distances)
        self.step()
        return self.finals()[0, : len(tokens)]

    def _write_inputs(self, row: int, tokens: list[int], distances: np.ndarray) -> None:
        """Pads a tree to the fixed size, and indexes its distances by slot."""
        slots, size = self.cache_slots[row], len(tokens)
        free = slots.allocate_free(MAX_DRAFT_NODES)
        self._host["tokens"][row, :size] = tokens
        self._host["slots"][row, :, 0] = free
        by_slot = self._host["distances"][row]
        by_slot[:] = MASKED
        by_slot[size:, free[0]] = 0  # Padding must attend to something too.
        by_slot[:size, slots.kept + free[:size]] = distances.clip(max=self._max_distance)

    def _position_offsets(self, length: int) -> np.ndarray:
        """[query, key]: the column of the encoder's position bias, or -1 for a prefix key."""
        positions = np.arange(length, dtype=np.int32)
        relative = positions - positions[:, None]
        offsets = relative.clip(-self._max_distance, self._max_distance) + self._max_distance
        offsets[:, : self._contents.input_prefix] = -1
        return offsets

    def _bind(self, session: Session) -> _BoundGraph:
        binding = session.session.io_binding()
        for node in session.session.get_inputs():
            binding.bind_ortvalue_input(node.name, self.buffers[node.name])
        # The cache is updated in place. A step can be repeated, as onnxruntime does to capture it.
        for name in session.outputs:
            binding.bind_ortvalue_output(name, self.buffers[name.replace("present.", "past.")])
        return _BoundGraph(session, binding)

    def _run(self, graph: _BoundGraph, *changed_inputs: str) -> None:
        for name in changed_inputs:
            self.buffers[name].update_inplace(self._host[name])
        graph.session.replay(graph.io_binding, self._run_options)
