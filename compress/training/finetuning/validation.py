"""Validation during fine-tuning, which tells the best weights. It uses dev's choosing half."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from compress.data.terms import target
from compress.interventions.lab import Lab
from compress.model import forward
from compress.model.batches import Batch, expected, teacher_forced_batches
from compress.model.t5 import T5

_MIN_PASSES, _MAX_PASSES = 2, 8
_MIN_QUESTIONS, _ENOUGH_QUESTIONS = 8, 50


@dataclass(frozen=True)
class Validation:
    """What is validated on, and how often. The journal stores its fields by name."""

    questions: list[int]
    judgements: int
    """Passes over the questions, after the one at the start."""
    seconds: float = 0.0
    """That one pass takes."""

    @property
    def total_seconds(self) -> float:
        return (self.judgements + 1) * self.seconds


def plan_validation(lab: Lab, seconds: float | None) -> Validation:
    """Fits all validation into `seconds`. Passes are given up first, and then questions."""
    questions = lab.sample(lab.choosing)
    if seconds is None:
        return Validation(questions, _MAX_PASSES)
    timed = lab.sample(questions, _MIN_QUESTIONS)
    started = time.monotonic()
    with torch.no_grad():
        validator(lab, timed)(lab.model)
    seconds_each = (time.monotonic() - started) / len(timed)
    affordable = int(seconds / seconds_each)
    passes = affordable // min(len(questions), _ENOUGH_QUESTIONS) - 1
    passes = min(max(passes, _MIN_PASSES), _MAX_PASSES)
    questions = lab.sample(questions, max(affordable // (passes + 1), _MIN_QUESTIONS))
    return Validation(questions, passes, seconds_each * len(questions))


def validator(lab: Lab, questions: list[int]) -> Callable[[T5], float]:
    """A function that gives a model's validation score on these questions."""
    pairs = []
    for index in questions:
        example = lab.examples[index]
        gold = target(example.query, example.schema, lab.vocabulary)
        pairs.append((lab.prompts[index], gold.ids))
    return partial(_teacher_forced_accuracy, teacher_forced_batches(pairs, lab.model.start))


def _teacher_forced_accuracy(batches: list[Batch], model: T5) -> float:
    """The mean of the accuracies on tokens and on whole queries, in percent.

    The loss would not do, since it rises while accuracy still does.
    """
    correct: list[Tensor] = []  # For each query, by token.
    for batch in batches:
        _, decoder_input = batch
        predicted = forward.logits(model, forward.force(model, *batch)).argmax(1)
        correct += decoder_input.split(predicted == expected(model, batch))
    token_accuracy = torch.cat(correct).float().mean()
    query_accuracy = torch.stack([query.all() for query in correct]).float().mean()
    return round(50 * float(token_accuracy + query_accuracy), 2)
