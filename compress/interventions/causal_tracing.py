"""Causal tracing (Meng et al. 2022): corrupt the question, then restore one encoder state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.interventions.sweep import zeroed
from compress.model import forward
from compress.model.batches import Tokens, teacher_forced_batch
from compress.model.hardware.threads import map_in_threads
from compress.model.t5 import T5

_TOKENS_AT_A_TIME = 1200


class CausalTrace:
    """For one term: the last `length` tokens of `answer`."""

    @torch.inference_mode()
    def __init__(self, model: T5, prompt: Prompt, answer: list[int], length: int) -> None:
        self._model, self._prompt, self._answer, self._length = model, prompt, answer, length
        source = Tokens.of([prompt])
        self._clean = self._layers(model.embedding[source.ids], source, 0)
        self._corrupted = self._layers(zeroed(model, source, "T"), source, 0)
        self.corrupted = float(self._chances(self._corrupted[-1], 1)[0])

    def restored(self, places: Sequence[int]) -> np.ndarray:
        """[place, layer]: the term's probability with the clean state after that layer."""
        size = max(_TOKENS_AT_A_TIME // len(self._prompt.ids), 1)
        groups = [list(places[start : start + size]) for start in range(0, len(places), size)]

        def at(layer: int) -> Tensor:
            return torch.cat([self._restore(layer, group) for group in groups])

        return torch.stack(list(map_in_threads(at, range(len(self._clean)))), 1).cpu().numpy()

    def _restore(self, layer: int, places: list[int]) -> Tensor:
        states = self._corrupted[layer].repeat(len(places), 1, 1)
        states[range(len(places)), places] = self._clean[layer][places]
        source, packed = Tokens.of([self._prompt] * len(places)), states.flatten(0, 1)
        return self._chances([packed, *self._layers(packed, source, layer + 1)][-1], len(places))

    def _layers(self, states: Tensor, source: Tokens, first: int) -> list[Tensor]:
        model, after = self._model, []
        keys = forward.encoder_keys(model, source)
        for layer in range(first, model.shape.encoder_layers):
            own = tuple(sub for sub in model.encoder.sublayers if sub.layer == layer)
            after.append(states := forward.run(model, own, states, source, keys))
        return after

    def _chances(self, encoded: Tensor, copies: int) -> Tensor:
        model, term = self._model, self._answer[-self._length :]
        source, target = teacher_forced_batch(
            [self._prompt] * copies, [self._answer] * copies, model.start
        )
        states = target.pad(forward.decode(model, source, encoded, target))[:, -self._length :]
        return forward.logits(model, states).softmax(2)[:, range(len(term)), term].amin(1)
