"""`compress ask`"""

import io
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from compress.cli.options import Beams, Constrained, Device, Fuzzy, NoValues, Threads, matching
from compress.decoding.answer import DOUBTFUL, Answer
from compress.errors import CompressError
from compress.report import rows

if TYPE_CHECKING:
    from compress.db.results import Rows
    from compress.runtime.translator import Translator

INVALID = 4
"""The exit status when the SQL does not compile."""

Bundle = Annotated[Path, Argument(help="A bundle that `prune` wrote.")]
Dialect = Annotated[
    str | None,
    Option(help="Of a .sql file and its answers: sqlite, postgresql, mysql or duckdb."),
]


def ask(
    bundle: Bundle,
    db: Annotated[
        str, Option(metavar="WHERE", help="A SQLite, DuckDB or .sql file, or a database's URL.")
    ],
    question: Annotated[
        str | None, Argument(help="Without it, each line of standard input is one.")
    ] = None,
    run: Annotated[bool, Option("--run", help="Also print the query's rows.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the whole answer as JSON.")] = False,
    dialect: Dialect = None,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Translate questions into SQL."""
    from compress.runtime.translator import Translator

    values = matching(no_values, fuzzy)
    translator = Translator(bundle, device, threads, values, beams, constrained, dialect=dialect)
    if question is None:
        raise Exit(_ask_each_line(translator, db, run, as_json))
    answer = translator.answer(question, db)
    if not as_json:
        print(rows.visible(answer.sql), flush=True)
    result = translator.run(answer.sql, db) if run and answer.valid else None
    if as_json:
        print(json.dumps(_fields(answer, result)))
    elif result:
        rows.write_csv(result, sys.stdout)
    for message in _doubts(answer, result):
        _tell(f"Warning: {message}")
    if not answer.valid:
        raise Exit(INVALID)


def _ask_each_line(translator: "Translator", database: str, run: bool, as_json: bool) -> int:
    """Answers each question as it arrives, and returns the exit status.

    A question that fails still gets its line of output, so that the later ones do not shift.
    """
    translator.prepare(database)
    statuses = set()
    for number, question in _numbered_lines():
        answer = result = failure = None
        try:
            if "\0" in question:
                raise CompressError("The text has NUL characters, as UTF-16 has. Save it as UTF-8.")
            answer = translator.answer(question, database)
            result = translator.run(answer.sql, database) if run and answer.valid else None
            statuses.add(0 if answer.valid else INVALID)
        except CompressError as error:
            failure = str(error)
            statuses.add(1)
        if as_json:
            fields = {"question": question} | (_fields(answer, result) if answer else {})
            print(json.dumps(fields | ({"error": failure} if failure else {})))
        else:
            _print_record(answer, result, run)
        sys.stdout.flush()
        for message in _doubts(answer, result) if answer else ():
            _tell(f"Warning: Line {number}: {message}")
        if failure:
            _tell(f"Error: Line {number}: {failure}")
    if not statuses:
        raise CompressError("Give a question, or questions on standard input, one a line.")
    return 1 if 1 in statuses else max(statuses)


def _numbered_lines() -> Iterator[tuple[int, str]]:
    """Standard input's lines that are not blank."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        # A byte that is not UTF-8 then fails its own question, and not those around it.
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    if sys.stdin.isatty():
        _tell("Type one question a line. Ctrl-D ends.")
    for number, line in enumerate(sys.stdin, 1):
        if line.strip():
            yield number, line.strip()


def _print_record(answer: Answer | None, result: "Rows | None", run: bool) -> None:
    """Prints the SQL on one line. With `run`, its rows and an empty line follow."""
    print(rows.visible(answer.sql).replace("\n", "\\n") if answer else "")
    if result:
        rows.write_csv(result, sys.stdout)
    if run:
        print()


def _fields(answer: Answer, result: "Rows | None") -> dict[str, object]:
    return asdict(answer) | (rows.as_json(result) if result else {})


def _doubts(answer: Answer, result: "Rows | None") -> Iterator[str]:
    yield from answer.warnings
    if answer.repaired:
        yield "The model's first answer was refused, and this one is a repair."
    if answer.valid and answer.confidence < DOUBTFUL:
        yield f"This answer is doubtful: its confidence is {answer.confidence:.2f}."
    if result and result.truncated:
        yield f"Only the first {len(result.rows):,} rows are shown."


def _tell(message: str) -> None:
    print(rows.visible(message), file=sys.stderr)
