"""`compress finetune`"""

import time
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from compress import DEMO_DATA, DEMO_MODEL
from compress.cli.options import Data, Device, Fuzzy, InputFormat, Model, NoValues, matching
from compress.errors import CompressError

_MIN_MINUTES = 0.25
"""Importing torch and loading the smallest T5 leave nothing of less."""
_MAX_SAVING_SHARE = 0.2
"""Of the minutes. The first loading may include a download, which is not repeated."""


def finetune(
    context: Context,
    out: Annotated[Path, Option(help="The tuned model's folder. Unfinished training resumes.")],
    model: Model = DEMO_MODEL,
    data: Data = DEMO_DATA,
    method: Annotated[Literal["lora", "full", "prefix"], Option(help="What is trained.")] = "lora",
    minutes: Annotated[
        float | None,
        Option(
            help="For the whole command, with loading, scoring and saving.",
            show_default="as long as 9 epochs take",
        ),
    ] = None,
    align: Annotated[
        bool, Option("--align", help="First learn from the tables' rows which column holds what.")
    ] = False,
    rate: Annotated[
        float | None, Option(help="The learning rate.", show_default="by method")
    ] = None,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    input_format: InputFormat = None,
    device: Device = "cpu",
) -> None:
    """Teach a T5 your questions, from a plain model or from a Spider one."""
    started = time.monotonic()
    if minutes is not None and not _MIN_MINUTES <= minutes <= 1e5:
        raise CompressError(
            f"--minutes must be from {_MIN_MINUTES} to 100,000, not {minutes:g}. They also cover "
            "loading, scoring and saving."
        )
    if rate is not None and not 0 < rate <= 1:
        raise CompressError(f"--rate must be above 0 and at most 1, not {rate}.")
    if align and no_values:
        raise CompressError("--align reads the tables' cells, which --no-values forbids.")

    from compress.model.checkpoints.layout_detection import with_layout
    from compress.model.checkpoints.loading import load
    from compress.model.parallel.distributed import joined
    from compress.progress import console
    from compress.records.tuning import Recipe
    from compress.report import terminal
    from compress.training.finetuning import run
    from compress.training.finetuning.budget import Budget

    value_matching = matching(no_values, fuzzy) or "exact"
    recipe = Recipe(method=method, minutes=minutes, rate=rate, align=align, matching=value_matching)
    context.with_resource(joined(device))
    console.print(f"Loading {model} and {data}", soft_wrap=True, emoji=False)
    loading_started = time.monotonic()
    checkpoint = load(model, input_format)
    loading_seconds = time.monotonic() - loading_started
    checkpoint = with_layout(checkpoint, data, value_matching, must_fit=False)
    # The tuned model is loaded again to be scored, which takes about as long.
    saving_seconds = min(loading_seconds, _MAX_SAVING_SHARE * 60 * (minutes or 0))
    budget = Budget(minutes, started, saving_seconds) if minutes else None
    result = run.finetune(checkpoint, data, out, recipe, budget)
    terminal.show_finetune_result(result, out)
