"""Causal tracing (Meng et al. 2022): corrupt the text's embeddings, then restore one state."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.interventions.sweep import corrupted_embeddings
from compress.model import forward
from compress.model.batches import Tokens, teacher_forced_batch
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5

_MAX_BATCH_TOKENS = 1200


class CausalTrace:
    """The restoring effect of the encoder's states on one term, which ends `answer`."""

    @torch.inference_mode()
    def __init__(self, model: T5, prompt: Prompt, answer: list[int], term_length: int) -> None:
        self._model = model
        self._prompt = prompt
        self._answer = answer
        self._term_length = term_length
        source = Tokens.of([prompt])
        self._clean_states = self._run_encoder(model.embedding[source.ids], source)
        self._corrupted_states = self._run_encoder(corrupted_embeddings(model, source, "T"), source)
        self.corrupted_prob = float(self._term_probs(self._corrupted_states[-1], copies=1)[0])
        """The term's probability when nothing is restored."""

    def restored_probs(self, positions: Sequence[int]) -> np.ndarray:
        """[position, layer]: the term's probability with the clean state after that layer."""
        size = max(_MAX_BATCH_TOKENS // len(self._prompt.ids), 1)
        starts = range(0, len(positions), size)
        batches = [list(positions[start : start + size]) for start in starts]

        def restore_layer(layer: int) -> Tensor:
            return torch.cat([self._restore(layer, batch) for batch in batches])

        by_layer = list(map_in_threads(restore_layer, range(len(self._clean_states))))
        return torch.stack(by_layer, 1).cpu().numpy()

    def _restore(self, layer: int, positions: list[int]) -> Tensor:
        """Runs one copy of the input for each position, with only that position restored."""
        copies = len(positions)
        states = self._corrupted_states[layer].repeat(copies, 1, 1)
        states[range(copies), positions] = self._clean_states[layer][positions]
        packed = states.flatten(0, 1)
        later_states = self._run_encoder(packed, Tokens.of([self._prompt] * copies), layer + 1)
        encodings = later_states[-1] if later_states else packed
        return self._term_probs(encodings, copies)

    def _run_encoder(self, states: Tensor, source: Tokens, first_layer: int = 0) -> list[Tensor]:
        """The states after each layer, from `first_layer` on."""
        model = self._model
        keys = forward.encoder_keys(model, source)
        by_layer = []
        for layer in range(first_layer, model.shape.encoder_layers):
            sublayers = tuple(sub for sub in model.encoder.sublayers if sub.layer == layer)
            states = forward.run(model, sublayers, states, source, keys)
            by_layer.append(states)
        return by_layer

    def _term_probs(self, encodings: Tensor, copies: int) -> Tensor:
        """For each copy, the probability of the term's least likely token."""
        model, length = self._model, self._term_length
        source, target = teacher_forced_batch(
            [self._prompt] * copies, [self._answer] * copies, model.start
        )
        states = target.pad(forward.decode(model, source, encodings, target))[:, -length:]
        probs = forward.logits(model, states).softmax(2)
        term_ids = self._answer[-length:]
        return probs[:, range(len(term_ids)), term_ids].amin(1)
