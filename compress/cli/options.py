"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from compress.errors import CompressError
from compress.records.cuts import MAX_BEAMS
from compress.records.templates import FORMAT_NAMES

Beams = Annotated[
    int | None,
    Option(min=1, max=MAX_BEAMS, help="Beam search.", show_default="1, or the bundle's"),
]
Constrained = Annotated[
    bool | None,
    Option(
        help="Where SQLite refuses an answer, take a likely one that it accepts.",
        show_default="yes for a new bundle; no for a checkpoint",
    ),
]
Data = Annotated[Path, Option(help="A folder of databases and questions.", show_default="the demo")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where the model runs.")]
InputFormat = Annotated[
    str | None,
    Option(
        help=f"The model's input layout: a template file, or one of {', '.join(FORMAT_NAMES)}.",
        show_default="the checkpoint's own, or the one that fits it best",
    ),
]
Model = Annotated[
    str, Option(help="A T5 or a PEFT adapter: folder or hub name.", show_default="the demo")
]
NoValues = Annotated[bool, Option("--no-values", help="Read no cell of a database.")]
Fuzzy = Annotated[bool, Option("--fuzzy", help="Match values with one wrong letter in a word.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Limit = Annotated[int | None, Option(min=1, help="Use a seeded sample of this many questions.")]
Split = Annotated[Literal["dev", "train", "test", "all"], Option(help="Which questions.")]
Threads = Annotated[int | None, Option(min=1, show_default="one for each core, up to 4")]


def matching(no_values: bool, fuzzy: bool) -> Literal["fuzzy", "none"] | None:
    """The value matching that the two flags ask for, or None to leave the default."""
    if no_values and fuzzy:
        raise CompressError("Give --no-values or --fuzzy, not both.")
    if no_values:
        return "none"
    return "fuzzy" if fuzzy else None
