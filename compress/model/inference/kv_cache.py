"""The decoder's key-value cache in torch, for batched generation and for trees of tokens."""

import math

import numpy as np
import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.decoding.greedy import MASKED
from compress.decoding.kv_tree import Scores
from compress.model import forward
from compress.model.batches import Tokens
from compress.model.forward import Keys
from compress.model.t5 import T5, Sublayer

_BLOCK = 16
"""Room is allocated for this many tokens at a time, so that most steps copy nothing."""


class DecoderKVCache:
    """The keys and values of a batch: those of its inputs, and those of the tokens fed so far.

    A learned prefix is not stored here, since the forward pass adds it.
    """

    def __init__(self, cross: dict[str, Keys]) -> None:
        self.length = 0
        """How many tokens each row holds."""
        self._cross = cross
        self._past: dict[str, Tensor] = {}  # by sublayer: [2, B, U, room, W]

    def feed(self, model: T5, tokens: Tokens, bias: Tensor) -> Tensor:
        """Runs the decoder on new tokens, caches them, and returns their final states [N, D].

        Each row has as many new tokens. `bias` is [H, new tokens, keys], where the keys are the
        prefix if it has positions, then the cached tokens, then the new ones.
        """
        rows, new_tokens = tokens.valid.shape
        length = self.length + new_tokens
        sections = tokens.sections.new_zeros(rows, length)

        def self_keys(sub: Sublayer, normed: Tensor) -> Keys:
            pairs = self._append(sub.name, forward.project_pairs(sub, normed, tokens), length)
            return Keys(pairs, bias[None, sub.units], sections)

        keys = forward.decoder_keys(self_keys, self._cross)
        states = model.embedding[tokens.ids]
        states = forward.run(model, model.decoder.sublayers, states, tokens, keys)
        self.length = length
        return states

    def keep_rows(self, rows: list[int]) -> None:
        """Drops the other rows of the batch. This copies the whole cache."""
        for name, pairs in self._past.items():
            self._past[name] = pairs[:, rows]
        for name, keys in self._cross.items():
            self._cross[name] = Keys(keys.pairs[:, rows], keys.bias[rows], keys.sections[rows])

    def keep_tokens(self, positions: list[int]) -> None:
        """Drops the other cached tokens of every row, and moves these to the front."""
        self.length = len(positions)
        if positions != list(range(self.length)):
            for pairs in self._past.values():
                pairs[:, :, :, : self.length] = pairs[:, :, :, positions]

    def _append(self, name: str, new: Tensor, length: int) -> Tensor:
        """Stores a sublayer's new keys and values, and returns a view of all `length` of them."""
        past = self._past.get(name)
        if past is None or past.shape[3] < length:
            room = math.ceil(length / _BLOCK) * _BLOCK
            grown = new.new_empty((*new.shape[:3], room, new.shape[4]))
            if past is not None:
                grown[:, :, :, : self.length] = past[:, :, :, : self.length]
            self._past[name] = past = grown
        pairs = past[:, :, :, :length]
        pairs[:, :, :, self.length :] = new
        return pairs


class TorchTreeDecoder:
    """Serves one prompt's `DecoderKVCache` to a `KVTree`, for beam search and constraints."""

    # The tree counts only the prefix entries that have positions, and the cache grows as needed.
    placed = True
    room = 1 << 20

    @torch.inference_mode()
    def __init__(self, model: T5, prompt: Prompt) -> None:
        self.start = model.start
        self.prefix_length = model.decoder.prefix_positions
        self._model = model
        source = Tokens.of([prompt])
        cross = forward.cross_keys(model, source, forward.encode(model, source))
        self._kv_cache = DecoderKVCache(cross)

    @torch.inference_mode()
    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        """Keeps those cache entries, adds the tokens, and returns their final states."""
        self._kv_cache.keep_tokens(
            [entry - self.prefix_length for entry in kept[self.prefix_length :]]
        )
        bias = self._position_bias(torch.as_tensor(distances))
        return self._kv_cache.feed(self._model, Tokens.pack([tokens]), bias).cpu().numpy()

    @torch.inference_mode()
    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        """Scores the whole vocabulary, since a checkpoint is decoded without a shortlist."""
        logits = forward.logits(self._model, torch.as_tensor(finals)).cpu().numpy()
        return range(logits.shape[1]), logits

    def _position_bias(self, distances: Tensor) -> Tensor:
        decoder = self._model.decoder
        farthest = decoder.max_distance
        bias = decoder.positions[:, farthest - distances.clamp(0, farthest)]
        return bias.masked_fill(distances == MASKED, -torch.inf)
