"""The recipe of fine-tuning: its lengths, its loss, and how the best weights are told."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.data.terms import target
from compress.interventions.lab import Lab
from compress.model import forward
from compress.model.batches import Batch, expected, teacher_forced_batches
from compress.model.t5 import T5
from compress.records.tuning import Method, Recipe
from compress.training.finetuning.dataset import ROUND, FinetuneDataset, Pair
from compress.training.loop import Batches, Schedule, train
from compress.training.trainable import LowRank, Prefix, TrainableParams, Whole, trained

_METHODS: dict[Method, tuple[Callable[[T5, Sequence[int]], TrainableParams], float]] = {
    "lora": (LowRank, 6e-3),
    "full": (Whole, 4e-3),
    "prefix": (Prefix, 1e-1),
}
"""With each one's rate."""
_EPOCHS, _MIN_INPUTS = 9, 1000
_TOKENS, _RIVALS = 2400, 16
_ALIGNING = 0.25
"""Its share of the whole length."""
_MIN_JUDGEMENTS, _MAX_JUDGEMENTS = 2, 8
_MIN_JUDGED, _ENOUGH_JUDGED = 8, 50
"""Questions in a judgement."""
_DISK_BYTES_A_SECOND = 200e6
CHECKPOINT = ".checkpoint"


Scores = list[tuple[int, float]]


@dataclass(frozen=True)
class Validation:
    """How training is judged, on the choosing half."""

    questions: list[int]
    judgements: int
    """After the one at the start."""
    seconds: float = 0.0
    """That one judgement takes."""


def plan_validation(lab: Lab, seconds: float | None) -> Validation:
    """Within `seconds` in all. Judgements are given up first, and then questions."""
    questions = lab.sample(lab.choosing)
    if seconds is None:
        return Validation(questions, _MAX_JUDGEMENTS)
    trial = lab.sample(questions, _MIN_JUDGED)
    start = time.monotonic()
    with torch.no_grad():
        _judge(lab, trial)(lab.model)
    seconds_each = (time.monotonic() - start) / len(trial)
    affordable = int(seconds / seconds_each)
    judgements = affordable // min(len(questions), _ENOUGH_JUDGED) - 1
    judgements = min(max(judgements, _MIN_JUDGEMENTS), _MAX_JUDGEMENTS)
    questions = lab.sample(questions, max(affordable // (judgements + 1), _MIN_JUDGED))
    return Validation(questions, judgements, seconds_each * len(questions))


def teach(
    lab: Lab,
    lessons: FinetuneDataset,
    tokens: list[int],
    recipe: Recipe,
    validation: Validation,
    deadline: float | None = None,
) -> tuple[T5, Scores]:
    """Trains, and returns by `deadline` if the recipe has minutes.

    `tokens` were added to the vocabulary, so their embeddings are trained too.
    """
    kind, rate = _METHODS[recipe.method]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = kind(lab.model, tokens)

    def phase(
        title: str,
        pairs: Callable[[int], list[Pair]],
        share: float,
        last_step: float | None,
        judge: Callable[[T5], float] | None = None,
    ) -> Scores:
        def batches(number: int) -> list[Batch]:
            return teacher_forced_batches(
                pairs(number), lab.model.start, _TOKENS // (4 if lessons.few else 1)
            )

        if recipe.minutes:
            length = max(round(60 * recipe.minutes * share), 1)
        else:
            inputs = max(_EPOCHS * len(lessons.examples), _MIN_INPUTS) * share / labelled
            length = Batches(len(batches(0)) * inputs / ROUND)
        path = lab.journal.path((title, recipe, lab.training_fingerprint), CHECKPOINT)
        schedule = Schedule(
            length,
            title,
            path,
            recipe.rate or rate,
            fall=0.7,
            judgements=validation.judgements,
            deadline=last_step,
        )
        return train(weights, _loss, batches, schedule, judge).scores

    aligned_by = tuned_by = None
    if deadline is not None:
        # The last judgement and the last checkpoint come after the last step.
        tuned_by = deadline - validation.seconds - _checkpoint_seconds(weights)
        now = time.monotonic()
        aligned_by = now + _ALIGNING * (tuned_by - now)
    labelled = 1 - _ALIGNING * recipe.align
    if recipe.align:
        phase("Aligning headers", lessons.alignments, _ALIGNING, aligned_by)
    judge = _judge(lab, validation.questions)
    scores = phase("Fine-tuning", lessons.questions, labelled, tuned_by, judge)
    return trained(weights), scores


def _checkpoint_seconds(weights: TrainableParams) -> float:
    copies = 4  # The weights, the best ones so far, and Adam's two moments.
    return copies * sum(leaf.nbytes for leaf in weights.leaves) / _DISK_BYTES_A_SECOND


def _loss(model: T5, batch: Batch) -> Tensor:
    """Gradients through the whole output layer would take a fifth of the time. So the softmax runs
    over the gold tokens, and those that are likeliest at any of the batch's places."""
    states, gold = forward.force(model, *batch), expected(model, batch)
    with torch.no_grad():
        likeliest = forward.logits(model, states).topk(_RIVALS, sorted=False).indices
    rivals = torch.cat([gold, likeliest.flatten()]).unique()
    logits = forward.logits(model, states, model.unembedding[rivals])
    return F.cross_entropy(logits, torch.searchsorted(rivals, gold))


def _judge(lab: Lab, questions: list[int]) -> Callable[[T5], float]:
    """The mean of two shares, with teacher forcing: the tokens and the whole queries that are
    right. The loss would not do, since it rises while accuracy still does."""
    chosen = [(lab.prompts[index], lab.examples[index]) for index in questions]
    pairs = [(prompt, target(e.query, e.schema, lab.vocabulary).ids) for prompt, e in chosen]
    return partial(_score, teacher_forced_batches(pairs, lab.model.start))


def _score(batches: list[Batch], model: T5) -> float:
    right: list[Tensor] = []
    for batch in batches:
        chosen = forward.logits(model, forward.force(model, *batch)).argmax(1)
        right += batch[1].split(chosen == expected(model, batch))
    shares = torch.cat(right).float().mean() + torch.stack([*map(torch.all, right)]).float().mean()
    return round(50 * float(shares), 2)
