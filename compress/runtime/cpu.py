"""The decoder backend for a CPU bundle: one question at a time, with a cache that grows."""

from collections.abc import Sequence
from contextlib import nullcontext
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from compress.data.prompt import Prompt
from compress.decoding.greedy import UNSURE, DecodeState
from compress.decoding.kv_tree import KVTree, OpenKVTree
from compress.decoding.speculative.head_model import Encoded
from compress.decoding.speculative.shortlist import SURE_GAP, SURE_RANK
from compress.records.manifest import (
    DECODER_GRAPH,
    ENCODED,
    ENCODER_GRAPH,
    OUTPUT_GRAPH,
    SCHEMA_GRAPH,
)
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.encoder_inputs import encoder_inputs, position_inputs
from compress.runtime.kv_cache import BundleKVCache, CacheSlots
from compress.runtime.sessions import Arrays, Session

SCHEMA_CACHE_BYTES = 96 * 2**20
_UNLIMITED = 1 << 20


def _total_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


class CpuBackend:
    batch = 1
    """Two questions in one product gain less than one question on each core."""
    min_draft_prob = 0.4
    """A drafted token makes its step dearer. Below this probability, it does not pay."""

    def __init__(self, contents: BundleFiles, threads: int) -> None:
        self.contents = contents
        self.start, self.end = contents.start, contents.end
        self.embeddings, self.shortlist_logits = (
            contents.embedding.rows,
            contents.unembedding.logits,
        )
        self.sessions = {name: Session(contents, name, threads) for name in contents.graphs}
        self.decoder = self.sessions[DECODER_GRAPH]
        self.caches_schemas = SCHEMA_GRAPH in self.sessions
        self.initial_past = self._initial_past()
        schemas: LRUCache[object, Arrays] = LRUCache(SCHEMA_CACHE_BYTES, _total_bytes)
        self.cached_schema = cached(schemas, lock=Lock(), info=True)(self._encode_schema)

    def decode(self, states: Sequence[DecodeState]) -> list[OpenKVTree]:
        return [self._decode(state) for state in states]

    def encode(self, prompt: Prompt) -> tuple[Arrays, Encoded | None]:
        """Runs the encoder. Returns the decoder's cross-attention inputs, and the last states if
        the graph gives them."""
        ids, cached_ids, inputs, tokens = encoder_inputs(self.contents, prompt, self.caches_schemas)
        if self.caches_schemas:
            # The key is the schema's own tokens, so it is never stale.
            inputs |= self.cached_schema(cached_ids)
        inputs["states"] = self.embeddings(ids)[None]
        cross = self.sessions[ENCODER_GRAPH].named(inputs)
        states = cross.pop(ENCODED, None)
        return cross, None if states is None else Encoded(states[0], tokens)

    def logits(self, final: np.ndarray) -> np.ndarray:
        """The logits of final hidden states over the whole vocabulary."""
        return self.sessions[OUTPUT_GRAPH].run({"final": final})[0]

    def _decode(self, state: DecodeState) -> OpenKVTree:
        cross, encoded = self.encode(state.prompt)
        state.begin(encoded)
        decoder = Decoder(self, cross, state.shortlist)
        accepted: list[int] = []
        finals: list[np.ndarray] = []
        while not state.done:
            tree = state.tree
            chosen = decoder.step(tree.tokens, tree.parents)
            path = state.advance(chosen, decoder.final, self.logits)
            decoder.accept(path)
            accepted += [tree.tokens[node] for node in path]
            finals.append(decoder.final[path])
        answer = accepted[1:]  # Without the start token.
        return lambda: nullcontext(KVTree(decoder.kv_cache(), answer, np.concatenate(finals)))

    def _initial_past(self) -> Arrays:
        """The decoder's cache inputs before its first step: empty, or a learned prefix."""
        past = {}
        for node in self.decoder.session.get_inputs():
            if node.name.startswith("past."):
                _, heads, _, head_width = node.shape
                past[node.name] = np.empty((1, heads, 0, head_width), np.float32)
        return past | {name: prefix[None] for name, prefix in self.contents.past.items()}

    def _encode_schema(self, ids: tuple[int, ...]) -> Arrays:
        inputs = position_inputs(self.contents, np.arange(len(ids)), text_length=0)
        inputs["states"] = self.embeddings(ids)[None]
        return self.sessions[SCHEMA_GRAPH].named(inputs)


class Decoder:
    """The decoder graph, with the keys and values of one question."""

    def __init__(self, backend: CpuBackend, cross: Arrays, shortlist: Sequence[int] | None) -> None:
        self._backend, self._shortlist = backend, shortlist
        self._slots = CacheSlots(backend.contents)
        self._inputs = cross | backend.initial_past
        self._inputs["shortlist"] = backend.contents.unembedding.rows(shortlist or range(SURE_RANK))
        self._outputs: Arrays = {}
        self.final = np.empty(0)
        """The last tree's final hidden states."""

    def step(self, tokens: list[int], parents: list[int]) -> list[int]:
        """Runs a tree, and returns the likeliest token after each node, or UNSURE."""
        self._run(tokens, self._slots.distances(parents))
        if self._shortlist is None:
            return self._backend.logits(self.final).argmax(1).tolist()
        chosen = [self._shortlist[index] for index in self._outputs["best"].tolist()]
        if "gap" in self._outputs:  # Bundles from before release 0.6 always trust the shortlist.
            for node in (self._outputs["gap"] < SURE_GAP).nonzero()[0]:
                chosen[node] = UNSURE
        return chosen

    def accept(self, path: list[int]) -> None:
        """Keeps these nodes of the last tree in the cache, and forgets the others."""
        self._slots.accept(path)

    def kv_cache(self) -> BundleKVCache:
        """The same keys and values, for a search over several answers."""
        backend = self._backend
        return BundleKVCache(
            backend.contents, self._slots, self._run, backend.logits, self._shortlist, _UNLIMITED
        )

    def _run(self, tokens: list[int], distances: np.ndarray) -> np.ndarray:
        inputs = self._inputs
        inputs["states"] = self._backend.embeddings(tokens)[None]
        inputs["kept"] = np.array(self._slots.kept, np.int64)
        inputs["distances"] = distances
        self._outputs = outputs = self._backend.decoder.named(inputs)
        self.final = outputs["final"]
        inputs.update(zip(self._backend.initial_past, outputs.values(), strict=False))
        self._slots.compact_and_append(len(tokens))
        return self.final
