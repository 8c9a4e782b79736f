"""The probes of the probing study (appendices A and B.1). It is no study itself."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from compress.data import relations
from compress.data.prompt import Prompt, nodes
from compress.data.tokens import Vocabulary
from compress.model import forward
from compress.model.batches import Tokens
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5
from compress.model.vocabulary_subset import VocabularySubset
from compress.training.loop import Batches, Schedule, optimise, train
from compress.training.trainable import FullFinetune, trained

_NAMES_PER_QUESTION = 12
_NAME_BATCH_SIZE, _NAME_EVAL_BATCH_SIZE = 32, 128
_NEGATIVE_SAMPLES = 2048
_MAX_LATE_GAIN = 0.02
"""The most that a converged name probe's accuracy rises in the last third of its training."""
_MAX_ITERATIONS = 300
_MLP_HIDDEN_SIZE, _MLP_BATCH_SIZE, _MLP_LEARNING_RATE = 64, 64, 1e-4
_MAX_EPOCHS, _PATIENCE = 120, 5


@dataclass(frozen=True)
class Name:
    """A node of the input, whose name is to be reconstructed."""

    question: int
    """Its index among the prompts."""
    states: Tensor
    """Its tokens' encodings."""
    ids: list[int]
    """Its tokens, and the end token."""


@dataclass(frozen=True)
class Encoded:
    """What the probes read of one model's encodings: names, and pairs of related nodes."""

    names: list[Name]
    pairs: np.ndarray
    """[pair, 3 * D]: both nodes' pooled encodings, and their product."""
    relations: np.ndarray
    """Each pair's label."""
    owners: np.ndarray
    """Each pair's question, as its index among the prompts."""


@dataclass(frozen=True)
class Probed:
    """A probe's predictions on the test set, whether each is right, and its question."""

    guesses: np.ndarray
    right: np.ndarray
    owners: np.ndarray
    converged: bool


def encode(model: T5, prompts: Sequence[Prompt], vocabulary: Vocabulary) -> Encoded:
    """Encodes the prompts, and samples their names and pairs: the same ones for any model."""

    def encode_one(question: int) -> tuple[list[Name], dict[str, Tensor]]:
        prompt, rng = prompts[question], random.Random(question)
        states = model.normalise(forward.encode(model, Tokens.of([prompt])), model.encoder.norm)
        spans = [list(node.span) for node in nodes(prompt) if node.span]
        names = []
        for span in rng.sample(spans, min(_NAMES_PER_QUESTION, len(spans))):
            ids = [prompt.ids[position] for position in span]
            names.append(Name(question, states[span], [*ids, model.end]))
        pair_features = {}
        for relation, pairs in relations.pairs(prompt, vocabulary).items():
            first, second = (states[list(node.span)].mean(0) for node in rng.choice(pairs))
            pair_features[relation] = torch.cat([first, second, first * second])
        return names, pair_features

    all_names, features, labels, owners = [], [], [], []
    encodings = map_in_threads(encode_one, range(len(prompts)))
    for question, (names, pair_features) in enumerate(encodings):
        all_names += names
        for relation, pair in pair_features.items():
            features.append(pair)
            labels.append(relation)
            owners.append(question)
    pairs = torch.stack(features).cpu().numpy()
    return Encoded(all_names, pairs, np.array(labels), np.array(owners))


