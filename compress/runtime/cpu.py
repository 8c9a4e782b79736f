"""A CPU bundle's graphs, loaded and ready to run."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from numpy.lib.stride_tricks import sliding_window_view

from compress.data.serialise import Prompt
from compress.decoding.greedy import DecodeState, distances
from compress.decoding.kv_tree import KVTree, OpenKVTree, Scores
from compress.records import manifest as files
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.sessions import Arrays, Session

SCHEMA_CACHE_BYTES = 32 * 2**20


def _bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


class CpuBackend:
    batch = 1
    """Two questions in one product gain less than one question on each core."""
    min_draft_prob = 0.38
    """A guessed token makes its step dearer. Below this chance of being right, it does not pay."""

    def __init__(self, contents: BundleFiles, threads: int) -> None:
        self.contents = contents
        self.start, self.end = contents.start, contents.end
        self.embeddings, self.listed_logits = contents.embedding.rows, contents.unembedding.logits
        self.sessions = {name: Session(contents, name, threads) for name in contents.graphs}
        self.decoder = self.sessions[files.DECODER_GRAPH]
        self.caches_schemas = files.SCHEMA_GRAPH in self.sessions
        self.first_past = {
            given.name: np.empty((1, given.shape[1], 0, given.shape[3]), np.float32)
            for given in self.decoder.session.get_inputs()
            if given.name.startswith("past.")
        } | {name: prefix[None] for name, prefix in contents.past.items()}
        store: LRUCache[object, Arrays] = LRUCache(SCHEMA_CACHE_BYTES, _bytes)
        self.cached_schema = cached(store, lock=Lock(), info=True)(self._encode_schema)

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        return [self._decode(state) for state in states]

    def branching(self, state: DecodeState) -> OpenKVTree:
        return lambda: nullcontext(KVTree(self._decoder(state)))

    def _decoder(self, state: DecodeState) -> "Decoder":
        return Decoder(self, self.encode(state.prompt), state.shortlist)

    def _decode(self, state: DecodeState) -> OpenKVTree:
        decoder, fed, finals = self._decoder(state), list[int](), list[np.ndarray]()
        while not state.done:
            tree = state.tree
            chosen = decoder.step(tree.tokens, tree.parents)
            path = state.advance(chosen, decoder.final, self.logits)
            decoder.accept(path)
            fed += [tree.tokens[node] for node in path]
            finals.append(decoder.final[path])
        return lambda: nullcontext(KVTree(decoder, fed[1:], np.concatenate(finals)))

    def encode(self, prompt: Prompt) -> Arrays:
        """What the decoder attends to."""
        text = prompt.text_length
        inputs = self._geometry(len(prompt.ids), text)
        if self.caches_schemas:
            # The key is the schema's own tokens, matched values included, so it is never stale.
            inputs |= self.cached_schema(tuple(prompt.ids[text:]))
        ids = prompt.ids[:text] if self.caches_schemas else prompt.ids
        inputs["states"] = self.contents.embedding.rows(ids)[None]
        return self.sessions[files.ENCODER_GRAPH].named(inputs)

    def logits(self, final: np.ndarray) -> np.ndarray:
        """Over the whole vocabulary."""
        return self.sessions[files.OUTPUT_GRAPH].run({"final": final})[0]

    def _encode_schema(self, ids: tuple[int, ...]) -> Arrays:
        inputs = self._geometry(len(ids), 0) | {"states": self.contents.embedding.rows(ids)[None]}
        return self.sessions[files.SCHEMA_GRAPH].named(inputs)

    def _geometry(self, length: int, text: int) -> Arrays:
        positions = self.contents.positions
        offsets = np.arange(1 - length, length) + positions.shape[1] // 2
        line = positions.take(offsets, axis=1, mode="clip")
        return {
            "bias": np.ascontiguousarray(sliding_window_view(line, length, axis=1)[None, :, ::-1]),
            "sections": (np.arange(length) >= text).astype(np.int64),
            "text_length": np.array([text], np.int64),
        }


class Decoder:
    """The key-value cache of one answer, or a `KVCache` of several."""

    room = 1 << 20

    def __init__(
        self, graphs: CpuBackend, encoded: Arrays, shortlist: Sequence[int] | None
    ) -> None:
        self._graphs, self._shortlist, contents = graphs, shortlist, graphs.contents
        self.start, self.front = contents.start, contents.past_length
        self.placed = not contents.unplaced
        self._inputs = encoded | graphs.first_past
        self._inputs["shortlist"] = contents.unembedding.rows(shortlist or [0])
        self._kept = np.arange(self.front)
        self.final = np.empty(0)
        """The last tree's final states."""

    def step(self, tokens: list[int], parents: list[int]) -> list[int]:
        """The token that follows each node of the tree."""
        apart = distances(parents, len(self._kept), self._graphs.contents.unplaced)
        best = self._run(tokens, apart)
        if self._shortlist is None:
            return self._graphs.logits(self.final).argmax(1).tolist()
        return [self._shortlist[place] for place in best.tolist()]

    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        self._kept = self._kept[kept]
        self._run(tokens, distances)
        self.accept(list(range(len(tokens))))
        return self.final

    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        if listed and self._shortlist:
            return self._shortlist, finals @ self._inputs["shortlist"].T
        found = self._graphs.logits(finals)
        return range(found.shape[1]), found

    def _run(self, tokens: list[int], apart: np.ndarray) -> np.ndarray:
        self._inputs["states"] = self._graphs.contents.embedding.rows(tokens)[None]
        self._inputs["kept"], self._inputs["distances"] = self._kept, apart
        *present, best, self.final = self._graphs.decoder.run(self._inputs)
        self._inputs.update(zip(self._graphs.first_past, present, strict=True))
        return best

    def accept(self, path: list[int]) -> None:
        """Keeps these nodes of the last tree in the cache, and forgets the others."""
        past = len(self._kept)
        self._kept = np.array([*range(past), *[past + node for node in path]], np.int64)
