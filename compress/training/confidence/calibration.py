"""Fitting a bundle's confidence to answers whose verdict is known, and checking it on others."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from compress.decoding.confidence.model import BIAS, DEFAULT_WEIGHTS, logit, probability
from compress.records.manifest import ConfidenceWeights
from compress.records.prune_result import Calibration, Coverage

Features = Mapping[str, float]

_PULL = 40.0
"""Towards the built-in weights, so that a few questions cannot move them far."""
_BIAS_PULL = 2.0
_SURELY_ON_TOPIC = 1.5
"""A logit."""
_BINS = 10
_THRESHOLDS = (0, 0.2, 0.5, 0.7, 0.8, 0.9)


def calibrate(
    features: Sequence[Features | None], right: Sequence[bool | None]
) -> ConfidenceWeights:
    """Invalid answers have no features, and answers whose gold query fails have no verdict."""
    known = [(f, v) for f, v in zip(features, right, strict=True) if f and v is not None]
    if not known:
        return DEFAULT_WEIGHTS
    rows, labels = zip(*known, strict=True)
    on_topic = _admitting(rows, DEFAULT_WEIGHTS.on_topic)
    ceilings = [probability(row, on_topic) for row in rows]
    return ConfidenceWeights(
        on_topic=on_topic, right=fit_logistic(rows, labels, DEFAULT_WEIGHTS.right, _PULL, ceilings)
    )


def _admitting(rows: Sequence[Features], on_topic: Mapping[str, float]) -> dict[str, float]:
    """These questions are all on topic. Where the schema's names are so terse that over a tenth
    of them do not seem so, the bar is lowered."""
    lowest = np.percentile([logit(row, on_topic) for row in rows], 10)
    return {**on_topic, BIAS: round(on_topic[BIAS] + max(_SURELY_ON_TOPIC - lowest, 0), 3)}


def fit_logistic(
    rows: Sequence[Features],
    labels: Sequence[bool],
    prior: Mapping[str, float],
    pull: float,
    ceilings: Sequence[float] | float = 1.0,
) -> dict[str, float]:
    """Weights near the `prior`'s for the chance `ceiling * sigmoid(weights @ row)`. scikit-learn
    can only pull weights towards zero."""
    names = [name for name in prior if name != BIAS]
    values = np.array([[row[name] for name in names] for row in rows])
    start = prior[BIAS] + values @ [prior[name] for name in names]
    mean, scale = values.mean(0), np.maximum(values.std(0), 0.15)
    inputs = np.column_stack([(values - mean) / scale, np.ones(len(rows))])
    pulls = np.array([pull] * len(names) + [_BIAS_PULL])

    def loss(change: np.ndarray) -> float:
        chances = (np.array(ceilings) * expit(start + inputs @ change)).clip(1e-9, 1 - 1e-9)
        return -np.log(np.where(labels, chances, 1 - chances)).sum() + pulls @ change**2 / 2

    change = minimize(loss, np.zeros(len(pulls)), method="L-BFGS-B").x
    slopes = change[:-1] / scale
    weights = {name: prior[name] + slope for name, slope in zip(names, slopes, strict=True)}
    weights[BIAS] = prior[BIAS] + change[-1] - slopes @ mean
    return {name: round(float(weight), 3) for name, weight in weights.items()}


def assess(confidences: Sequence[float], right: Sequence[bool | None]) -> Calibration | None:
    """An invalid answer's confidence is 0."""
    pairs = [
        (c, verdict) for c, verdict in zip(confidences, right, strict=True) if verdict is not None
    ]
    if not pairs:
        return None
    chances, verdicts = np.array(pairs, float).T
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    coverage = []
    for threshold in _THRESHOLDS:
        answered = verdicts[chances >= threshold]
        accuracy = 100 * answered.mean() if len(answered) else None
        share = 100 * len(answered) / len(verdicts)
        coverage.append(Coverage(least_confidence=threshold, answered=share, accuracy=accuracy))
    return Calibration(
        auroc=_auroc(chances, verdicts),
        auroc_of_valid=_auroc(chances[chances > 0], verdicts[chances > 0]),
        error=np.abs(np.bincount(bins, chances - verdicts)).sum() / len(chances),
        coverage=coverage,
    )


def _auroc(chances: np.ndarray, verdicts: np.ndarray) -> float | None:
    return roc_auc_score(verdicts, chances) if len(set(verdicts)) > 1 else None
