"""What the encodings hold: node names, and the links between nodes (Tables 1 and 10)."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import f1_score

from analyses.probes import Encoded, Probed, encode, link_probes, name_probe
from compress.errors import CompressError
from compress.interventions.lab import Lab
from compress.model.checkpoints.conversion import convert
from compress.model.checkpoints.loading import load
from compress.model.hardware import device
from compress.model.t5 import T5
from compress.progress import console
from compress.records.analysis import Estimate, Grid, Study
from compress.scoring.intervals import estimate

_TRAINING_QUESTIONS = 250
_NAME_STEPS = 160
_PROBES = ("names", "links, logistic regression", "links, MLP")


def study(lab: Lab) -> Study:
    models, questions = dict(_models(lab)), lab.unseen_sample()
    prompts = [lab.prompts[index] for index in questions]
    decoder = models.get("pretrained", lab.model)
    found: dict[str, dict[str, Probed]] = {}
    for name, model in models.items():
        taught, asked = (
            encode(model, own, lab.vocabulary)
            for own in (lab.training_sample(_TRAINING_QUESTIONS)[1], prompts)
        )
        steps = min(lab.size(_NAME_STEPS), 4 * _NAME_STEPS)
        names = name_probe(decoder, taught, asked, steps, f"Name probe: {name}")
        found[name] = {
            probe: replace(own, converged=own.converged and lab.can_teach(_TRAINING_QUESTIONS))
            for probe, own in zip(_PROBES, (names, *link_probes(taught, asked)), strict=True)
        }
    groups = np.array([lab.examples[index].group for index in questions])

    def contrast(probe: str, weights: dict[str, int]) -> Estimate | None:
        if not all(name in found and found[name][probe].converged for name in weights):
            return None
        total = np.sum([sign * found[name][probe].right for name, sign in weights.items()], 0)
        return estimate(total, groups[found["tuned"][probe].owners])

    note = f"Accuracy on {lab.describe(questions)}, of probes fitted to training questions."
    if late := [
        f"{p} ({name})" for name in found for p, own in found[name].items() if not own.converged
    ]:
        note += f" These had not converged, or had too few questions: {'; '.join(late)}."
    if "pretrained" not in found:
        note += (
            " The checkpoint names no pretrained model that loads, so the name probe starts from "
            "its own decoder."
        )
    accuracy = {
        name: {p: float(own.right.mean()) for p, own in each.items()}
        for name, each in found.items()
    }
    return Study(
        grids=[
            Grid.of("Name reconstruction and link prediction (Table 1)", note, accuracy),
            _by_relation(found, asked),
        ],
        estimates={
            "names": contrast(_PROBES[0], {"tuned": 1}),
            "links, tuned over pretrained": contrast(_PROBES[1], {"tuned": 1, "pretrained": -1}),
            "links, pretrained over random": contrast(_PROBES[1], {"pretrained": 1, "random": -1}),
        },
    )


def _models(lab: Lab) -> Iterator[tuple[str, T5]]:
    checkpoint = lab.checkpoint
    yield "tuned", lab.model
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        random = convert(type(checkpoint.original)(copy.deepcopy(checkpoint.original.config)))
        backbone = convert(checkpoint.original) if lab.model.shape.prefixed else None
    try:
        if pretrained := backbone or (checkpoint.pretrained and load(checkpoint.pretrained).model):
            yield "pretrained", _matching(pretrained.to(device.current()), lab.model)
    except CompressError as error:
        console.print(f"The pretrained model is left out. {error}")
    yield "random", random.to(device.current())


def _matching(pretrained: T5, tuned: T5) -> T5:
    if pretrained.embedding.shape[1] != tuned.embedding.shape[1] or len(pretrained.embedding) < len(
        tuned.embedding
    ):
        raise CompressError("It has another width or vocabulary than the tuned one.")
    return pretrained


def _by_relation(found: dict[str, dict[str, Probed]], asked: Encoded) -> Grid:
    relations, counts = np.unique(asked.relations, return_counts=True)
    rows: dict[str, dict[str, float]] = {
        str(name): {"pairs": int(count)} for name, count in zip(relations, counts, strict=True)
    }
    for model, each in found.items():
        guesses = each[_PROBES[1]].guesses
        scores = f1_score(asked.relations, guesses, labels=relations, average=None, zero_division=0)
        for name, score in zip(relations, scores, strict=True):
            rows[str(name)][model] = float(score)
    note = (
        "F1 of the logistic regression. Each question gives one pair of each relation that it has."
    )
    return Grid.of("Link prediction by relation (Table 10)", note, rows, "low")
