"""`compress evaluate`"""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    from compress.records.cuts import Matching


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
    input_format: InputFormat = None,
    device: Device = "cpu",
) -> None:
    """Score a model, a bundle or a file of predictions."""
    from compress.data.dataset import load_split
    from compress.data.sampling import sample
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
        lines = read_predictions(predictions, len(everything))
        answers = [(lines[index], False) for index in picked]
    else:
        answers = _answer(
            model or DEMO_MODEL,
            examples,
            device,
            input_format,
            matching(no_values, fuzzy),
            beams,
            constrained,
        )
    items, verdicts = [], []
    for index, example, (sql, cut_off) in zip(picked, examples, answers, strict=True):
        verdicts.append(verdict := scorer.score(example, sql))
        items.append({"index": index, **verdict.model_dump(), "cut_off": cut_off})
        if verdict.gold_error:
            problem = f"The gold query of question {index + 1} is left out of execution accuracy."
            warnings.warn(f"{problem} {verdict.gold_error}", CompressWarning, stacklevel=1)
    if count := sum(cut_off for _, cut_off in answers):
        warnings.warn(
            f"Answers cut off at the length limit: {count}.", CompressWarning, stacklevel=1
        )
    parts = summarise_components(
        [components(e.query, sql, e.schema) for e, (sql, _) in zip(examples, answers, strict=True)]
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


def _answer(
    model: str,
    examples: "Sequence[Example]",
    device: Device,
    input_format: InputFormat,
    values: "Matching | None",
    beams: int | None,
    constrained: bool | None,
) -> list[tuple[str, bool]]:
    """Each question's SQL, and whether it was cut off."""
    from compress.progress import track
    from compress.records.manifest import is_bundle

    if is_bundle(Path(model)):
        from compress.runtime.engine import Engine, Levers
        from compress.runtime.translator import default_threads

        requests = [(e.question, e.database, e.schema) for e in examples]
        answers = Engine(
            Path(model), 1, Levers(matching=values, beams=beams, constrained=constrained), device
        ).answer_many(requests, default_threads())
        return [(a.sql, a.cut_off) for a in track(answers, "Answering", len(examples))]

    from compress.data.finishing import finish
    from compress.data.serialise import serialise
    from compress.model.answering import answer
    from compress.model.checkpoint import load
    from compress.model.device import use
    from compress.records.cuts import GREEDY
    from compress.runtime.decoding import Question

    use(device)
    checkpoint = load(model, input_format)
    prompts = serialise(examples, checkpoint.vocabulary, values or "exact")
    questions = [Question(p, e.database, e.schema) for p, e in zip(prompts, examples, strict=True)]
    found = answer(
        checkpoint.model, checkpoint.vocabulary, questions, GREEDY.overridden(beams, constrained)
    )
    return [
        (finish(ids, prompt, checkpoint.vocabulary), ids[-1] != checkpoint.model.end)
        for ids, prompt in zip(found, prompts, strict=True)
    ]
