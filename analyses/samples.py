"""The samples of questions that only studies draw. It is no study itself."""

import random

from compress.data import sampling
from compress.data.dataset import has_split
from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.serialise import serialise
from compress.interventions.lab import SAMPLE, Lab

_MIN_PROBE_QUESTIONS = 100
"""With fewer training questions, a probe shows the lack of them and not the model."""
_MAX_PROBE_QUESTIONS = 500
"""A probe holds all their features in memory."""


def subsample(lab: Lab, usual: int) -> list[int]:
    """A part of the main sample, of `usual` questions where there is no limit."""
    return lab.sample(lab.sample(), lab.size(usual))


def probe_training_set(lab: Lab, usual: int) -> tuple[list[Example], list[Prompt]]:
    """A shuffled sample of the training questions whose database is present."""
    present = [example for example in lab.training if example.database.exists()]
    size = min(lab.size(usual), _MAX_PROBE_QUESTIONS)
    examples = [present[index] for index in sampling.sample(present, size)]
    random.Random(sampling.SEED).shuffle(examples)
    return examples, serialise(examples, lab.vocabulary, lab.subject.matching)


def probe_test_questions(lab: Lab) -> list[int]:
    """The main sample or, where probes learn from the choosing half, one of the held-out half."""
    pool = None if has_split(lab.data, "train") else lab.held_out
    return lab.sample(pool, min(lab.size(SAMPLE), _MAX_PROBE_QUESTIONS))


def enough_to_train_probe(lab: Lab, usual: int) -> bool:
    """Whether a training set of that usual size is large enough for a probe's result to count."""
    return min(lab.size(usual), len(lab.training)) >= _MIN_PROBE_QUESTIONS
