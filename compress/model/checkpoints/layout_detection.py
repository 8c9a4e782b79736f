"""Finding the input layout of a checkpoint that does not record its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from compress.data import sampling
from compress.data.dataset import has_split, load_split
from compress.data.example import Example
from compress.data.serialise import TRAINED_INPUT_TOKENS, Serialiser
from compress.data.terms import target
from compress.data.tokens import Vocabulary
from compress.data.values import Matches, training_matches
from compress.errors import CompressError
from compress.model import forward
from compress.model.batches import expected, teacher_forced_batch
from compress.model.checkpoints.loading import Checkpoint, names_database
from compress.progress import console
from compress.records.cuts import Matching
from compress.records.templates import FORMAT_NAMES, FormatName

_QUESTIONS = 12
_MAX_COLUMNS = TRAINED_INPUT_TOKENS // 12
"""A larger schema is cut down to the tables that the query names."""
_MIN_SHARE_RIGHT = 0.6
"""Of a gold query's tokens. A tuned model gets about nine in ten, and an untuned one under half."""
_STANDARD_ERRORS = 2


class LayoutScore(NamedTuple):
    vocabulary: Vocabulary
    nats: np.ndarray
    """Each gold query's negative log-probability."""
    share_right: float

    def __str__(self) -> str:
        return (
            f"{self.vocabulary.input_format}: {self.nats.mean():.1f} nats a query, "
            f"{self.share_right:.0%} of tokens right"
        )


def with_layout(
    checkpoint: Checkpoint, data: Path, matching: Matching, must_fit: bool = True
) -> Checkpoint:
    """The checkpoint in its own layout: the one under which the data's gold queries are likeliest.

    Without `must_fit`, a model that fits none is taken for untuned, and keeps PICARD's.
    """
    if checkpoint.knows_layout:
        return checkpoint
    examples = _few_short_examples(data)
    values = training_matches(examples, matching)
    scores = [_score(checkpoint, name, examples, values) for name in FORMAT_NAMES]
    best = min(scores, key=lambda score: score.nats.mean())
    # Some layouts differ by a few words, and the commoner one comes first.
    taken = next(score for score in scores if not _clearly_worse(score, best))
    if taken.share_right >= _MIN_SHARE_RIGHT:
        console.print(f"Input layout {taken}. --input-format sets another.", soft_wrap=True)
        return replace(checkpoint, vocabulary=taken.vocabulary, knows_layout=True)
    if not must_fit:
        return checkpoint
    listed = "".join(f"\n  {score}" for score in scores)
    raise CompressError(
        f"{checkpoint.short_name} fits no known input layout. Is it tuned for text-to-SQL? If so, "
        f"describe its layout in a template file, and give that as --input-format.{listed}"
    )


def _few_short_examples(data: Path) -> list[Example]:
    """Training questions or, without any, those of the choosing half."""
    if has_split(data, "train"):
        examples = load_split(data, "train")
    else:
        examples = load_split(data, "dev" if has_split(data, "dev") else "all")
        held_out = sampling.held_out(examples)
        choosing = [example for example, held in zip(examples, held_out, strict=True) if not held]
        examples = choosing or examples
    by_size = sorted(examples, key=lambda example: len(example.schema.places))
    smaller = by_size[: max(len(by_size) // 3, _QUESTIONS)]
    return [_cut_down(smaller[index]) for index in sampling.sample(smaller, _QUESTIONS)]


def _cut_down(example: Example) -> Example:
    schema, query = example.schema, example.query.lower()
    named = tuple(table for table in schema.tables if table.name.lower() in query)
    if len(schema.places) <= _MAX_COLUMNS or not named:
        return example
    return replace(example, schema=schema.restricted_to(named))


@torch.inference_mode()
def _score(
    checkpoint: Checkpoint, name: FormatName, examples: Sequence[Example], values: list[Matches]
) -> LayoutScore:
    model, vocabulary = checkpoint.model, Vocabulary(checkpoint.vocabulary.definition, name)
    vocabulary.names_database = names_database(model, vocabulary)
    prompts = [
        Serialiser(example.schema, None, vocabulary).prompt(example.question, matches)
        for example, matches in zip(examples, values, strict=True)
    ]
    answers = [target(example.query, example.schema, vocabulary).ids for example in examples]
    source, fed = batch = teacher_forced_batch(prompts, answers, model.start)
    gold, logits = expected(model, batch), forward.logits(model, forward.force(model, source, fed))
    nats = torch.nn.functional.cross_entropy(logits, gold, reduction="none")
    by_query = np.array([float(part.sum()) for part in fed.split(nats)])
    return LayoutScore(vocabulary, by_query, float((logits.argmax(1) == gold).float().mean()))


def _clearly_worse(score: LayoutScore, best: LayoutScore) -> bool:
    differences = score.nats - best.nats
    return differences.mean() > _STANDARD_ERRORS * differences.std() / len(differences) ** 0.5
