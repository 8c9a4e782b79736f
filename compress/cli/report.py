"""`compress report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def report(
    run: Annotated[Path, Argument(help="A folder that `analyze` wrote.")],
    no_text: Annotated[
        bool, Option("--no-text", help="Leave out the data's questions, queries, cells and names.")
    ] = False,
) -> None:
    """Write a run's report.html and report.md again, from its records."""
    from compress.records.run import Run
    from compress.report import page

    page.write(Run(run), with_text=not no_text)
    print(Run(run).report)
