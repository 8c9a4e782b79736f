"""Who takes part in a benchmark."""

import json
from dataclasses import replace
from pathlib import Path

from compress.bench.process import Entrant, started
from compress.data.tokens import MOST_NEW_TOKENS
from compress.errors import CompressError
from compress.model.checkpoint import Checkpoint

BUNDLE = "bundle"
CLEAN_BUNDLE = "clean model, our runtime"
TRANSFORMERS = "transformers fp32"
_LIMIT = {"limit": MOST_NEW_TOKENS}


def bundle(name: str, folder: Path, **levers: bool) -> Entrant:
    return Entrant(name, "bundle", folder, sorted(folder.iterdir()), levers)


def transformers(checkpoint: Checkpoint, folder: Path) -> Entrant:
    """Saves the merged checkpoint into `folder`, which the peers are then converted from."""
    checkpoint.original.save_pretrained(folder)
    checkpoint.tokenizer.save_pretrained(folder)
    # transformers 5 writes these two in ways that version 4, which optimum needs, misreads.
    _edit(
        folder / "config.json", tie_word_embeddings=checkpoint.original.config.scale_decoder_outputs
    )
    _edit(folder / "tokenizer_config.json", extra_special_tokens={})
    return Entrant(TRANSFORMERS, "transformers", folder, [*folder.glob("*.safetensors")], _LIMIT)


def peers(folder: Path, python: Path) -> tuple[list[Entrant], dict[str, str]]:
    """Those that `python` has installed, and why each of the others cannot run."""
    found, not_run = [], {}
    for library, variants in (
        ("optimum", [("fp32", "onnx", {"int8": False}), ("int8", "onnx-int8", {"int8": True})]),
        ("ctranslate2", [("int8", "ct2", {})]),
    ):
        converter = Entrant(library, f"convert_{library}", folder, python=python)
        try:
            with started(converter):
                pass
        except CompressError as error:
            not_run[library] = str(error)
            continue
        found += [
            replace(
                converter,
                name=f"{library} {precision}",
                kind=library,
                weights=sorted((folder / place).iterdir()),
                options=_LIMIT | options,
            )
            for precision, place, options in variants
        ]
    return found, not_run


def _edit(path: Path, **entries: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | entries))
