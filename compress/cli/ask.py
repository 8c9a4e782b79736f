"""`compress ask`"""

import csv
import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from compress.cli.options import Beams, Constrained, Device, Fuzzy, NoValues, Threads, matching
from compress.errors import CompressWarning


def ask(
    bundle: Annotated[Path, Argument(help="A bundle that `prune` wrote.")],
    question: str,
    db: Annotated[Path, Option(help="A SQLite file.")],
    run: Annotated[bool, Option("--run", help="Also print the query's rows, as CSV.")] = False,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Translate a question into SQL."""
    from compress.runtime.translator import Translator
    from compress.scoring.sandbox import run_query

    values = matching(no_values, fuzzy)
    sql = Translator(bundle, device, threads, values, beams, constrained).translate(question, db)
    print(sql, flush=True)
    if run:
        result = run_query(db, sql)
        csv.writer(sys.stdout, lineterminator="\n").writerows([result.columns, *result.rows])
        if result.truncated:
            message = f"Only the first {len(result.rows):,} rows are shown."
            warnings.warn(message, CompressWarning, stacklevel=1)
