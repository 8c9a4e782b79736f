"""Fitting the linker to training queries."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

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
from compress.progress import track
from compress.records.manifest import DraftModel
from compress.training.draft_model import MAX_RIVALS, readings

_EPOCHS, _MIN_STEPS, _MAX_STEPS, _BATCH = 6, 120, 4000, 24
_MAX_QUESTIONS = 12_000
_RATE, _DECAY, _DROPOUT = 6e-3, 0.2, 0.3
_TOPICS, _WORDS, _NAMES, _GIST = 16, 48, 48, 32
_KEYLESS = 5
"""One database in so many is shown without its foreign keys, since users' often declare none."""


@dataclass(frozen=True)
class _Lesson:
    evidence: QuestionFeatures
    roles: Tensor  # [N, role]
    rivals: Tensor  # [decisions, rivals]: each one's row among the choices
    priors: Tensor  # [decisions, rivals]: the n-grams' log chance. The right one comes first.


def fit(
    examples: Sequence[Example],
    values: Sequence[Matches],
    draft_model: DraftModel,
    vocabulary: Vocabulary,
    meaning: WordEmbedder,
) -> DraftModel:
    """`habits` with a linker."""
    chance, by_database = random.Random(0), defaultdict[Path, list[int]](list)
    for index in chance.sample(range(len(examples)), min(len(examples), _MAX_QUESTIONS)):
        by_database[examples[index].database].append(index)
    courses = []
    for number, indices in enumerate(by_database.values(), 1):
        schema = examples[indices[0]].schema
        linker_features = LinkerFeatures(
            schema if number % _KEYLESS else replace(schema, foreign_keys=()), meaning
        )
        lessons = [
            _lesson(examples[i], values[i], linker_features, draft_model, vocabulary)
            for i in indices
        ]
        courses.append((SchemaFeatures(*map(torch.from_numpy, linker_features.outline)), lessons))

    def epoch() -> Iterator[tuple[SchemaFeatures, list[_Lesson]]]:
        for outline, lessons in courses:
            chance.shuffle(lessons)
            for start in range(0, len(lessons), _BATCH):
                yield outline, lessons[start : start + _BATCH]

    size = len(list(epoch()))
    epochs = max(min(_EPOCHS, _MAX_STEPS // size), math.ceil(_MIN_STEPS / size))
    batches = [batch for _ in range(epochs) for batch in epoch()]
    chance.shuffle(batches)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = _initial(
            courses[0][1][0].evidence, 1 + sum(map(len, draft_model.choices.values()))
        )
        optimiser = torch.optim.AdamW(weights.values(), weight_decay=_DECAY, fused=True)
        for step, batch in enumerate(track(batches, "Fitting the linker")):
            optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 50, 1 - step / len(batches))
            _loss(weights, *batch).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            optimiser.step()
            optimiser.zero_grad()
    stored = {
        name: own.detach().double().round(decimals=3).tolist() for name, own in weights.items()
    }
    return DraftModel.model_validate(dict(draft_model) | {"linker": stored})


def roles(query: Target, example: Example) -> np.ndarray:
    """[N, role]. A column's name counts in each of the query's tables that has it."""
    tables = [term.text for term in query.terms if term.kind == "table"]
    uses, role = defaultdict[str, list[Role]](list), Role.SELECTED
    for term in query.terms:
        if term.kind == "syntax":
            role = ROLES.get(term.text, role)
        elif term.kind == "column":
            first = [Role.FIRST] if not uses and role == Role.SELECTED else []
            uses[term.text] += [Role.NEEDED, role, *first]
    found = np.zeros((len(example.schema.places), len(Role)), np.float32)
    for index, (table, column) in enumerate(example.schema.places):
        if (name := example.schema.name(table, -1).lower()) in tables:
            as_table = [Role.NEEDED, Role.FIRST if name == tables[0] else Role.JOINED]
            as_column = uses[example.schema.name(table, column).lower()]
            found[index, as_table if column < 0 else as_column] = 1
    return found


def _lesson(
    example: Example,
    values: Matches,
    linker_features: LinkerFeatures,
    draft_model: DraftModel,
    vocabulary: Vocabulary,
) -> _Lesson:
    query, rivals, priors = target(example.query, example.schema, vocabulary), [], []
    for context, symbol in readings(query, vocabulary, frozenset(draft_model.clauses)):
        rows = draft_model.choices.get(context.situation, {})
        usual = dict(context.usual(draft_model.following))
        if rows and symbol in usual and len(usual) > 1:
            order = sorted(usual, key=lambda rival: rival != symbol)
            padding = MAX_RIVALS - len(order)
            rivals.append([rows.get(rival, 0) for rival in order] + [0] * padding)
            priors.append([math.log(usual[rival]) for rival in order] + [-1e4] * padding)
    return _Lesson(
        QuestionFeatures(
            *map(torch.from_numpy, linker_features.evidence(example.question, values))
        ),
        torch.from_numpy(roles(query, example)),
        torch.tensor(rivals, dtype=torch.long).view(-1, MAX_RIVALS),
        torch.tensor(priors).view(-1, MAX_RIVALS),
    )


def _initial(sample: QuestionFeatures, choices: int) -> dict[str, Tensor]:
    width = sample.meanings.shape[1]
    passing = ("head", "members", "table", "neighbours", "schema", "keys")
    shapes = {
        "word": (width, _WORDS, 3),
        "last word": (width, _WORDS, 3),
        "topic": (width, _TOPICS, 5),
        "name": (width, _TOPICS, 5),
        "pair": (sample.pairs.shape[2], _TOPICS, 1),
        "context": (_WORDS, _TOPICS, 1),
        "pair bias": (1, _TOPICS, 0.1),
        "pairs": (_TOPICS, _NAMES, 1),
        "facts": (sample.names.shape[1], _NAMES, 1),
        "meaning": (_TOPICS, _NAMES, 1),
        "name bias": (1, _NAMES, 0.1),
        **{f"{name} {step}": (_NAMES, _NAMES, 0.3) for name in passing for step in range(ROUNDS)},
        "roles": (_NAMES, len(Role), 1),
        "words": (_WORDS, _GIST, 1),
        "table counts": (len(Role), _GIST, 0.3),
        "column counts": (len(Role), _GIST, 0.3),
        "gist bias": (1, _GIST, 0.1),
        "choices": (_GIST, choices, 0.01),
    }
    return {
        name: (torch.randn(rows, columns) * gain / rows**0.5).requires_grad_()
        for name, (rows, columns, gain) in shapes.items()
    }


def _loss(weights: dict[str, Tensor], outline: SchemaFeatures, lessons: list[_Lesson]) -> Tensor:
    parts = zip(*(lesson.evidence for lesson in lessons), strict=True)
    asked = QuestionFeatures(*(pad_sequence(list(part), batch_first=True) for part in parts))
    names, choices = network(
        weights,
        outline._replace(meanings=F.dropout(outline.meanings, _DROPOUT)),
        asked._replace(meanings=F.dropout(asked.meanings, _DROPOUT)),
    )
    wanted = torch.stack([lesson.roles for lesson in lessons])
    errors = F.binary_cross_entropy_with_logits(names, wanted, reduction="none")
    owners = torch.cat([torch.full((len(own.rivals), 1), n) for n, own in enumerate(lessons)])
    scores = choices[owners, torch.cat([lesson.rivals for lesson in lessons])]
    scores = scores + torch.cat([lesson.priors for lesson in lessons])
    # A name that is missed costs an answer, and a wrong guess only a step.
    guesses = errors[..., 1:].sum() - scores.log_softmax(1)[:, 0].sum()
    return (errors[..., Role.NEEDED].sum() + 0.4 * guesses) / 100