def name_probe(
    pretrained: T5, train_set: Encoded, test_set: Encoded, steps: int, title: str
) -> Probed:
    """Trains a T5 decoder to spell a name from its tokens' encodings alone, and tests it."""
    probe = pretrained.map(lambda sub: sub if sub.module.startswith("decoder") else None)
    validation_names, training_names = _validation_split(train_set.names)
    accuracies, steps_done = [], 0

    def batches(round_number: int) -> list[list[Name]]:
        rng = random.Random(round_number + steps_done)
        return [rng.choices(training_names, k=_NAME_BATCH_SIZE)]

    with torch.random.fork_rng():
        torch.manual_seed(0)
        # Two stages, so that what the last third gains tells whether the probe has converged.
        for length in (2 * steps // 3 + 1, steps // 3 + 1):
            weights = FullFinetune(probe)
            schedule = Schedule(Batches(length), title, data_parallel=False)
            train(weights, _name_loss, batches, schedule)
            probe = trained(weights)
            accuracies.append(_spelled_right(probe, validation_names).mean())
            steps_done += length
    earlier, final = accuracies
    converged = final > 0 and final - earlier <= _MAX_LATE_GAIN
    right = _spelled_right(probe, test_set.names)
    return Probed(right, right, np.array([name.question for name in test_set.names]), converged)


def link_probes(train_set: Encoded, test_set: Encoded) -> tuple[Probed, Probed]:
    """Trains and tests two classifiers of a pair's relation: logistic regression with the default
    L2 penalty of 1, and an MLP."""
    scaler = StandardScaler().fit(train_set.pairs)
    train_features = scaler.transform(train_set.pairs)
    test_features = scaler.transform(test_set.pairs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        linear = LogisticRegression(max_iter=_MAX_ITERATIONS, tol=1e-3)
        linear.fit(train_features, train_set.relations)
    labels = np.searchsorted(linear.classes_, train_set.relations)
    mlp_logits, mlp_converged = _mlp_probe(train_features, labels, test_features)

    def result(predicted: np.ndarray, converged: bool) -> Probed:
        return Probed(predicted, predicted == test_set.relations, test_set.owners, converged)

    return (
        result(linear.predict(test_features), linear.n_iter_[0] < _MAX_ITERATIONS),
        result(linear.classes_[mlp_logits.argmax(1)], mlp_converged),
    )


def _decode_names(model: T5, names: list[Name]) -> tuple[Tensor, Tokens]:
    """The decoder's last states, teacher-forced over the names' encodings, and its input."""
    source = Tokens.pack([name.ids[:-1] for name in names])
    target = Tokens.pack([[model.start, *name.ids[:-1]] for name in names])
    cross = forward.memory_keys(model, source, torch.cat([name.states for name in names]))
    return forward.decode_with_cross_keys(model, cross, target), target


def _name_loss(model: T5, names: list[Name]) -> Tensor:
    gold = torch.tensor([token for name in names for token in name.ids])
    negatives = torch.randint(len(model.unembedding), (_NEGATIVE_SAMPLES,))
    subset = VocabularySubset.of(gold, negatives)
    states, _ = _decode_names(model, names)
    return F.cross_entropy(subset.logits(model, states), subset.positions(gold))


def _spelled_right(model: T5, names: list[Name]) -> np.ndarray:
    """For each name, whether the model predicts all its tokens."""

    def check_batch(start: int) -> list[bool]:
        batch = names[start : start + _NAME_EVAL_BATCH_SIZE]
        states, target = _decode_names(model, batch)
        predicted = target.split(forward.logits(model, states).argmax(1))
        return [ids.tolist() == name.ids for ids, name in zip(predicted, batch, strict=True)]

    starts = range(0, len(names), _NAME_EVAL_BATCH_SIZE)
    return np.concatenate(list(map_in_threads(check_batch, starts)))


def _mlp_probe(
    train_features: np.ndarray, train_labels: np.ndarray, test_features: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Trains an MLP with early stopping. Gives its test logits, and whether it converged."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        inputs, labels = torch.from_numpy(train_features), torch.from_numpy(train_labels)
        all_rows = list(range(len(inputs)))
        validation_rows, training_rows = map(torch.tensor, _validation_split(all_rows))
        mlp = nn.Sequential(
            nn.Linear(inputs.shape[1], _MLP_HIDDEN_SIZE),
            nn.LeakyReLU(0.01),
            nn.Linear(_MLP_HIDDEN_SIZE, train_labels.max() + 1),
        )
        optimiser = torch.optim.Adam(mlp.parameters(), fused=True)

        def loss(rows: Tensor) -> Tensor:
            return F.cross_entropy(mlp(inputs[rows]), labels[rows])

        validation_losses: list[float] = []
        while len(validation_losses) < _MAX_EPOCHS and not _has_plateaued(validation_losses):
            batches = training_rows[torch.randperm(len(training_rows))].split(_MLP_BATCH_SIZE)
            one_epoch = Schedule(
                Batches(len(batches)),
                title=None,
                learning_rate=_MLP_LEARNING_RATE,
                warmup_steps=0,
                decay_share=0,
                data_parallel=False,
            )
            optimise(optimiser, loss, batches, one_epoch)
            validation_losses.append(loss(validation_rows).item())
        test_logits = mlp(torch.from_numpy(test_features)).detach().numpy()
        return test_logits, _has_plateaued(validation_losses)


def _has_plateaued(losses: list[float]) -> bool:
    return len(losses) > _PATIENCE and losses[-1] > 0.99 * losses[-1 - _PATIENCE]


def _validation_split[Item](items: list[Item]) -> tuple[list[Item], list[Item]]:
    """A tenth to validate on, and the rest to train on."""
    size = len(items) // 10 + 1
    return items[:size], items[size:]
