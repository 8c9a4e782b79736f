"""A bundle's files, checked and held in memory, so that its folder is never needed again."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.records.base import parse_json
from compress.records.manifest import (
    DRAFT_MODEL,
    LAYOUT,
    TOKENIZER,
    WEIGHTS,
    Array,
    DraftModel,
    Layout,
    Table,
    read_bundle,
)


class BundleFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest, files = read_bundle(folder)
        self.graphs = {name: content for name, content in files.items() if name.endswith(".onnx")}
        self.weights = files[WEIGHTS]
        self.tokenizer = files[TOKENIZER].decode()
        self.draft_model = parse_json(files[DRAFT_MODEL], DraftModel, folder / DRAFT_MODEL)
        layout = parse_json(files[LAYOUT], Layout, folder / LAYOUT)
        self.start, self.end = layout.start, layout.end
        self.positions = self._array(layout.encoder_positions)
        self.input_prefix = layout.input_prefix
        self.past = {name: self._array(array) for name, array in layout.past.items()}
        self.past_length = max((prefix.shape[1] for prefix in self.past.values()), default=0)
        self.unplaced = 0 if layout.placed else self.past_length
        self.embedding = self._table(layout.embedding)
        self.unembedding = self._table(layout.unembedding)

    def _array(self, array: Array) -> np.ndarray:
        flat = np.frombuffer(self.weights, array.dtype, math.prod(array.shape), array.offset)
        return flat.reshape(array.shape)

    def _table(self, table: Table) -> "TokenTable":
        return TokenTable(
            self._array(table.values), self._array(table.scales) if table.scales else None
        )


class TokenTable:
    def __init__(self, values: np.ndarray, scales: np.ndarray | None) -> None:
        self._values, self._scales = values, scales

    def __len__(self) -> int:
        return len(self._values)

    def rows(self, tokens: Sequence[int]) -> np.ndarray:
        index = np.array(tokens)
        rows = self._values.take(index, axis=0)
        if self._scales is None:
            return rows.astype(np.float32, copy=False)
        floats = (rows ^ 128).view(np.int8).astype(np.float32)
        floats *= self._scales.take(index, axis=0)[..., None]
        return floats.reshape(len(tokens), -1)

    def logits(self, finals: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
        """A row at a time, which is too small a product to wake the threads of numpy's BLAS."""
        return np.matvec(self.rows(tokens), finals)
