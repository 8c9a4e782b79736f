"""What is fitted to the training questions once, and the inputs that are made from them."""

import random
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import islice

import numpy as np
import torch

from compress.data.example import Example
from compress.data.serialise import Prompt, Serialiser, Shown
from compress.data.terms import target
from compress.data.values import Matches, training_matches
from compress.linking.features import word_embedder
from compress.linking.linker import Linker, LinkScores, Role
from compress.model.batches import Batch, teacher_forced_batches
from compress.model.checkpoints.loading import Checkpoint
from compress.records.cuts import Focus, Matching
from compress.records.journal import Journal
from compress.records.manifest import DraftModel
from compress.training import linker as linking
from compress.training.augmentation import Augmenter, some_tables
from compress.training.draft_model import learn

_TOKENS = 640
"""In a batch. Training gains more from many small steps than from faster products."""
_DOUBT = 1.5
"""Noise on the linker's logits, in nats. It is surer of its training questions than of new ones."""


class CalibrationData:
    def __init__(
        self,
        checkpoint: Checkpoint,
        training: Sequence[Example],
        journal: Journal,
        matching: Matching = "exact",
    ) -> None:
        self.training, self._journal, self._matching = training, journal, matching
        self._vocabulary, self._start = checkpoint.vocabulary, checkpoint.model.start
        self._meaning = word_embedder(self._vocabulary, checkpoint.model.embeddings)
        self._serialiser = cache(lambda schema: Serialiser(schema, None, self._vocabulary))
        self._linker_features = cache(lambda schema: self._linker.prepare(schema))

    @cached_property
    def draft_model(self) -> DraftModel:
        def fit() -> DraftModel:
            usual = learn(self.training, self._vocabulary)
            with torch.device("cpu"):
                return linking.fit(
                    self.training, self._values, usual, self._vocabulary, self._meaning
                )

        return self._journal.remember("habits", DraftModel, fit)

    def focused(self, prompt: Prompt, focus: Focus | None) -> Prompt:
        """As a bundle would see it."""
        if focus is None:
            return prompt
        return self._serialiser(prompt.schema).narrow(prompt, self._links(prompt).shown(focus))

    def batches(self, count: int, seed: int, focus: Focus | None) -> list[Batch]:
        """Of varied training questions, each with all the names that its gold query needs."""

        def show(example: Example, values: Matches, chance: random.Random) -> Shown:
            if focus is None:
                return some_tables(example, values, chance)
            links = self._links(Prompt(example.question, example.schema, [], 0, values))
            noise = [chance.gauss(_DOUBT / 3, _DOUBT) for _ in links.chances]
            gold = linking.roles(target(example.query, example.schema, self._vocabulary), example)
            links.chances[:, Role.NEEDED] *= np.exp(noise)
            np.maximum(links.chances, gold, out=links.chances)
            return links.shown(focus)

        return teacher_forced_batches(
            list(islice(self._variants.stream(seed, show), count)), self._start, _TOKENS
        )

    def _links(self, prompt: Prompt) -> LinkScores:
        return self._linker.links(self._linker_features(prompt.schema), prompt)

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self.draft_model, self._meaning)

    @cached_property
    def _values(self) -> list[Matches]:
        return training_matches(self.training, self._matching)

    @cached_property
    def _variants(self) -> Augmenter:
        return Augmenter(self.training, self._values, self._vocabulary)
