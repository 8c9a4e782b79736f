"""Training the linker: which names a question needs, and how its query will be built."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from compress.data.example import Example
from compress.data.terms import Target, target
from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.decoding.speculative.symbols import ROLES
from compress.linking.features import LinkerFeatures, QuestionFeatures, SchemaFeatures, WordEmbedder
from compress.linking.linker import ROUNDS, Role, network
from compress.records.manifest import DraftModel
from compress.training.draft_model import MAX_CANDIDATES, symbols_in_context
from compress.training.loop import Batches, Schedule, optimise

_EPOCHS, _MIN_STEPS, _MAX_STEPS, _BATCH_SIZE = 6, 120, 4000, 24
_MAX_QUESTIONS = 12_000
_LEARNING_RATE, _WARMUP_STEPS, _WEIGHT_DECAY, _DROPOUT = 6e-3, 50, 0.2, 0.3
_TOPIC_DIM, _WORD_DIM, _NAME_DIM, _GIST_DIM = 16, 48, 48, 32
_DRAFT_LOSS_WEIGHT = 0.4
"""A name that is missed costs an answer, and a wrong draft only a step."""
_PADDING_LOG_PROB = -1e4
_KEYLESS = 5
"""One database in so many is shown without its foreign keys, since users' often declare none."""


@dataclass(frozen=True)
class _Sample:
    """A question with its labels. A decision is a place in its query at which the draft model has
    several candidates for the next symbol. The right candidate comes first."""

    features: QuestionFeatures
    roles: Tensor  # [N, role]
    candidates: Tensor  # [decisions, candidates]: each one's row among the draft model's choices
    priors: Tensor  # [decisions, candidates]: their log probabilities, by the n-grams alone


class _Group(NamedTuple):
    """Questions about one database: all of them, or a batch."""

    schema: SchemaFeatures
    samples: list[_Sample]


def fit_linker(
    examples: Sequence[Example],
    values: Sequence[Matches],
    draft_model: DraftModel,
    vocabulary: Vocabulary,
    embedder: WordEmbedder,
) -> DraftModel:
    """Trains a linker on the examples, and returns `draft_model` with its weights added."""
    rng = random.Random(0)
    indices_by_database = defaultdict[Path, list[int]](list)
    for index in rng.sample(range(len(examples)), min(len(examples), _MAX_QUESTIONS)):
        indices_by_database[examples[index].database].append(index)
    databases = []
    for number, indices in enumerate(indices_by_database.values(), 1):
        schema = examples[indices[0]].schema
        if number % _KEYLESS == 0:
            schema = replace(schema, foreign_keys=())
        features = LinkerFeatures(schema, embedder)
        samples = [
            _sample(examples[index], values[index], features, draft_model, vocabulary)
            for index in indices
        ]
        databases.append(_Group(SchemaFeatures(*map(torch.from_numpy, features.outline)), samples))

    batches = _training_batches(databases, rng)
    schedule = Schedule(
        Batches(len(batches)),
        "Fitting the linker",
        learning_rate=_LEARNING_RATE,
        warmup_steps=_WARMUP_STEPS,
        data_parallel=False,
    )
    choice_count = 1 + sum(map(len, draft_model.choices.values()))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = _initial_weights(databases[0].samples[0].features, choice_count)
        optimiser = torch.optim.AdamW(weights.values(), weight_decay=_WEIGHT_DECAY, fused=True)
        optimise(optimiser, partial(_loss, weights), batches, schedule, max_grad_norm=1)
    stored = {
        name: weight.detach().double().round(decimals=3).tolist()
        for name, weight in weights.items()
    }
    return DraftModel.model_validate(dict(draft_model) | {"linker": stored})


def gold_roles(query: Target, example: Example) -> np.ndarray:
    """[N, role]: 1 where the query uses one of the schema's names in that role.

    A column's name counts in each of the query's tables that has it.
    """
    column_roles = defaultdict[str, list[Role]](list)
    clause_role = Role.SELECTED
    for term in query.terms:
        if term.kind == "syntax":
            clause_role = ROLES.get(term.text, clause_role)
        elif term.kind == "column":
            if not column_roles and clause_role == Role.SELECTED:
                column_roles[term.text].append(Role.FIRST)
            column_roles[term.text] += [Role.NEEDED, clause_role]

    schema = example.schema
    tables = [term.text for term in query.terms if term.kind == "table"]
    labels = np.zeros((len(schema.places), len(Role)), np.float32)
    for index, (table, column) in enumerate(schema.places):
        table_name = schema.name(table, -1).lower()
        if table_name not in tables:
            continue
        if column < 0:
            roles = [Role.NEEDED, Role.FIRST if table_name == tables[0] else Role.JOINED]
        else:
            roles = column_roles[schema.name(table, column).lower()]
        labels[index, roles] = 1
    return labels


