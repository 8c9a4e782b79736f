"""The recipe of fine-tuning: its lengths, its loss, and how the best weights are told."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.data.example import Example
from compress.data.terms import target
from compress.model import forward
from compress.model.batches import Batch, expected, forced
from compress.model.lab import Lab
from compress.model.t5 import T5
from compress.pruning.lessons import ROUND, Lessons, Pair
from compress.pruning.training import Batches, Schedule, train
from compress.pruning.tunable import LowRank, Prefix, Tunable, Whole, trained
from compress.records.tuning import Method, Recipe

_METHODS: dict[Method, tuple[Callable[[T5, Sequence[int]], Tunable], float]] = {
    "lora": (LowRank, 6e-3),
    "full": (Whole, 4e-3),
    "prefix": (Prefix, 1e-1),
}
"""With each one's rate."""
_EPOCHS, _LEAST_INPUTS = 9, 1000
_TOKENS, _RIVALS = 2400, 16
_ALIGNING = 0.25
"""Its share of the whole length."""


Scores = list[tuple[int, float]]


def teach(
    lab: Lab, examples: list[Example], tokens: list[int], recipe: Recipe
) -> tuple[T5, Scores]:
    """`tokens` were added to the vocabulary, so their embeddings are trained too."""
    lessons = Lessons(examples, lab.vocabulary, recipe.matching)
    kind, rate = _METHODS[recipe.method]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = kind(lab.model, tokens)

    def phase(
        title: str,
        pairs: Callable[[int], list[Pair]],
        share: float,
        judge: Callable[[T5], float] | None = None,
    ) -> Scores:
        def batches(number: int) -> list[Batch]:
            return forced(pairs(number), lab.model.start, _TOKENS // (4 if lessons.few else 1))

        if recipe.minutes:
            length = max(round(60 * recipe.minutes * share), 1)
        else:
            inputs = max(_EPOCHS * len(examples), _LEAST_INPUTS) * share / labelled
            length = Batches(len(batches(0)) * inputs / ROUND)
        path = lab.journal.path((title, recipe, lab.training_fingerprint), ".checkpoint")
        schedule = Schedule(length, title, path, recipe.rate or rate, fall=0.7)
        return train(weights, _loss, batches, schedule, judge).scores

    labelled = 1 - _ALIGNING * recipe.align
    if recipe.align:
        phase("Aligning headers", lessons.alignments, _ALIGNING)
    scores = phase("Fine-tuning", lessons.questions, labelled, _judge(lab))
    return trained(weights), scores


def _loss(model: T5, batch: Batch) -> Tensor:
    """Gradients through the whole output layer would take a fifth of the time. So the softmax runs
    over the gold tokens, and those that are likeliest at any of the batch's places."""
    states, gold = forward.force(model, *batch), expected(model, batch)
    with torch.no_grad():
        likeliest = forward.logits(model, states).topk(_RIVALS, sorted=False).indices
    rivals = torch.cat([gold, likeliest.flatten()]).unique()
    logits = forward.logits(model, states, model.unembedding[rivals])
    return F.cross_entropy(logits, torch.searchsorted(rivals, gold))


def _judge(lab: Lab) -> Callable[[T5], float]:
    """The mean of two shares, with teacher forcing: the tokens and the whole queries that are
    right. The loss would not do, since it rises while accuracy still does."""
    chosen = [(lab.prompts[index], lab.examples[index]) for index in lab.sample(lab.choosing)]
    pairs = [(prompt, target(e.query, e.schema, lab.vocabulary).ids) for prompt, e in chosen]
    return partial(_score, forced(pairs, lab.model.start))


def _score(batches: list[Batch], model: T5) -> float:
    right: list[Tensor] = []
    for batch in batches:
        chosen = forward.logits(model, forward.force(model, *batch)).argmax(1)
        right += batch[1].split(chosen == expected(model, batch))
    shares = torch.cat(right).float().mean() + torch.stack([*map(torch.all, right)]).float().mean()
    return round(50 * float(shares), 2)
