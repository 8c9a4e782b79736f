"""A bundle's files, checked, and the tables in them that are read without a graph."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.records.manifest import LAYOUT, WEIGHTS, Array, Layout, Manifest, Table


class Contents:
    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, Manifest.of(folder)
        layout = Layout.read(folder / LAYOUT)
        self.start, self.end = layout.start, layout.end
        self._weights = np.asarray(np.memmap(folder / WEIGHTS, mode="r"))
        self.positions = self._array(layout.encoder_positions)
        self.input_prefix = layout.input_prefix
        self.past = {name: self._array(array) for name, array in layout.past.items()}
        self.past_length = max((prefix.shape[1] for prefix in self.past.values()), default=0)
        self.unplaced = 0 if layout.placed else self.past_length
        self.embedding = self._table(layout.embedding)
        self.unembedding = self._table(layout.unembedding)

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
