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
"""Where final encodings come from: a pass with that section's embeddings corrupted, the clean pass,
or zeros."""


@dataclass(frozen=True)
class Patch:
    """Activation patching of the final encodings: the origin of each section's (section 6.1)."""

    text: Origin = "clean"
    context: Origin = "clean"
    """The structure context: the schema without the self-node."""
    node: Origin = "clean"
    """The self-node: the tokens of the table or column that is being predicted."""


Intervention = tuple[Cut, ...] | Patch
"""Attention corruption, or a patch. No cuts, `()`, is the clean pass."""


def corrupted_embeddings(model: T5, source: Tokens, section: Section) -> Tensor:
    """The input's embeddings, with those of one section set to zero (appendix B.2)."""
    section_ids = torch.arange(4)[SECTIONS[section]]
    in_section = torch.isin(source.sections, section_ids)
    return model.embedding[source.ids] * ~in_section[:, None]


class Sweep:
    """Keeps a clean pass, so that an intervention reruns only the sublayers from its first cut."""

    @torch.inference_mode()
    def __init__(self, model: T5, source: Tokens, target: Tokens) -> None:
        self._model = model
        self._source = source
        self._target = target
        self._clean_inputs: dict[Sublayer, Tensor] = {}
        self._encoder_keys = forward.encoder_keys(model, source)
        self._causal_keys = forward.causal_keys(model, target)
        self._clean_encodings = forward.encode(model, source, self._keep_input)
        self._clean_cross_keys = forward.cross_keys(model, source, self._clean_encodings)
        keys = forward.decoder_keys(self._causal_keys, self._clean_cross_keys)
        embeddings = model.embedding[target.ids]
        self.clean_states = forward.run(
            model, model.decoder.sublayers, embeddings, target, keys, self._keep_input
        )
        self._encodings = cache(self._encode)

    @torch.inference_mode()
    def states(self, intervention: Intervention) -> Tensor:
        """The decoder's last states under the intervention."""
        if isinstance(intervention, Patch):
            return self._patched_states(intervention)
        return self._masked_states(intervention)

    def _patched_states(self, patch: Patch) -> Tensor:
        origins = (patch.text, patch.context, patch.node)  # In the order of the sections' ids.
        by_section = torch.stack([self._encodings(origin) for origin in origins])
        encodings = by_section[self._source.sections, torch.arange(by_section.shape[1])]
        return self._decode_encodings(self._model, encodings)

    def _masked_states(self, cuts: tuple[Cut, ...]) -> Tensor:
        masked = mask(self._model, cuts)
        if masked.cached_layers or masked.exits:
            return forward.force(masked, self._source, self._target)
        # An uncut sublayer is the same object in both models.
        changed = [i for i, sub in enumerate(masked.sublayers) if sub not in self._clean_inputs]
        if not changed:
            return self.clean_states
        first, encoder_depth = changed[0], len(self._model.encoder.sublayers)
        if first >= encoder_depth:
            return self._decode_from(masked, first, self._clean_cross_keys)
        states = self._clean_inputs[self._model.sublayers[first]]
        remaining = masked.sublayers[first:encoder_depth]
        encodings = forward.run(masked, remaining, states, self._source, self._encoder_keys)
        return self._decode_encodings(masked, encodings)

    def _keep_input(
        self, sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor
    ) -> None:
        self._clean_inputs[sub] = states

    def _encode(self, origin: Origin) -> Tensor:
        if origin == "clean":
            return self._clean_encodings
        if origin == "zero":
            return torch.zeros_like(self._clean_encodings)
        model, source = self._model, self._source
        embeddings = corrupted_embeddings(model, source, origin)
        return forward.run(model, model.encoder.sublayers, embeddings, source, self._encoder_keys)

    def _decode_encodings(self, model: T5, encodings: Tensor) -> Tensor:
        """Runs the whole decoder over other encodings than the clean ones."""
        cross_keys = forward.cross_keys(model, self._source, encodings)
        return self._decode_from(model, len(self._model.encoder.sublayers), cross_keys)

    def _decode_from(self, model: T5, first: int, cross_keys: dict[str, forward.Keys]) -> Tensor:
        """Runs the decoder from the clean input of `model.sublayers[first]`."""
        states = self._clean_inputs[self._model.sublayers[first]]
        keys = forward.decoder_keys(self._causal_keys, cross_keys)
        return forward.run(model, model.sublayers[first:], states, self._target, keys)
