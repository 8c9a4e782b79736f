"""`compress serve`"""

import re
from typing import Annotated

from typer import Option

from compress.cli.ask import Bundle, Dialect
from compress.cli.options import Beams, Constrained, Device, Fuzzy, NoValues, Threads, matching
from compress.errors import CompressError

_NAMED_DATABASE = re.compile(r"(\w[\w.-]*)=(.+)", re.DOTALL)


def serve(
    bundle: Bundle,
    db: Annotated[
        list[str],
        Option(
            metavar="NAME=WHERE",
            help="A name for requests to use, and a database's file or URL. Repeat it for more.",
        ),
    ],
    host: Annotated[str, Option(help="Any other address needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None,
        Option(envvar="COMPRESS_TOKEN", help="What requests must give as their bearer token."),
    ] = None,
    workers: Annotated[
        int, Option(min=1, help="Processes of one thread each, which share the weights.")
    ] = 1,
    queue: Annotated[
        int, Option(min=1, help="Questions in hand at once. Past it, the reply is 429.")
    ] = 64,
    dialect: Dialect = None,
    no_values: NoValues = False,
    fuzzy: Fuzzy = False,
    beams: Beams = None,
    constrained: Constrained = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Answer questions over HTTP, and on a page."""
    from compress.runtime.cores import default_threads
    from compress.runtime.translator import Translator
    from compress.server.access import check_exposure
    from compress.server.app import create_app
    from compress.server.listening import listen
    from compress.server.scheduler import Scheduler
    from compress.server.workers import WorkerProcesses, WorkerThreads

    databases, values = _named_databases(db), matching(no_values, fuzzy)
    check_exposure(host, token)
    if workers > 1 and (device == "cuda" or threads not in (None, 1)):
        raise CompressError("Each of several --workers has one thread, and runs on the CPU.")
    threads = 1 if workers > 1 else threads or default_threads()

    translator = Translator(bundle, device, threads, values, beams, constrained, dialect=dialect)
    pool = (
        WorkerProcesses(translator, workers) if workers > 1 else WorkerThreads(translator, threads)
    )
    for database in databases.values():
        pool.prepare(database)
    app = create_app(Scheduler(translator, pool, queue), databases, token)
    listen(app, host, port, pool.check)


def _named_databases(arguments: list[str]) -> dict[str, str]:
    databases = {}
    for argument in arguments:
        match = _NAMED_DATABASE.fullmatch(argument)
        if not match:
            # The argument is not quoted, since it may hold a password.
            raise CompressError(
                "--db takes NAME=WHERE, as in --db shop=shop.sqlite. A name has letters, digits, "
                "'_', '-' and '.'."
            )
        name, where = match.groups()
        if name in databases:
            raise CompressError(f"Two databases are named {name}.")
        databases[name] = where
    return databases
