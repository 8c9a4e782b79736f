"""A bundle's files, checked and held in memory, so that its folder is never needed again."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.records.base import parse_json
from compress.records.draft_head import DraftHead
from compress.records.manifest import (
    DRAFT_HEAD,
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
    """The manifest, graphs and tokenizer, and the arrays that `Layout` finds in the weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest, files = read_bundle(folder)
        self.graphs = {name: content for name, content in files.items() if name.endswith(".onnx")}
        self.weights = files[WEIGHTS]
        self.tokenizer = files[TOKENIZER].decode()
        self.draft_model = parse_json(files[DRAFT_MODEL], DraftModel, folder / DRAFT_MODEL)
        self.draft_head = DraftHead.from_bytes(files[DRAFT_HEAD]) if DRAFT_HEAD in files else None
        layout = parse_json(files[LAYOUT], Layout, folder / LAYOUT)
        self.start, self.end = layout.start, layout.end
        self.positions = self._array(layout.encoder_positions)
        """[head, offset]: the encoder's relative position bias, with offset 0 in the middle."""
        self.caches_whole_schema, self.stages = layout.caches_whole_schema, layout.stages
        self.input_prefix = layout.input_prefix
        self.past = {name: self._array(array) for name, array in layout.past.items()}
        """The keys and values of the decoder's learned prefix, by input name."""
        self.past_length = max((prefix.shape[1] for prefix in self.past.values()), default=0)
        self.unplaced = 0 if layout.placed else self.past_length
        """How many entries of that prefix have no position."""
        self.embedding = self._table(layout.embedding)
        self.unembedding = self._table(layout.unembedding)

    def _array(self, array: Array) -> np.ndarray:
        flat = np.frombuffer(self.weights, array.dtype, math.prod(array.shape), array.offset)
        return flat.reshape(array.shape)

    def _table(self, table: Table) -> "TokenTable":
        scales = self._array(table.scales) if table.scales else None
        return TokenTable(self._array(table.values), scales)


class TokenTable:
    """An embedding or unembedding matrix: floats, or 8-bit blocks that each have a scale."""

    def __init__(self, values: np.ndarray, scales: np.ndarray | None) -> None:
        self._values, self._scales = values, scales

    def __len__(self) -> int:
        return len(self._values)

    def rows(self, tokens: Sequence[int]) -> np.ndarray:
        """The tokens' rows, dequantised to float32."""
        index = np.array(tokens)
        rows = self._values.take(index, axis=0)
        if self._scales is None:
            return rows.astype(np.float32, copy=False)
        # The zero point is 128, so flipping the top bit gives the signed value.
        floats = (rows ^ 128).view(np.int8).astype(np.float32)
        floats *= self._scales.take(index, axis=0)[..., None]
        return floats.reshape(len(tokens), -1)

    def logits(self, finals: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
        """The logits of final hidden states for these tokens only.

        It takes one state at a time, which is too small a product to wake the BLAS threads.
        """
        return np.matvec(self.rows(tokens), finals)
