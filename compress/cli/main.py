"""The `compress` command."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer

from compress import memory
from compress.cli import analyze, ask, bench, evaluate, finetune, index, prune, report, serve
from compress.errors import CompressError, CompressWarning

# Each command imports what it needs when it runs: `ask` must start quickly, and without torch.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    analyze.analyze,
    prune.prune,
    evaluate.evaluate,
    ask.ask,
    serve.serve,
    bench.bench,
    finetune.finetune,
    index.index,
    report.report,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"compress {version('compress')}")
        raise typer.Exit


@app.callback()
def _common_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Make a T5 text-to-SQL model small and fast by first measuring what it does not need."""


_EXTRAS = {
    "torch": (
        "accelerate",
        "filelock",
        "jinja2",
        "onnx",
        "peft",
        "safetensors",
        "scipy",
        "sklearn",
        "torch",
        "torch_pruning",
        "transformers",
    ),
    "serve": (
        "fastapi",
        "fastapi_offline",
        "httptools",
        "prometheus_client",
        "starlette",
        "uvicorn",
    ),
}
"""The modules that only an extra installs."""


def main() -> None:
    """Runs the command, and turns an error that the user can mend into a one-line message."""
    memory.keep_freed()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal's encoding lacks is then escaped, and raises no error.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.simplefilter("always", CompressWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except CompressError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        sys.exit(f"Error: {error.strerror or error}{location}.")
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if error.name in modules:
                sys.exit(
                    f"Error: This command needs {error.name}, from the {extra} extra. In "
                    f"compress's source folder, run `pip install '.[{extra}]'`."
                )
        raise
