"""The bookkeeping of a bundle's key-value cache. A backend adds the storage and the decoder call.

A decoder step writes one entry for each node of a tree of tokens. Those of the accepted path stay,
and the slots of the others are used again.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import count, islice

import numpy as np

from compress.decoding.greedy import OutputLayer
from compress.decoding.kv_tree import Scores, tree_distances
from compress.runtime.bundle_files import BundleFiles

DecoderCall = Callable[[list[int], np.ndarray], np.ndarray]
"""From tokens and their distances to their final hidden states."""


class CacheSlots:
    """Where in a backend's storage one answer's entries lie."""

    def __init__(self, contents: BundleFiles) -> None:
        self._unplaced = contents.unplaced
        self.kept = list(range(contents.past_length))
        """The slot of each entry that stays, the oldest first. A learned prefix has the first."""
        self._tree: Sequence[int] = ()
        """The slot of each node of the last tree."""

    def distances(self, parents: list[int]) -> np.ndarray:
        """The `tree_distances` of a tree whose root follows all the kept entries."""
        return tree_distances(parents, len(self.kept), self._unplaced)

    def allocate_free(self, size: int) -> list[int]:
        """Gives a tree the lowest free slots, for storage whose entries never move."""
        taken = set(self.kept)
        self._tree = free = list(islice((slot for slot in count() if slot not in taken), size))
        return free

    def compact_and_append(self, size: int) -> None:
        """Records a step that gathered the kept entries and put a tree's after them."""
        cached = len(self.kept)
        self.kept = list(range(cached))
        self._tree = range(cached, cached + size)

    def accept(self, path: Iterable[int]) -> None:
        """Keeps these nodes of the last tree, and frees the slots of the others."""
        self.kept += [self._tree[node] for node in path]

    def keep_only(self, entries: list[int]) -> None:
        """Frees the slots of all the kept entries but these."""
        self.kept = [self.kept[entry] for entry in entries]


class BundleKVCache:
    """A `KVCache` over any backend's slots and decoder call."""

    def __init__(
        self,
        contents: BundleFiles,
        slots: CacheSlots,
        run_decoder: DecoderCall,
        output_layer: OutputLayer,
        shortlist: Sequence[int] | None,
        room: int,
    ) -> None:
        self.start, self.prefix_length, self.room = contents.start, contents.past_length, room
        self.placed = not contents.unplaced
        self._slots, self._run_decoder, self._output_layer = slots, run_decoder, output_layer
        self._shortlist = shortlist
        self._shortlist_rows = contents.unembedding.rows(shortlist or [0])

    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        self._slots.keep_only(kept)
        finals = self._run_decoder(tokens, distances)
        self._slots.accept(range(len(tokens)))
        return finals

    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        if listed and self._shortlist:
            return self._shortlist, np.matvec(self._shortlist_rows, finals)
        logits = self._output_layer(finals)
        return range(logits.shape[1]), logits
