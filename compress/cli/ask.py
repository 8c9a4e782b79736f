"""`compress ask`"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from compress.cli.options import Beams, Constrained, Device, Fuzzy, NoValues, Threads, matching
from compress.decoding.answer import DOUBTFUL, Answer
from compress.report import rows

INVALID = 4
"""The exit status when the SQL does not compile."""


def ask(
    bundle: Annotated[Path, Argument(help="A bundle that `prune` wrote.")],
    question: str,
    db: Annotated[Path, Option(help="A SQLite file.")],
    run: Annotated[bool, Option("--run", help="Also print the query's rows.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the whole answer as JSON.")] = False,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Translate a question into SQL."""
    from compress.runtime.translator import Translator

    values = matching(no_values, fuzzy)
    translator = Translator(bundle, device, threads, values, beams, constrained)
    answer = translator.answer(question, db)
    if not as_json:
        print(rows.visible(answer.sql), flush=True)
    _print_doubts(answer)
    result = translator.run(answer.sql, db) if run and answer.valid else None
    if as_json:
        print(json.dumps(asdict(answer) | (rows.as_json(result) if result else {})))
    elif result:
        rows.write_csv(result, sys.stdout)
    if result and result.truncated:
        _warn(f"Only the first {len(result.rows):,} rows are shown.")
    if not answer.valid:
        raise Exit(INVALID)


def _print_doubts(answer: Answer) -> None:
    for message in answer.warnings:
        _warn(message)
    if answer.repaired:
        _warn("The model's first answer was refused, and this one is a repair.")
    if answer.valid and answer.confidence < DOUBTFUL:
        _warn(f"This answer is doubtful: its confidence is {answer.confidence:.2f}.")


def _warn(message: str) -> None:
    print(f"Warning: {rows.visible(message)}", file=sys.stderr)
