"""Who takes part in a benchmark."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.bench.process import Backend, started
from compress.data.tokens import MAX_NEW_TOKENS
from compress.errors import CompressError
from compress.model.checkpoints.loading import Checkpoint
from compress.records.cuts import GREEDY, Decoding, Device
from compress.records.manifest import Manifest

BUNDLE = "bundle"
CLEAN_BUNDLE = "clean model, our runtime"
_LIMIT = {"limit": MAX_NEW_TOKENS}

_Options = dict[str, Any]
_PEERS: dict[Device, dict[str, tuple[_Options, list[tuple[str, str, _Options]]]]] = {
    "cpu": {
        "optimum": ({}, [("fp32", "onnx", {"int8": False}), ("int8", "onnx-int8", {"int8": True})]),
        "ctranslate2": ({"precision": "int8"}, [("int8", "ct2-int8", {})]),
    },
    "cuda": {"ctranslate2": ({"precision": "float16"}, [("fp16", "ct2-float16", {})])},
}
"""By library: how to convert the checkpoint, and each variant's name, folder and options."""


def bundle(name: str, folder: Path, **levers: int) -> Backend:
    files = [folder / file for file in Manifest.of(folder).files]
    return Backend(name, "bundle", folder, files, levers)


def decoding_note(decoding: Decoding) -> str:
    return (
        "" if decoding == GREEDY else f". Our runtime's decoding: {decoding}. The others': greedy"
    )


def without_prefixes(checkpoint: Checkpoint) -> dict[str, str]:
    """Why no peer can run this model, if none can."""
    reason = "The model has a learned prefix, and their T5 has no place for one."
    return {"transformers and the peers": reason} if checkpoint.model.shape.prefixed else {}


def transformers(checkpoint: Checkpoint, folder: Path, device: Device) -> Backend:
    """Saves the merged checkpoint into `folder`, which the peers are then converted from."""
    checkpoint.original.save_pretrained(folder)
    checkpoint.tokenizer.save_pretrained(folder)
    # transformers 5 writes these two in ways that version 4, which optimum needs, misreads.
    _edit(
        folder / "config.json", tie_word_embeddings=checkpoint.original.config.scale_decoder_outputs
    )
    _edit(folder / "tokenizer_config.json", extra_special_tokens={})
    name = "transformers fp16" if device == "cuda" else "transformers fp32"
    return Backend(name, "transformers", folder, [*folder.glob("*.safetensors")], _LIMIT)


def peers(plain: Backend, python: Path, device: Device) -> tuple[list[Backend], dict[str, str]]:
    """Those that `python` can convert the checkpoint for, and why it cannot for the others."""
    found, not_run = [], {}
    for library, (conversion, variants) in _PEERS[device].items():
        converter = Backend(library, f"convert_{library}", plain.folder, (), conversion, python)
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
                weights=sorted((plain.folder / place).iterdir()),
                options=_LIMIT | conversion | options,
            )
            for precision, place, options in variants
        ]
    if device == "cuda":
        options = _LIMIT | {"compiled": True}
        found.append(replace(plain, name="transformers fp16, compiled", options=options))
    return found, not_run


def _edit(path: Path, **entries: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | entries))
