"""Teacher-forced passes of one batch under many masks, each resumed from the clean states."""

import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Tokens
from compress.model.t5 import T5, Sublayer


class Sweep:
    @torch.inference_mode()
    def __init__(self, model: T5, source: Tokens, target: Tokens) -> None:
        self._model, self._source, self._target = model, source, target
        self._entering: dict[Sublayer, Tensor] = {}
        self._encoder_keys = forward.encoder_keys(model, source)
        self._causal_keys = forward.causal_keys(model, target)
        self._cross = forward.cross_keys(model, source, forward.encode(model, source, self._keep))
        keys = forward.decoder_keys(self._causal_keys, self._cross)
        states = model.embedding[target.ids]
        self.clean = forward.run(model, model.decoder.sublayers, states, target, keys, self._keep)

    def _keep(self, sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        self._entering[sub] = states

    @torch.inference_mode()
    def states(self, masked: T5) -> Tensor:
        """The decoder's last states. `masked` is `mask` of the clean model."""
        changed = [i for i, sub in enumerate(masked.sublayers) if sub not in self._entering]
        if not changed:
            return self.clean
        first, depth, cross = changed[0], len(masked.encoder.sublayers), self._cross
        if first < depth:
            states = self._entering[self._model.sublayers[first]]
            rest = masked.encoder.sublayers[first:]
            encoded = forward.run(masked, rest, states, self._source, self._encoder_keys)
            first, cross = depth, forward.cross_keys(masked, self._source, encoded)
        states = self._entering[self._model.sublayers[first]]
        keys = forward.decoder_keys(self._causal_keys, cross)
        return forward.run(masked, masked.sublayers[first:], states, self._target, keys)
