"""Teacher-forced passes of one batch under many interventions, which share all that they can."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Tokens
from compress.model.masks import SECTIONS, mask
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Cut, Section

Origin = Section | Literal["clean", "zero"]
"""Of final encodings: the clean pass, a pass with that section's embeddings zeroed, or zeros."""


@dataclass(frozen=True)
class Patch:
    """Corrupts or restores the encoder's states: where each section's final encodings come from."""

    text: Origin = "clean"
    context: Origin = "clean"
    node: Origin = "clean"


Intervention = tuple[Cut, ...] | Patch


def zeroed(model: T5, source: Tokens, section: Section) -> Tensor:
    """The embeddings, without that section's."""
    hit = torch.isin(source.sections, torch.arange(4)[SECTIONS[section]])
    return model.embedding[source.ids] * ~hit[:, None]


class Sweep:
    @torch.inference_mode()
    def __init__(self, model: T5, source: Tokens, target: Tokens) -> None:
        self._model, self._source, self._target = model, source, target
        self._entering: dict[Sublayer, Tensor] = {}
        self._encoder_keys = forward.encoder_keys(model, source)
        self._causal_keys = forward.causal_keys(model, target)
        self._encoded = forward.encode(model, source, self._keep)
        self._cross = forward.cross_keys(model, source, self._encoded)
        keys = forward.decoder_keys(self._causal_keys, self._cross)
        states = model.embedding[target.ids]
        self.clean = forward.run(model, model.decoder.sublayers, states, target, keys, self._keep)
        self._encodings = cache(self._encode)

    @torch.inference_mode()
    def states(self, intervention: Intervention) -> Tensor:
        """The decoder's last states. A masked pass resumes from the clean states below its cuts."""
        model, depth = self._model, len(self._model.encoder.sublayers)
        if isinstance(intervention, Patch):
            origins = torch.stack([self._encodings(own) for own in vars(intervention).values()])
            encoded = origins[self._source.sections, torch.arange(origins.shape[1])]
            return self._decode(model, depth, forward.cross_keys(model, self._source, encoded))
        masked = mask(model, intervention)
        changed = [i for i, sub in enumerate(masked.sublayers) if sub not in self._entering]
        if not changed:
            return self.clean
        if changed[0] >= depth:
            return self._decode(masked, changed[0], self._cross)
        states, rest = (
            self._entering[model.sublayers[changed[0]]],
            masked.sublayers[changed[0] : depth],
        )
        encoded = forward.run(masked, rest, states, self._source, self._encoder_keys)
        return self._decode(masked, depth, forward.cross_keys(masked, self._source, encoded))

    def _keep(self, sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        self._entering[sub] = states

    def _encode(self, origin: Origin) -> Tensor:
        if origin == "clean" or origin == "zero":
            return self._encoded * (origin == "clean")
        model, source = self._model, self._source
        states = zeroed(model, source, origin)
        return forward.run(model, model.encoder.sublayers, states, source, self._encoder_keys)

    def _decode(self, model: T5, first: int, cross: dict[str, forward.Keys]) -> Tensor:
        states = self._entering[self._model.sublayers[first]]
        keys = forward.decoder_keys(self._causal_keys, cross)
        return forward.run(model, model.sublayers[first:], states, self._target, keys)
