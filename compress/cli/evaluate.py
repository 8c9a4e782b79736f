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
    from compress.records.scores import Verdict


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
    all_examples = load_split(data, split)
    scorer = Scorer(test_suites)
    indices = sample(all_examples, limit)
    examples = [all_examples[index] for index in indices]
    answers: list[dict[str, Any]]
    if predictions:
        db_ids = [example.schema.db_id for example in all_examples]
        lines = read_predictions(predictions, len(all_examples), db_ids)
        answers = [{"sql": lines[index], "cut_off": False, "confidence": None} for index in indices]
    else:
        options = EngineOptions(
            matching=matching(no_values, fuzzy),
            beams=beams,
            constrained=constrained,
            literals=literals,
        )
        outcomes = _generate(model or DEMO_MODEL, data, examples, options, device, input_format)
        answers = [asdict(outcome.answer) | {"cut_off": outcome.cut_off} for outcome in outcomes]

    verdicts, component_matches = [], []
    for example, answer in zip(examples, answers, strict=True):
        verdict = scorer.score(example, answer["sql"])
        verdicts.append(verdict)
        component_matches.append(components(example.query, verdict.sql, example.schema))
    _warn_of_gold_errors(indices, verdicts)
    if cut_off := sum(answer["cut_off"] for answer in answers):
        _warn(f"Answers cut off at the length limit: {cut_off}.")

    partial_credit = summarise_components(component_matches)
    levels, total = by_hardness(verdicts), summarise(verdicts)
    if as_json:
        result = total.model_dump() | partial_credit.model_dump()
        result["by_hardness"] = {level: accuracy.model_dump() for level, accuracy in levels.items()}
        result["items"] = [
            {"index": index, **verdict.model_dump(), **answer}
            for index, verdict, answer in zip(indices, verdicts, answers, strict=True)
        ]
        print(json.dumps(result))
    else:
        terminal.show_accuracy({**levels, "all": total})
        terminal.show_components(partial_credit)


def _warn_of_gold_errors(indices: Sequence[int], verdicts: "Sequence[Verdict]") -> None:
    for index, verdict in zip(indices, verdicts, strict=True):
        if verdict.gold_error:
            problem = f"The gold query of question {index + 1} is left out of execution accuracy."
            _warn(f"{problem} {verdict.gold_error}")


def _warn(message: str) -> None:
    warnings.warn(message, CompressWarning, stacklevel=2)


def _generate(
    model: str,
    data: Path,
    examples: "Sequence[Example]",
    options: "EngineOptions",
    device: Device,
    input_format: InputFormat,
) -> "list[Outcome]":
    """Answers the examples with a bundle or a checkpoint. Only a checkpoint imports torch."""
    from compress.progress import track
    from compress.records.manifest import Manifest, is_bundle
    from compress.records.templates import find_format

    requests = [(example.question, example.database, example.schema) for example in examples]
    if is_bundle(Path(model)):
        if input_format and find_format(input_format) != Manifest.of(Path(model)).input_format:
            raise CompressError(f"{model} was made for another input layout than {input_format}.")
        from compress.runtime.cores import default_threads
        from compress.runtime.engine import Engine

        engine = Engine(Path(model), 1, options, device)
        outcomes = engine.answer_many(requests, default_threads())
    else:
        from compress.model.checkpoints.layout_detection import with_layout
        from compress.model.checkpoints.loading import load
        from compress.model.device import use
        from compress.model.inference.backend import checkpoint_pipeline

        use(device)
        checkpoint = with_layout(load(model, input_format), data, options.matching or "exact")
        pipeline = checkpoint_pipeline(checkpoint, options)
        outcomes = pipeline.answer_many(requests, 1)
    return list(track(outcomes, "Answering", len(examples)))
