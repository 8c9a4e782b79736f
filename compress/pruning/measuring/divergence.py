"""A plan's KL divergence from the unpruned model. It is smooth, where accuracy is too noisy."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch, teacher_forced_batches
from compress.model.t5 import T5
from compress.model.vocabulary_subset import VocabularySubset, likeliest_anywhere
from compress.pruning.measuring.samples import Samples
from compress.records.cuts import Focus, Plan
from compress.records.journal import Journal

_QUESTIONS = 120
_TOP_TOKENS = 1024


class _Reference(NamedTuple):
    """The unpruned model's distribution on one batch of its answers."""

    batch: Batch
    top_tokens: Tensor
    """The part of the vocabulary that the softmax runs over, likeliest first."""
    log_probs: Tensor


class DivergenceMeter:
    def __init__(
        self, unpruned: T5, build: Callable[[Plan], T5], samples: Samples, journal: Journal
    ) -> None:
        self._unpruned = unpruned
        self._build = build
        self._samples = samples
        self._journal = journal
        self._references = lru_cache(1)(self._measure_references)

    def divergence(self, plan: Plan) -> float:
        """In nats per question, teacher-forced on the unpruned model's answers.

        The unpruned model is given the plan's focus too, since a focus changes answers for the
        better as often as for the worse.
        """
        if not plan.cuts and not plan.healed:
            return 0.0
        return self._journal.remember(("divergence", plan), float, partial(self._measure, plan))

    def _measure(self, plan: Plan) -> float:
        model = self._build(plan)
        total, questions = 0.0, 0
        for batch, top_tokens, reference in self._references(plan.focus):
            log_probs = _log_probs_among(top_tokens, model, batch)
            total += float((reference.exp() * (reference - log_probs)).sum())
            source, _target = batch
            questions += len(source.valid)
        return total / questions

    def _measure_references(self, focus: Focus | None) -> list[_Reference]:
        answered = self._samples.with_unpruned_answers(_QUESTIONS, focus)
        references = []
        for batch in teacher_forced_batches(answered, self._unpruned.start):
            log_probs = _log_probs(self._unpruned, batch)
            top_tokens = likeliest_anywhere(log_probs, _TOP_TOKENS)
            renormalised = log_probs[:, top_tokens].log_softmax(1)
            references.append(_Reference(batch, top_tokens, renormalised))
        return references


@torch.inference_mode()
def _log_probs(model: T5, batch: Batch) -> Tensor:
    return forward.logits(model, forward.force(model, *batch)).log_softmax(1)


@torch.inference_mode()
def _log_probs_among(tokens: Tensor, model: T5, batch: Batch) -> Tensor:
    """[position, token], in the order of `tokens`."""
    subset = VocabularySubset.of(tokens)
    logits = subset.logits(model, forward.force(model, *batch))
    return logits[:, subset.positions(tokens)].log_softmax(1)
