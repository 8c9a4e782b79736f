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
from compress.runtime.engine import Engine
from compress.runtime.translator import default_threads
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
_TOPIC_PULL, _PULL = 1.0, 15.0


def fit(engine: Engine, examples: list[Example]) -> ConfidenceWeights:
    scorer, rng = Scorer(), random.Random(SEED)
    requests: list[Request] = [(e.question, e.database, e.schema) for e in examples]
    rows, right = list[Features](), list[bool]()
    outcomes = engine.answer_many(requests, default_threads())
    for example, outcome in zip(examples, outcomes, strict=True):
        verdict = scorer.executes(example, outcome.sql)
        if outcome.features and verdict is not None:
            rows.append(outcome.features)
            right.append(verdict)

    off_topic = [
        (question, *request[1:])
        for question in _OFF_TOPIC.read_text(encoding="utf-8").splitlines()
        for request in rng.sample(requests, _DATABASES_PER_OFF_TOPIC_QUESTION)
    ]
    strays = [o.features for o in engine.answer_many(off_topic, default_threads()) if o.features]
    labels = [True] * len(rows) + [False] * len(strays)
    zeros = dict.fromkeys((*_TOPIC_FEATURES, BIAS), 0.0)
    on_topic = fit_logistic(rows + strays, labels, zeros, _TOPIC_PULL)
    ceilings = [probability(row, on_topic) for row in rows]
    zeros = dict.fromkeys((*rows[0], BIAS), 0.0)
    return ConfidenceWeights(
        on_topic=on_topic, right=fit_logistic(rows, right, zeros, _PULL, ceilings)
    )


def main(bundle: str, *folders: str) -> None:
    examples = []
    for folder in folders:
        dev = load_split(Path(folder))
        examples += [e for e, held in zip(dev, held_out(dev), strict=True) if not held]
    # Every repair is kept, so that the weights learn which to refuse.
    engine = Engine(Path(bundle), 1, EngineOptions(constrained=True, min_repair_confidence=0))
    DEFAULT_WEIGHTS_FILE.write_text(fit(engine, examples).model_dump_json(indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
