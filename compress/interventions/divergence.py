"""The KL divergence from the unpruned model. It is smooth, where accuracy is noisy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from compress.data.serialise import Prompt
from compress.model import forward
from compress.model.batches import Batch, batches, teacher_forced_batch
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5
from compress.model.vocabulary_subset import VocabularySubset, likeliest_anywhere

_TOP_TOKENS = 1024

AnsweredPrompt = tuple[Prompt, list[int]]
"""A prompt, and the token ids of an answer."""
Decode = Callable[[T5, Batch, Tensor], Tensor]
"""From a model, a batch and its encoder's last states to the decoder's."""


class _Reference(NamedTuple):
    """The unpruned model's distribution on one batch of answers."""

    questions: list[int]
    batch: Batch
    subset: VocabularySubset
    """The part of the vocabulary that the softmax runs over."""
    log_probs: Tensor


def _decode(model: T5, batch: Batch, encoded: Tensor) -> Tensor:
    source, target = batch
    return forward.decode(model, source, encoded, target)


class DivergenceMeter:
    """Measures models on the same answers, with teacher forcing."""

    def __init__(self, unpruned: T5, answered: Sequence[AnsweredPrompt]) -> None:
        self._unpruned, self._answered = unpruned, answered
        self._groups = list(batches([prompt for prompt, _ in answered]))
        self._references = list(map_in_threads(self._reference, self._groups))
        self._encoder: object = None
        self._encoded: list[Tensor] = []

    def divergences(
        self, model: T5, prompts: Sequence[Prompt] | None = None, decode: Decode = _decode
    ) -> np.ndarray:
        """Each question's, in nats. The model may be given other `prompts` for the questions."""
        inputs = [reference.batch for reference in self._references]
        if prompts:
            inputs = [self._batch(group, prompts) for group in self._groups]
        # Many cuts leave the encoder as the last model had it.
        encoder = model.encoder.sublayers, model.cached_layers, model.exits, prompts
        if encoder != self._encoder:
            self._encoded = list(
                map_in_threads(lambda each: forward.encode(model, each[0]), inputs)
            )
            self._encoder = encoder

        def measure(index: int) -> list[float]:
            reference, (_, target) = self._references[index], inputs[index]
            states = decode(model, inputs[index], self._encoded[index])
            log_probs = reference.subset.logits(model, states).log_softmax(1)
            by_token = (reference.log_probs.exp() * (reference.log_probs - log_probs)).sum(1)
            return (target.pad(by_token) * target.valid).sum(1).tolist()

        divergences = np.zeros(len(self._answered))
        measured = map_in_threads(measure, range(len(inputs)))
        for questions, values in zip(self._groups, measured, strict=True):
            divergences[questions] = values
        return divergences.clip(min=0)

    def _batch(self, questions: list[int], prompts: Sequence[Prompt]) -> Batch:
        answers = [self._answered[index][1] for index in questions]
        return teacher_forced_batch([prompts[i] for i in questions], answers, self._unpruned.start)

    def _reference(self, questions: list[int]) -> _Reference:
        model, batch = self._unpruned, self._batch(questions, [p for p, _ in self._answered])
        log_probs = forward.logits(model, forward.force(model, *batch)).log_softmax(1)
        subset = VocabularySubset.of(likeliest_anywhere(log_probs, _TOP_TOKENS))
        return _Reference(questions, batch, subset, log_probs[:, subset.tokens].log_softmax(1))
