"""A bundle's graphs and tables, loaded and ready to run."""

import math
from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from numpy.lib.stride_tricks import sliding_window_view

from compress.data.serialise import Prompt
from compress.errors import CompressError
from compress.records import manifest as files
from compress.records.manifest import Array, Layout, Manifest, Table

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise CompressError(
        "onnxruntime is not installed. Install compress with its cpu extra."
    ) from error

Arrays = dict[str, np.ndarray]

SCHEMA_CACHE_BYTES = 32 * 2**20


def _bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


class Session:
    def __init__(self, path: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Each graph has its own threads. Idle ones must soon leave the cores to the next graph's.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "400")
        # Shapes differ from call to call, so a remembered memory plan is never used again.
        options.enable_mem_pattern = False
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.outputs = [output.name for output in self.session.get_outputs()]

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        return self.session.run(self.outputs, inputs)

    def named(self, inputs: Arrays) -> Arrays:
        return dict(zip(self.outputs, self.run(inputs), strict=True))


class Graphs:
    def __init__(self, bundle: Path, threads: int) -> None:
        manifest = Manifest.of(bundle)
        layout = Layout.read(bundle / files.LAYOUT)
        self.start, self.end = layout.start, layout.end
        self.sessions = {
            name: Session(bundle / name, threads)
            for name in manifest.digests
            if name.endswith(".onnx")
        }
        self.decoder = self.sessions[files.DECODER_GRAPH]
        self.caches_schemas = files.SCHEMA_GRAPH in self.sessions
        self.empty_past = {
            given.name: np.empty((1, given.shape[1], 0, given.shape[3]), np.float32)
            for given in self.decoder.session.get_inputs()
            if given.name.startswith("past.")
        }
        self._weights = np.asarray(np.memmap(bundle / files.WEIGHTS, mode="r"))
        self._positions = self._array(layout.encoder_positions)
        self.embedding = self._table(layout.embedding)
        self.unembedding = self._table(layout.unembedding)
        store: LRUCache[object, Arrays] = LRUCache(SCHEMA_CACHE_BYTES, _bytes)
        self.cached_schema = cached(store, lock=Lock(), info=True)(self._encode_schema)

    def encode(self, prompt: Prompt) -> Arrays:
        """What the decoder attends to."""
        text = prompt.text_length
        inputs = self._geometry(len(prompt.ids), text)
        if self.caches_schemas:
            # The key is the schema's own tokens, matched values included, so it is never stale.
            inputs |= self.cached_schema(tuple(prompt.ids[text:]))
            inputs["states"] = self.embedding.rows(prompt.ids[:text])[None]
        else:
            inputs["states"] = self.embedding.rows(prompt.ids)[None]
        return self.sessions[files.ENCODER_GRAPH].named(inputs)

    def logits(self, final: np.ndarray) -> np.ndarray:
        """Over the whole vocabulary."""
        return self.sessions[files.OUTPUT_GRAPH].run({"final": final})[0]

    def _encode_schema(self, ids: tuple[int, ...]) -> Arrays:
        inputs = self._geometry(len(ids), 0) | {"states": self.embedding.rows(list(ids))[None]}
        return self.sessions[files.SCHEMA_GRAPH].named(inputs)

    def _geometry(self, length: int, text: int) -> Arrays:
        offsets = np.arange(1 - length, length) + self._positions.shape[1] // 2
        line = self._positions.take(offsets, axis=1, mode="clip")
        return {
            "bias": np.ascontiguousarray(sliding_window_view(line, length, axis=1)[None, :, ::-1]),
            "sections": (np.arange(length) >= text).astype(np.int64),
            "text_length": np.array([text], np.int64),
        }

    def _array(self, array: Array) -> np.ndarray:
        flat = np.frombuffer(self._weights, array.dtype, math.prod(array.shape), array.offset)
        return flat.reshape(array.shape)

    def _table(self, table: Table) -> "TokenTable":
        return TokenTable(
            self._array(table.values), self._array(table.scales) if table.scales else None
        )


class TokenTable:
    def __init__(self, values: np.ndarray, scales: np.ndarray | None) -> None:
        self._values, self._scales = values, scales

    def rows(self, tokens: Sequence[int]) -> np.ndarray:
        rows = self._values.take(tokens, axis=0)
        if self._scales is None:
            return rows
        floats = (rows ^ 128).view(np.int8).astype(np.float32)
        floats *= self._scales.take(tokens, axis=0)[..., None]
        return floats.reshape(len(tokens), -1)
