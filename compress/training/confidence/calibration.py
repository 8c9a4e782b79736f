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

_L2_PENALTY = 40.0
"""On the distance from the built-in weights, so that a few questions cannot move them far."""
_BIAS_L2_PENALTY = 2.0
_ON_TOPIC_LOGIT = 1.5
"""What nine in ten of the labelled questions must reach."""
_BINS = 10
_THRESHOLDS = (0, 0.2, 0.5, 0.7, 0.8, 0.9)


def calibrate(
    features: Sequence[Features | None], right: Sequence[bool | None]
) -> ConfidenceWeights:
    """Fits the confidence weights to labelled answers, starting from the built-in ones.

    Invalid answers have no features, and answers whose gold query fails have no verdict. Both are
    left out.
    """
    rows, labels = [], []
    for row, label in zip(features, right, strict=True):
        if row and label is not None:
            rows.append(row)
            labels.append(label)
    if not rows:
        return DEFAULT_WEIGHTS
    on_topic = _with_bias_raised(rows, DEFAULT_WEIGHTS.on_topic)
    ceilings = [probability(row, on_topic) for row in rows]
    weights = fit_logistic(rows, labels, DEFAULT_WEIGHTS.right, _L2_PENALTY, ceilings)
    return ConfidenceWeights(on_topic=on_topic, right=weights)


def _with_bias_raised(rows: Sequence[Features], on_topic: Mapping[str, float]) -> dict[str, float]:
    """Raises the on-topic model's bias, if need be, until nine in ten of the rows pass.

    These questions are all on topic, but may not seem so where a schema's names are terse.
    """
    first_decile = np.percentile([logit(row, on_topic) for row in rows], 10)
    return {**on_topic, BIAS: round(on_topic[BIAS] + max(_ON_TOPIC_LOGIT - first_decile, 0), 3)}


def fit_logistic(
    rows: Sequence[Features],
    labels: Sequence[bool],
    prior: Mapping[str, float],
    l2_penalty: float,
    ceilings: Sequence[float] | float = 1.0,
) -> dict[str, float]:
    """Fits the probability `ceiling * sigmoid(weights @ row)`, with an L2 penalty on the distance
    from the `prior` weights. scikit-learn's penalty only pulls towards zero."""
    names = [name for name in prior if name != BIAS]
    values = np.array([[row[name] for name in names] for row in rows])
    prior_logits = prior[BIAS] + values @ [prior[name] for name in names]
    mean, scale = values.mean(0), np.maximum(values.std(0), 0.15)
    inputs = np.column_stack([(values - mean) / scale, np.ones(len(rows))])
    penalties = np.array([l2_penalty] * len(names) + [_BIAS_L2_PENALTY])

    def loss(change: np.ndarray) -> float:
        probs = (np.array(ceilings) * expit(prior_logits + inputs @ change)).clip(1e-9, 1 - 1e-9)
        return -np.log(np.where(labels, probs, 1 - probs)).sum() + penalties @ change**2 / 2

    change = minimize(loss, np.zeros(len(penalties)), method="L-BFGS-B").x
    slopes = change[:-1] / scale
    weights = {name: prior[name] + slope for name, slope in zip(names, slopes, strict=True)}
    weights[BIAS] = prior[BIAS] + change[-1] - slopes @ mean
    return {name: round(float(weight), 3) for name, weight in weights.items()}


def assess(confidences: Sequence[float], right: Sequence[bool | None]) -> Calibration | None:
    """Measures AUROC, the expected calibration error, and coverage and accuracy by threshold.

    An invalid answer's confidence is 0. Answers with no verdict are left out.
    """
    pairs = [
        (confidence, verdict)
        for confidence, verdict in zip(confidences, right, strict=True)
        if verdict is not None
    ]
    if not pairs:
        return None
    probs, verdicts = np.array(pairs, float).T
    bins = np.minimum(probs * _BINS, _BINS - 1).astype(int)
    coverage = []
    for threshold in _THRESHOLDS:
        answered = verdicts[probs >= threshold]
        accuracy = 100 * answered.mean() if len(answered) else None
        share = 100 * len(answered) / len(verdicts)
        coverage.append(Coverage(least_confidence=threshold, answered=share, accuracy=accuracy))
    return Calibration(
        auroc=_auroc(probs, verdicts),
        auroc_of_valid=_auroc(probs[probs > 0], verdicts[probs > 0]),
        error=np.abs(np.bincount(bins, probs - verdicts)).sum() / len(probs),
        coverage=coverage,
    )


def _auroc(probs: np.ndarray, verdicts: np.ndarray) -> float | None:
    return roc_auc_score(verdicts, probs) if len(set(verdicts)) > 1 else None
