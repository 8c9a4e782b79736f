"""`compress evaluate`"""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from compress import DEMO_DATA, DEMO_MODEL
from compress.cli.options import (
    Beams,
    Constrained,
    Data,
    Device,
    Fuzzy,
    InputFormat,
    Json,
    Limit,
    NoValues,
    Split,
    matching,
)
from compress.errors import CompressError, CompressWarning

if TYPE_CHECKING:
    from compress.data.example import Example
    from compress.decoding.answer import Outcome
    from compress.decoding.pipeline import EngineOptions


def evaluate(
    model: Annotated[
        str | None, Argument(help="A checkpoint or a bundle.", show_default="the demo")
    ] = None,
    data: Data = DEMO_DATA,
    split: Split = "dev",
    predictions: Annotated[Path | None, Option(help="Score this file, one query a line.")] = None,
    test_suites: Annotated[Path | None, Option(help="Holds DB_ID/*.sqlite test suites.")] = None,
    limit: Limit = None,
    as_json: Json = False,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    beams: Beams = None,
    constrained: Constrained = None,
    literals: Annotated[
        bool | None,
        Option(
            help="Copy each literal from a cell or from the question.",
            show_default="yes for a bundle, or with --constrained",
        ),
    ] = None,
    input_format: InputFormat = None,
    device: Device = "cpu",
) -> None:
    """Score a model, a bundle or a file of predictions."""
    from compress.data.dataset import load_split
    from compress.data.sampling import sample
    from compress.decoding.pipeline import EngineOptions
    from compress.report import terminal
    from compress.scoring.components import components, summarise_components
    from compress.scoring.predictions import read_predictions
    from compress.scoring.scorer import Scorer, by_hardness, summarise

    if model and predictions:
        raise CompressError("Give a model or --predictions, not both.")
    everything, scorer = load_split(data, split), Scorer(test_suites)
    picked = sample(everything, limit)
    examples = [everything[index] for index in picked]
    if predictions:
        lines = read_predictions(predictions, len(everything), [e.schema.db_id for e in everything])
        answers: list[dict[str, Any]] = [
            {"sql": lines[index], "cut_off": False, "confidence": None} for index in picked
        ]
    else:
        levers = EngineOptions(
            matching=matching(no_values, fuzzy),
            beams=beams,
            constrained=constrained,
            literals=literals,
        )
        outcomes = _outcomes(model or DEMO_MODEL, examples, levers, device, input_format)
        answers = [asdict(outcome.answer) | {"cut_off": outcome.cut_off} for outcome in outcomes]
    items, verdicts = [], []
    for index, example, answer in zip(picked, examples, answers, strict=True):
        verdicts.append(verdict := scorer.score(example, answer["sql"]))
        items.append({"index": index, **verdict.model_dump(), **answer})
        if verdict.gold_error:
            problem = f"The gold query of question {index + 1} is left out of execution accuracy."
            warnings.warn(f"{problem} {verdict.gold_error}", CompressWarning, stacklevel=1)
    if count := sum(answer["cut_off"] for answer in answers):
        warnings.warn(
            f"Answers cut off at the length limit: {count}.", CompressWarning, stacklevel=1
        )
    parts = summarise_components(
        [components(e.query, v.sql, e.schema) for e, v in zip(examples, verdicts, strict=True)]
    )
    levels, total = by_hardness(verdicts), summarise(verdicts)
    if as_json:
        hardness = {level: accuracy.model_dump() for level, accuracy in levels.items()}
        print(
            json.dumps(
                {
                    **total.model_dump(),
                    **parts.model_dump(),
                    "by_hardness": hardness,
                    "items": items,
                }
            )
        )
    else:
        terminal.show_accuracy({**levels, "all": total})
        terminal.show_components(parts)


def _outcomes(
    model: str,
    examples: "Sequence[Example]",
    levers: "EngineOptions",
    device: Device,
    input_format: InputFormat,
) -> "list[Outcome]":
    from compress.progress import track
    from compress.records.manifest import is_bundle

    requests = [(e.question, e.database, e.schema) for e in examples]
    if is_bundle(Path(model)):
        from compress.runtime.engine import Engine
        from compress.runtime.translator import default_threads

        outcomes = Engine(Path(model), 1, levers, device).answer_many(requests, default_threads())
    else:
        from compress.model.checkpoints.loading import load
        from compress.model.hardware.device import use
        from compress.model.inference.backend import checkpoint_pipeline

        use(device)
        outcomes = checkpoint_pipeline(load(model, input_format), levers).answer_many(requests, 1)
    return list(track(outcomes, "Answering", len(examples)))
