"""What the encodings hold: node name reconstruction, and link prediction (Tables 1 and 10)."""

import copy
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import f1_score

from analyses.probes import Probed, encode, link_probes, name_probe
from analyses.samples import enough_to_train_probe, probe_test_questions, probe_training_set
from compress.errors import CompressError
from compress.interventions.lab import Lab
from compress.model import device
from compress.model.checkpoints.conversion import convert
from compress.model.checkpoints.loading import load
from compress.model.t5 import T5
from compress.progress import console
from compress.records.analysis import Estimate, Grid, Study
from compress.scoring.intervals import estimate

_TRAINING_QUESTIONS = 250
_NAME_STEPS = 160
_MAX_NAME_STEPS = 4 * _NAME_STEPS
_NAMES = "names"
_LINKS_LINEAR = "links, logistic regression"
_LINKS_MLP = "links, MLP"

_Results = dict[str, dict[str, Probed]]
"""By model, and then by probe."""


def study(lab: Lab) -> Study:
    """Fits the same probes to the tuned, the pretrained and a random model's encodings."""
    models = _models(lab)
    questions = probe_test_questions(lab)
    test_prompts = [lab.prompts[index] for index in questions]
    _, training_prompts = probe_training_set(lab, _TRAINING_QUESTIONS)
    enough_data = enough_to_train_probe(lab, _TRAINING_QUESTIONS)
    decoder = models.get("pretrained", lab.model)
    steps = min(lab.size(_NAME_STEPS), _MAX_NAME_STEPS)
    results: _Results = {}
    for name, model in models.items():
        train = encode(model, training_prompts, lab.vocabulary)
        test = encode(model, test_prompts, lab.vocabulary)
        by_probe = {_NAMES: name_probe(decoder, train, test, steps, f"Name probe: {name}")}
        by_probe[_LINKS_LINEAR], by_probe[_LINKS_MLP] = link_probes(train, test)
        results[name] = {
            probe: replace(result, converged=result.converged and enough_data)
            for probe, result in by_probe.items()
        }
    groups = np.array([lab.examples[index].group for index in questions])

    def contrast(probe: str, signs: dict[str, int]) -> Estimate | None:
        """Estimates a signed sum of the probe's accuracies on some models, if all converged."""
        if not all(name in results and results[name][probe].converged for name in signs):
            return None
        total = np.sum([sign * results[name][probe].right for name, sign in signs.items()], 0)
        return estimate(total, groups[results["tuned"][probe].owners])

    return Study(
        grids=[
            _accuracy_grid(results, lab.describe(questions)),
            _relation_grid(results, test.relations),  # Every model is given the same pairs.
        ],
        estimates={
            "names": contrast(_NAMES, {"tuned": 1}),
            "links, tuned over pretrained": contrast(_LINKS_LINEAR, {"tuned": 1, "pretrained": -1}),
            "links, pretrained over random": contrast(
                _LINKS_LINEAR, {"pretrained": 1, "random": -1}
            ),
        },
    )


def _models(lab: Lab) -> dict[str, T5]:
    """The tuned model, the pretrained one if it loads, and one with random weights."""
    checkpoint = lab.checkpoint
    original = checkpoint.original
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        untrained = convert(type(original)(copy.deepcopy(original.config)))
        # Prefix-tuning leaves the pretrained weights as they are.
        pretrained = convert(original) if lab.model.shape.prefixed else None
    models = {"tuned": lab.model}
    try:
        if pretrained is None and checkpoint.pretrained:
            pretrained = load(checkpoint.pretrained).model
        if pretrained is not None:
            _check_compatible(pretrained, lab.model)
            models["pretrained"] = pretrained.to(device.current())
    except CompressError as error:
        console.print(f"The pretrained model is left out. {error}")
    models["random"] = untrained.to(device.current())
    return models


def _check_compatible(pretrained: T5, tuned: T5) -> None:
    same_width = pretrained.embedding.shape[1] == tuned.embedding.shape[1]
    if not same_width or len(pretrained.embedding) < len(tuned.embedding):
        raise CompressError("It has another width or vocabulary than the tuned one.")


def _accuracy_grid(results: _Results, sample: str) -> Grid:
    rows, unconverged = {}, []
    for name, by_probe in results.items():
        rows[name] = {probe: float(result.right.mean()) for probe, result in by_probe.items()}
        unconverged += [
            f"{probe} ({name})" for probe, result in by_probe.items() if not result.converged
        ]
    note = f"Accuracy on {sample}, of probes fitted to training questions."
    if unconverged:
        note += f" These had not converged, or had too few questions: {'; '.join(unconverged)}."
    if "pretrained" not in results:
        note += (
            " The checkpoint names no pretrained model that loads, so the name probe starts from "
            "its own decoder."
        )
    return Grid.of("Name reconstruction and link prediction (Table 1)", note, rows)


def _relation_grid(results: _Results, labels: np.ndarray) -> Grid:
    """Each model's F1 on each relation. `labels` has the true relation of each test pair."""
    relations, counts = np.unique(labels, return_counts=True)
    rows: dict[str, dict[str, float]] = {
        str(relation): {"pairs": int(count)}
        for relation, count in zip(relations, counts, strict=True)
    }
    for name, by_probe in results.items():
        predictions = by_probe[_LINKS_LINEAR].guesses
        scores = f1_score(labels, predictions, labels=relations, average=None, zero_division=0)
        for relation, score in zip(relations, scores, strict=True):
            rows[str(relation)][name] = float(score)
    note = (
        "F1 of the logistic regression. Each question gives one pair of each relation that it has."
    )
    return Grid.of("Link prediction by relation (Table 10)", note, rows, "low")
