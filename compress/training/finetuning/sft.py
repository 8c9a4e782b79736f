"""Supervised fine-tuning: its methods, its phases and their lengths, and its loss."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.interventions.lab import Lab
from compress.model import forward
from compress.model.batches import Batch, expected, teacher_forced_batches
from compress.model.t5 import T5
from compress.model.vocabulary_subset import VocabularySubset
from compress.records.tuning import Method, Recipe
from compress.training.finetuning.dataset import ROUND_SIZE, FinetuneDataset, Pair
from compress.training.finetuning.validation import Validation, validator
from compress.training.loop import Batches, Schedule, train
from compress.training.trainable import FullFinetune, LowRank, Prefix, TrainableParams, trained


class _MethodSettings(NamedTuple):
    trainable_params: Callable[[T5, Sequence[int]], TrainableParams]
    learning_rate: float


_METHODS: dict[Method, _MethodSettings] = {
    "lora": _MethodSettings(LowRank, 6e-3),
    "full": _MethodSettings(FullFinetune, 4e-3),
    "prefix": _MethodSettings(Prefix, 1e-1),
}
_EPOCHS, _MIN_INPUTS = 9, 1000
_BATCH_TOKENS = 2400
_DECAY_SHARE = 0.7
_TOP_K = 16
_ALIGNMENT_SHARE = 0.25
"""Of the whole length of training."""
_DISK_BYTES_A_SECOND = 200e6
CHECKPOINT_SUFFIX = ".checkpoint"

Scores = list[tuple[int, float]]
"""Each validation's step and score."""


def train_on_dataset(
    lab: Lab,
    dataset: FinetuneDataset,
    added_tokens: list[int],
    recipe: Recipe,
    validation: Validation,
    deadline: float | None = None,
) -> tuple[T5, Scores]:
    """Fine-tunes the lab's model: on header alignment if the recipe asks, then on the questions.

    It returns by `deadline` if the recipe has minutes. The added tokens' embeddings are trained
    too.
    """
    method = _METHODS[recipe.method]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = method.trainable_params(lab.model, added_tokens)
    batch_tokens = _BATCH_TOKENS // 4 if dataset.is_small else _BATCH_TOKENS
    questions_share = 1 - _ALIGNMENT_SHARE if recipe.align else 1.0

    def run_phase(
        title: str,
        pairs: Callable[[int], list[Pair]],
        share: float,
        phase_deadline: float | None,
        validate: Callable[[T5], float] | None = None,
    ) -> Scores:
        def batches(round_number: int) -> list[Batch]:
            return teacher_forced_batches(pairs(round_number), lab.model.start, batch_tokens)

        if recipe.minutes:
            length = max(round(60 * recipe.minutes * share), 1)
        else:
            inputs = max(_EPOCHS * len(dataset.examples), _MIN_INPUTS) * share / questions_share
            length = Batches(len(batches(0)) * inputs / ROUND_SIZE)
        schedule = Schedule(
            length,
            title,
            lab.journal.path((title, recipe, lab.training_fingerprint), CHECKPOINT_SUFFIX),
            learning_rate=recipe.rate or method.learning_rate,
            decay_share=_DECAY_SHARE,
            validations=validation.judgements,
            deadline=phase_deadline,
        )
        return train(weights, _loss, batches, schedule, validate).scores

    aligned_by = tuned_by = None
    if deadline is not None:
        # The last validation and the last checkpoint come after the last step.
        tuned_by = deadline - validation.seconds - _checkpoint_seconds(weights)
        now = time.monotonic()
        aligned_by = now + _ALIGNMENT_SHARE * (tuned_by - now)
    if recipe.align:
        run_phase("Aligning headers", dataset.alignments, _ALIGNMENT_SHARE, aligned_by)
    validate = validator(lab, validation.questions)
    scores = run_phase("Fine-tuning", dataset.questions, questions_share, tuned_by, validate)
    return trained(weights), scores


def _checkpoint_seconds(weights: TrainableParams) -> float:
    copies = 4  # The weights, the best ones so far, and Adam's two moments.
    return copies * sum(parameter.nbytes for parameter in weights.parameters) / _DISK_BYTES_A_SECOND


def _loss(model: T5, batch: Batch) -> Tensor:
    """Cross-entropy over the gold tokens and the top k at any of the batch's positions.

    Gradients through the whole output layer would take a fifth of the time.
    """
    states, gold = forward.force(model, *batch), expected(model, batch)
    with torch.no_grad():
        top_k = forward.logits(model, states).topk(_TOP_K, sorted=False).indices
    subset = VocabularySubset.of(gold, top_k)
    return F.cross_entropy(subset.logits(model, states), subset.positions(gold))