def _sample(
    example: Example,
    values: Matches,
    features: LinkerFeatures,
    draft_model: DraftModel,
    vocabulary: Vocabulary,
) -> _Sample:
    query = target(example.query, example.schema, vocabulary)
    candidates, priors = [], []
    for context, symbol in symbols_in_context(query, vocabulary, frozenset(draft_model.clauses)):
        rows = draft_model.choices.get(context.situation, {})
        probs = dict(context.next_symbols(draft_model.following))
        if rows and symbol in probs and len(probs) > 1:
            ordered = [symbol, *(other for other in probs if other != symbol)]
            padding = MAX_CANDIDATES - len(ordered)
            candidates.append([rows.get(candidate, 0) for candidate in ordered] + [0] * padding)
            log_probs = [math.log(probs[candidate]) for candidate in ordered]
            priors.append(log_probs + [_PADDING_LOG_PROB] * padding)
    return _Sample(
        QuestionFeatures(*map(torch.from_numpy, features.evidence(example.question, values))),
        torch.from_numpy(gold_roles(query, example)),
        torch.tensor(candidates, dtype=torch.long).view(-1, MAX_CANDIDATES),
        torch.tensor(priors).view(-1, MAX_CANDIDATES),
    )


def _training_batches(databases: list[_Group], rng: random.Random) -> list[_Group]:
    """The batches of all epochs, shuffled together."""

    def epoch() -> Iterator[_Group]:
        for schema, samples in databases:
            rng.shuffle(samples)
            for start in range(0, len(samples), _BATCH_SIZE):
                yield _Group(schema, samples[start : start + _BATCH_SIZE])

    epoch_steps = len(list(epoch()))
    epochs = max(min(_EPOCHS, _MAX_STEPS // epoch_steps), math.ceil(_MIN_STEPS / epoch_steps))
    batches = [batch for _ in range(epochs) for batch in epoch()]
    rng.shuffle(batches)
    return batches


def _initial_weights(question: QuestionFeatures, choice_count: int) -> dict[str, Tensor]:
    """Random matrices for `network`. Any question gives the widths of the features."""
    embedding_dim = question.meanings.shape[1]
    message_passing = {}
    for name in ("head", "members", "table", "neighbours", "schema", "keys"):
        for step in range(ROUNDS):
            message_passing[f"{name} {step}"] = (_NAME_DIM, _NAME_DIM, 0.3)
    rows_columns_gain = {
        "word": (embedding_dim, _WORD_DIM, 3),
        "last word": (embedding_dim, _WORD_DIM, 3),
        "topic": (embedding_dim, _TOPIC_DIM, 5),
        "name": (embedding_dim, _TOPIC_DIM, 5),
        "pair": (question.pairs.shape[2], _TOPIC_DIM, 1),
        "context": (_WORD_DIM, _TOPIC_DIM, 1),
        "pair bias": (1, _TOPIC_DIM, 0.1),
        "pairs": (_TOPIC_DIM, _NAME_DIM, 1),
        "facts": (question.names.shape[1], _NAME_DIM, 1),
        "meaning": (_TOPIC_DIM, _NAME_DIM, 1),
        "name bias": (1, _NAME_DIM, 0.1),
        **message_passing,
        "roles": (_NAME_DIM, len(Role), 1),
        "words": (_WORD_DIM, _GIST_DIM, 1),
        "table counts": (len(Role), _GIST_DIM, 0.3),
        "column counts": (len(Role), _GIST_DIM, 0.3),
        "gist bias": (1, _GIST_DIM, 0.1),
        "choices": (_GIST_DIM, choice_count, 0.01),
    }
    return {
        name: (torch.randn(rows, columns) * gain / rows**0.5).requires_grad_()
        for name, (rows, columns, gain) in rows_columns_gain.items()
    }


def _loss(weights: dict[str, Tensor], batch: _Group) -> Tensor:
    """Cross-entropy on the names that are needed and, with less weight, on what drafts guess: the
    names' other roles, and each decision."""
    schema, samples = batch
    fields = zip(*(sample.features for sample in samples), strict=True)
    questions = QuestionFeatures(*(pad_sequence(list(field), batch_first=True) for field in fields))
    role_logits, choice_logits = network(
        weights,
        schema._replace(meanings=F.dropout(schema.meanings, _DROPOUT)),
        questions._replace(meanings=F.dropout(questions.meanings, _DROPOUT)),
    )
    labels = torch.stack([sample.roles for sample in samples])
    role_losses = F.binary_cross_entropy_with_logits(role_logits, labels, reduction="none")

    question_of_decision = torch.cat(
        [torch.full((len(sample.candidates), 1), index) for index, sample in enumerate(samples)]
    )
    candidates = torch.cat([sample.candidates for sample in samples])
    priors = torch.cat([sample.priors for sample in samples])
    decision_logits = choice_logits[question_of_decision, candidates] + priors
    draft_loss = role_losses[..., 1:].sum() - decision_logits.log_softmax(1)[:, 0].sum()
    return (role_losses[..., Role.NEEDED].sum() + _DRAFT_LOSS_WEIGHT * draft_loss) / 100
