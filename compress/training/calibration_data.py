"""Calibration data: augmented training questions, and the draft model that is fitted to them."""

import random
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import islice

import numpy as np
import torch

from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.serialise import Serialiser, Shown
from compress.data.terms import Target, target
from compress.data.values import Matches, training_matches
from compress.linking.features import word_embedder
from compress.linking.linker import Linker, LinkScores, Role
from compress.model import device
from compress.model.batches import Batch, teacher_forced_batches
from compress.model.checkpoints.loading import Checkpoint
from compress.records.cuts import Focus, Matching
from compress.records.journal import Journal
from compress.records.manifest import DraftModel
from compress.training.augmentation import Augmenter, SchemaFilter, sample_tables
from compress.training.draft_model import learn
from compress.training.linker import fit_linker, gold_roles

FOCI = {"tables": Focus(tables=0.04, columns=0), "columns": Focus(tables=0.05, columns=0.025)}
"""By the smallest thing that they leave out."""
MIN_QUESTIONS_TO_FOCUS = 500
"""The linker that filters the schema needs this many training questions to learn from."""
_BATCH_TOKENS = 640
"""Training gains more from many small steps than from faster matrix products."""
_LINKER_NOISE = 1.5
"""On the linker's logits, in nats. It is surer of its training questions than of new ones."""


class CalibrationData:
    """Inputs to measure, refit, quantise and distil a model on. A `Focus` is schema filtering."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        training: Sequence[Example],
        journal: Journal,
        matching: Matching = "exact",
    ) -> None:
        self.training, self._journal, self._matching = training, journal, matching
        self._vocabulary, self._start_token = checkpoint.vocabulary, checkpoint.model.start
        self._embedder = word_embedder(self._vocabulary, checkpoint.model.embeddings)
        self._serialiser = cache(lambda schema: Serialiser(schema, None, self._vocabulary))
        self._linker_features = cache(lambda schema: self._linker.prepare(schema))

    @property
    def focus(self) -> Focus | None:
        """The focus under which cuts are measured and refitted, whatever a plan's own is."""
        return FOCI["columns"] if len(self.training) >= MIN_QUESTIONS_TO_FOCUS else None

    @cached_property
    def draft_model(self) -> DraftModel:
        """The n-grams and the linker. They are fitted once, and kept in the journal."""

        def fit() -> DraftModel:
            ngrams = learn(self.training, self._vocabulary)
            with torch.device("cpu"):
                return fit_linker(
                    self.training, self._values, ngrams, self._vocabulary, self._embedder
                )

        return self._journal.remember("habits", DraftModel, fit)

    def focused(self, prompt: Prompt, focus: Focus | None) -> Prompt:
        """The prompt with its schema filtered, as a bundle would see it."""
        if focus is None:
            return prompt
        shown = self._link_scores(prompt).shown(focus)
        return self._serialiser(prompt.schema).narrow(prompt, shown)

    def batches(
        self, count: int, seed: int, focus: Focus | None, tokens: int = _BATCH_TOKENS
    ) -> list[Batch]:
        """Batches of `count` augmented questions, each with all the names that its query needs."""
        pairs = list(islice(self._augmenter.stream(seed, self._schema_filter(focus)), count))
        return teacher_forced_batches(pairs, self._start_token, device.batch_tokens(tokens))

    def each_once(self, count: int) -> list[tuple[Prompt, Target]]:
        """Up to `count` different training questions, augmented, with their gold answers."""
        rng, schema_filter = random.Random(0), self._schema_filter(self.focus)
        indices = rng.sample(range(len(self.training)), min(count, len(self.training)))
        return [
            self._augmenter.varied(self.training[index], self._values[index], rng, schema_filter)
            for index in indices
        ]

    def _schema_filter(self, focus: Focus | None) -> SchemaFilter:
        return sample_tables if focus is None else partial(self._filter_with_noise, focus)

    def _filter_with_noise(
        self, focus: Focus, example: Example, values: Matches, rng: random.Random
    ) -> Shown:
        """What the linker might keep of the schema for a new question, and the gold names."""
        scores = self._link_scores(Prompt(example.question, example.schema, [], 0, values))
        probs = scores.probs
        noise = [rng.gauss(_LINKER_NOISE / 3, _LINKER_NOISE) for _ in probs]
        gold = gold_roles(target(example.query, example.schema, self._vocabulary), example)
        probs[:, Role.NEEDED] *= np.exp(noise)
        np.maximum(probs, gold, out=probs)
        return scores.shown(focus)

    def _link_scores(self, prompt: Prompt) -> LinkScores:
        return self._linker.links(self._linker_features(prompt.schema), prompt)

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self.draft_model, self._embedder)

    @cached_property
    def _values(self) -> list[Matches]:
        return training_matches(self.training, self._matching, self._vocabulary.shows_near_values)

    @cached_property
    def _augmenter(self) -> Augmenter:
        return Augmenter(self.training, self._values, self._vocabulary)
