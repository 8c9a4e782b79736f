"""Fits the built-in confidence weights again, after a change to the features:

    python -m compress.training.confidence.defaults BUNDLE DATA [DATA …]

Only each data set's choosing half is read. The off-topic questions are model-written.
"""

import random
import sys
from pathlib import Path

from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.sampling import SEED, held_out
from compress.decoding.confidence.model import BIAS, DEFAULT_WEIGHTS_FILE, probability
from compress.decoding.pipeline import EngineOptions, Request
from compress.records.manifest import ConfidenceWeights
from compress.runtime.cores import default_threads
from compress.runtime.engine import Engine
from compress.scoring.scorer import Scorer
from compress.training.confidence.calibration import Features, fit_logistic

_OFF_TOPIC = Path(__file__).with_name("off_topic.txt")
_DATABASES_PER_OFF_TOPIC_QUESTION = 8
_TOPIC_FEATURES = (
    "best match in schema",
    "mean match in schema",
    "foreign words",
    "most named table",
    "absent string",
)
_TOPIC_L2_PENALTY, _L2_PENALTY = 1.0, 15.0


def fit(engine: Engine, examples: list[Example]) -> ConfidenceWeights:
    """Fits both logistic models: whether a question is on topic, and whether an answer is right."""
    scorer = Scorer()
    requests: list[Request] = [
        (example.question, example.database, example.schema) for example in examples
    ]
    rows, right = list[Features](), list[bool]()
    outcomes = engine.answer_many(requests, default_threads())
    for example, outcome in zip(examples, outcomes, strict=True):
        verdict = scorer.executes(example, outcome.sql)
        if outcome.features and verdict is not None:
            rows.append(outcome.features)
            right.append(verdict)

    off_topic_rows = _off_topic_features(engine, examples)
    labels = [True] * len(rows) + [False] * len(off_topic_rows)
    zero_prior = dict.fromkeys((*_TOPIC_FEATURES, BIAS), 0.0)
    on_topic = fit_logistic(rows + off_topic_rows, labels, zero_prior, _TOPIC_L2_PENALTY)
    ceilings = [probability(row, on_topic) for row in rows]
    zero_prior = dict.fromkeys((*rows[0], BIAS), 0.0)
    return ConfidenceWeights(
        on_topic=on_topic, right=fit_logistic(rows, right, zero_prior, _L2_PENALTY, ceilings)
    )


def _off_topic_features(engine: Engine, examples: list[Example]) -> list[Features]:
    """Asks each off-topic question of a few of the examples' databases."""
    rng = random.Random(SEED)
    requests: list[Request] = []
    for question in _OFF_TOPIC.read_text(encoding="utf-8").splitlines():
        for example in rng.sample(examples, _DATABASES_PER_OFF_TOPIC_QUESTION):
            requests.append((question, example.database, example.schema))
    outcomes = engine.answer_many(requests, default_threads())
    return [outcome.features for outcome in outcomes if outcome.features]


def main(bundle: str, *folders: str) -> None:
    examples = []
    for folder in folders:
        dev = load_split(Path(folder))
        examples += [example for example, held in zip(dev, held_out(dev), strict=True) if not held]
    # Every repair is kept, so that the weights learn which to refuse.
    engine = Engine(Path(bundle), 1, EngineOptions(constrained=True, min_repair_confidence=0))
    DEFAULT_WEIGHTS_FILE.write_text(fit(engine, examples).model_dump_json(indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
