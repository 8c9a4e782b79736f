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
from compress.data.serialise import Prompt, nodes
from compress.data.tokens import Vocabulary
from compress.model import forward
from compress.model.batches import Tokens
from compress.model.hardware.threads import map_in_threads
from compress.model.t5 import T5
from compress.training.loop import Batches, Schedule, train
from compress.training.trainable import Whole, trained

_NAMES_A_QUESTION, _NAMES_A_STEP = 12, 32
_STRANGERS = 2048
_SETTLED = 0.02
"""The most that a converged probe's accuracy rises in the last third of its training."""
_MAX_ITERATIONS, _MAX_EPOCHS, _PATIENCE = 300, 120, 5


@dataclass(frozen=True)
class Name:
    owner: int
    states: Tensor
    """Its tokens' encodings."""
    ids: list[int]


@dataclass(frozen=True)
class Encoded:
    names: list[Name]
    pairs: np.ndarray
    """[pair, 3 * D]: both nodes' pooled encodings, and their product."""
    relations: np.ndarray
    owners: np.ndarray
    """Each pair's question, as its place among those given."""


@dataclass(frozen=True)
class Probed:
    guesses: np.ndarray
    right: np.ndarray
    owners: np.ndarray
    converged: bool


def encode(model: T5, prompts: Sequence[Prompt], vocabulary: Vocabulary) -> Encoded:
    """Any model is given the same names and pairs."""

    def one(owner: int) -> tuple[list[Name], dict[str, Tensor]]:
        prompt, chance = prompts[owner], random.Random(owner)
        states = model.normalise(forward.encode(model, Tokens.of([prompt])), model.encoder.norm)
        spans = [list(node.span) for node in nodes(prompt, vocabulary) if node.span]
        names = [
            Name(owner, states[span], [*(prompt.ids[n] for n in span), model.end])
            for span in chance.sample(spans, min(_NAMES_A_QUESTION, len(spans)))
        ]
        features = {}
        for relation, pairs in relations.pairs(prompt, vocabulary).items():
            first, second = (states[list(item.span)].mean(0) for item in chance.choice(pairs))
            features[relation] = torch.cat([first, second, first * second])
        return names, features

    names, features = zip(*map_in_threads(one, range(len(prompts))), strict=True)
    return Encoded(
        [name for own in names for name in own],
        torch.stack([pair for own in features for pair in own.values()]).cpu().numpy(),
        np.array([relation for own in features for relation in own]),
        np.array([owner for owner, own in enumerate(features) for _ in own]),
    )


def name_probe(pretrained: T5, taught: Encoded, asked: Encoded, steps: int, title: str) -> Probed:
    """A T5 decoder learns to spell a name from its tokens' encodings alone."""
    probe = pretrained.map(lambda sub: sub if sub.module.startswith("decoder") else None)
    checked, known = _split(taught.names)

    def logits(model: T5, names: list[Name], rows: Tensor | None = None) -> tuple[Tensor, Tokens]:
        source = Tokens.pack([name.ids[:-1] for name in names])
        target = Tokens.pack([[model.start, *name.ids[:-1]] for name in names])
        cross = forward.memory_keys(model, source, torch.cat([name.states for name in names]))
        return forward.logits(model, forward.decode_with(model, cross, target), rows), target

    def loss(model: T5, names: list[Name]) -> Tensor:
        gold = torch.tensor([token for name in names for token in name.ids])
        rivals = torch.cat([gold, torch.randint(len(model.unembedding), (_STRANGERS,))]).unique()
        scores, _ = logits(model, names, model.unembedding[rivals])
        return F.cross_entropy(scores, torch.searchsorted(rivals, gold))

    def spelled(model: T5, names: list[Name]) -> np.ndarray:
        def some(start: int) -> list[bool]:
            scores, target = logits(model, own := names[start : start + 128])
            found = zip(target.split(scores.argmax(1)), own, strict=True)
            return [tokens.tolist() == name.ids for tokens, name in found]

        return np.concatenate(list(map_in_threads(some, range(0, len(names), 128))))

    def batches(seed: int) -> list[list[Name]]:
        return [random.Random(seed + offset).choices(known, k=_NAMES_A_STEP)]

    accuracies, offset = [], 0
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for length in (2 * steps // 3 + 1, steps // 3 + 1):
            schedule = Schedule(Batches(length), title, together=False)
            train(weights := Whole(probe), loss, batches, schedule)
            probe = trained(weights)
            accuracies.append(spelled(probe, checked).mean())
            offset += length
    right, owners = spelled(probe, asked.names), np.array([name.owner for name in asked.names])
    converged = accuracies[1] > 0 and accuracies[1] - accuracies[0] <= _SETTLED
    return Probed(right, right, owners, converged)


def link_probes(taught: Encoded, asked: Encoded) -> tuple[Probed, Probed]:
    """Logistic regression with the default L2 penalty of 1, and an MLP."""
    scaler = StandardScaler().fit(taught.pairs)
    known, new = scaler.transform(taught.pairs), scaler.transform(asked.pairs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        linear = LogisticRegression(max_iter=_MAX_ITERATIONS, tol=1e-3)
        linear.fit(known, taught.relations)
    scores, settled = _mlp(known, np.searchsorted(linear.classes_, taught.relations), new)

    def probed(guesses: np.ndarray, converged: bool) -> Probed:
        return Probed(guesses, guesses == asked.relations, asked.owners, converged)

    return (
        probed(linear.predict(new), linear.n_iter_[0] < _MAX_ITERATIONS),
        probed(linear.classes_[scores.argmax(1)], settled),
    )


def _mlp(known: np.ndarray, labels: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, bool]:
    """Trained until its loss on a tenth of the training pairs has stopped falling."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        inputs, wanted = torch.from_numpy(known), torch.from_numpy(labels)
        checked, rows = map(torch.tensor, _split(list(range(len(known)))))
        mlp = nn.Sequential(
            nn.Linear(known.shape[1], 64), nn.LeakyReLU(0.01), nn.Linear(64, labels.max() + 1)
        )
        optimiser, losses = torch.optim.Adam(mlp.parameters(), 1e-4, fused=True), list[float]()
        while len(losses) < _MAX_EPOCHS and not _stalled(losses):
            for batch in rows[torch.randperm(len(rows))].split(64):
                F.cross_entropy(mlp(inputs[batch]), wanted[batch]).backward()
                optimiser.step()
                optimiser.zero_grad()
            losses.append(F.cross_entropy(mlp(inputs[checked]), wanted[checked]).item())
        return mlp(torch.from_numpy(new)).detach().numpy(), _stalled(losses)


def _stalled(losses: list[float]) -> bool:
    return len(losses) > _PATIENCE and losses[-1] > 0.99 * losses[-1 - _PATIENCE]


def _split[Item](items: list[Item]) -> tuple[list[Item], list[Item]]:
    """A tenth to check on, and the rest."""
    return items[: len(items) // 10 + 1], items[len(items) // 10 + 1 :]
