"""The `compress` command."""

import sys
import warnings

import typer

from compress.cli import analyze, ask, bench, evaluate, finetune, index, prune
from compress.errors import CompressError, CompressWarning

# Each command imports what it needs when it runs: `ask` must start quickly, and without torch.
app = typer.Typer(
    help="Make a T5 text-to-SQL model small and fast by first measuring what it does not need.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (
    analyze.analyze,
    prune.prune,
    evaluate.evaluate,
    ask.ask,
    bench.bench,
    finetune.finetune,
    index.index,
):
    app.command()(command)

_TORCH_EXTRA = (
    "accelerate",
    "filelock",
    "jinja2",
    "onnx",
    "peft",
    "safetensors",
    "sklearn",
    "torch",
    "transformers",
)


def main() -> None:
    warnings.simplefilter("always", CompressWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except CompressError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        sys.exit(f"Error: {error.strerror or error}{place}.")
    except ModuleNotFoundError as error:
        if error.name not in _TORCH_EXTRA:
            raise
        sys.exit(f"Error: This command needs {error.name}. Install compress with its torch extra.")
