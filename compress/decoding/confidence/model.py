"""From an answer's features to the chance that it is right."""

import math
from collections.abc import Mapping
from pathlib import Path

from compress.records.base import read_json
from compress.records.manifest import ConfidenceWeights

BIAS = "bias"
DEFAULT_WEIGHTS_FILE = Path(__file__).with_name("weights.json")
DEFAULT_WEIGHTS = read_json(DEFAULT_WEIGHTS_FILE, ConfidenceWeights)
"""For a checkpoint, and for a bundle from before 0.4. Calibration starts from them."""


def confidence(features: Mapping[str, float] | None, weights: ConfidenceWeights) -> float:
    """An invalid answer has no features, and no chance."""
    if features is None:
        return 0.0
    chance = probability(features, weights.on_topic) * probability(features, weights.right)
    # A date that was guessed at is wrong as often as not, which no training question shows.
    return max(round(chance / 2 if features["unsure date"] else chance, 3), 0.001)


def probability(features: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return 0.5 + 0.5 * math.tanh(logit(features, weights) / 2)


def logit(features: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return weights[BIAS] + sum(weights.get(name, 0) * value for name, value in features.items())
