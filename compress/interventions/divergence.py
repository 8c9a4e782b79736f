"""The KL divergence from the unpruned model. It is smooth, where accuracy is noisy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.model import device, forward
from compress.model.batches import Batch, batches, teacher_forced_batch
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5, Sublayer
from compress.model.vocabulary_subset import VocabularySubset, likeliest_anywhere

_TOP_TOKENS = 1024

AnsweredPrompt = tuple[Prompt, list[int]]
"""A prompt, and the token ids of an answer."""
Decode = Callable[[T5, Batch, Tensor], Tensor]
"""From a model, a batch and its encoder's last states to the decoder's."""


class _Reference(NamedTuple):
    """The unpruned model's distribution on one batch of answers."""

    subset: VocabularySubset
    """The part of the vocabulary that the softmax runs over."""
    log_probs: Tensor


def _decode(model: T5, batch: Batch, encoded: Tensor) -> Tensor:
    source, target = batch
    return forward.decode(model, source, encoded, target)


class DivergenceMeter:
    """Measures models on the same answers, teacher-forced, in bf16 where the device has it."""

    def __init__(self, unpruned: T5, answered: Sequence[AnsweredPrompt]) -> None:
        self._start, self._answers = unpruned.start, [answer for _, answer in answered]
        self._prompts = [prompt for prompt, _ in answered]
        self._groups = list(batches(self._prompts))
        self._encoder: object = None
        self._encoded: list[Tensor] = []

        def reference(states: Tensor) -> _Reference:
            log_probs = forward.logits(unpruned, states).log_softmax(1)
            subset = VocabularySubset.of(likeliest_anywhere(log_probs, _TOP_TOKENS))
            return _Reference(subset, log_probs[:, subset.tokens].log_softmax(1))

        self._references = list(map_in_threads(reference, self._states(unpruned, self._prompts)))

    @torch.inference_mode()
    def divergences(
        self, model: T5, prompts: Sequence[Prompt] | None = None, decode: Decode = _decode
    ) -> np.ndarray:
        """Each question's, in nats. The model may be given other `prompts` for the questions."""
        by_batch = self._states(model, prompts or self._prompts, decode)
        divergences = np.zeros(len(self._answers))
        for group, reference, states in zip(self._groups, self._references, by_batch, strict=True):
            log_probs = reference.subset.logits(model, states).log_softmax(1)
            by_token = (reference.log_probs.exp() * (reference.log_probs - log_probs)).sum(1).cpu()
            lengths = [len(self._answers[index]) for index in group]
            divergences[group] = [float(answer.sum()) for answer in by_token.split(lengths)]
        return divergences.clip(min=0)

    def _states(
        self, model: T5, prompts: Sequence[Prompt], decode: Decode = _decode
    ) -> list[Tensor]:
        """The decoder's last states, batch by batch."""
        inputs = [
            teacher_forced_batch(
                [prompts[index] for index in group],
                [self._answers[index] for index in group],
                self._start,
            )
            for group in self._groups
        ]
        narrow = model.map(_with_narrow_matrices) if device.has_bf16() else model

        def encode(batch: Batch) -> Tensor:
            with device.mixed_precision():
                return forward.encode(narrow, batch[0])

        def decode_batch(index: int) -> Tensor:
            with device.mixed_precision():
                return decode(narrow, inputs[index], self._encoded[index])

        # Many cuts leave the encoder as the last model had it.
        encoder = model.encoder.sublayers, model.cached_layers, model.exits, prompts
        if encoder != self._encoder:
            self._encoded, self._encoder = list(map_in_threads(encode, inputs)), encoder
        return list(map_in_threads(decode_batch, range(len(inputs))))


def _with_narrow_matrices(sub: Sublayer) -> Sublayer:
    """Autocast would cast them again for each batch."""
    return replace(sub, inputs=sub.inputs.bfloat16(), output=sub.output.bfloat16())
