"""The decoder, one tree of tokens at a time, for beam search and constrained decoding."""

import numpy as np
import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.decoding.greedy import UNSEEN
from compress.decoding.kv_tree import Scores
from compress.model import forward
from compress.model.batches import Tokens
from compress.model.forward import Keys
from compress.model.t5 import T5, Sublayer


class TorchKVCache:
    """A `KVCache`. The forward pass adds a learned prefix, so only its positions are here."""

    placed, room = True, 1 << 20

    @torch.inference_mode()
    def __init__(self, model: T5, prompt: Prompt) -> None:
        self._model, source = model, Tokens.of([prompt])
        self._cross = forward.cross_keys(model, source, forward.encode(model, source))
        self._past: dict[str, Tensor] = {}
        self.start, self.front = model.start, model.decoder.placed

    @torch.inference_mode()
    def feed(self, tokens: list[int], kept: list[int], distances: np.ndarray) -> np.ndarray:
        model, new, apart = self._model, Tokens.pack([tokens]), torch.as_tensor(distances)
        reach = model.decoder.positions.shape[1] // 2
        bias = model.decoder.positions[:, reach - apart.clamp(0, reach)]
        bias = bias.masked_fill(apart == UNSEEN, -torch.inf)
        own = [place - self.front for place in kept[self.front :]]

        def keys(sub: Sublayer, normed: Tensor) -> Keys:
            pairs = forward.project_pairs(sub, normed, new)
            if own:
                pairs = torch.cat([self._past[sub.name][:, :, :, own], pairs], 3)
            self._past[sub.name] = pairs
            return Keys(pairs, bias[None, sub.units], new.sections.new_zeros(1, pairs.shape[3]))

        every, states = forward.decoder_keys(keys, self._cross), model.embedding[new.ids]
        return forward.run(model, model.decoder.sublayers, states, new, every).cpu().numpy()

    @torch.inference_mode()
    def logits(self, finals: np.ndarray, listed: bool) -> Scores:
        found = forward.logits(self._model, torch.as_tensor(finals)).cpu().numpy()
        return range(found.shape[1]), found
