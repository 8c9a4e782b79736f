"""The systems that a benchmark times: bundles, transformers, and the peers converted from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compress.bench.process import Backend, started
from compress.data.tokens import MAX_NEW_TOKENS
from compress.errors import CompressError
from compress.export.stock.files import save_model
from compress.model.checkpoints.loading import Checkpoint
from compress.records.cuts import GREEDY, Decoding, Device, LibraryFormat
from compress.records.manifest import Manifest

BUNDLE = "bundle"
UNPRUNED_BUNDLE = "clean model, our runtime"
_LIMIT = {"limit": MAX_NEW_TOKENS}


@dataclass(frozen=True)
class _Variant:
    """One precision of a peer."""

    precision: str
    subfolder: str
    """Where the peer's conversion writes it."""
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Peer:
    """Another library that runs the same checkpoint."""

    library: str
    """`worker` has a loader of this name, and a `convert_` function for it."""
    variants: list[_Variant]
    options: dict[str, Any] = field(default_factory=dict)
    """For the conversion, and for loading each variant."""


_PEERS: dict[Device, list[_Peer]] = {
    "cpu": [
        _Peer(
            "optimum",
            [
                _Variant("fp32", "onnx", {"int8": False}),
                _Variant("int8", "onnx-int8", {"int8": True}),
            ],
            {"int8": True},
        ),
        _Peer("ctranslate2", [_Variant("int8", "ct2-int8")], {"precision": "int8"}),
        _Peer("openvino", [_Variant("int8", "openvino-int8")]),
    ],
    "cuda": [
        _Peer("optimum", [_Variant("fp32", "onnx", {"int8": False})], {"int8": False}),
        _Peer("ctranslate2", [_Variant("fp16", "ct2-float16")], {"precision": "float16"}),
        # T5 can overflow fp16, and a broken answer runs on for long.
        _Peer("ctranslate2", [_Variant("bf16", "ct2-bfloat16")], {"precision": "bfloat16"}),
    ],
}


def bundle(name: str, folder: Path, **engine_options: int) -> Backend:
    """A bundle in our runtime. The keywords are fields of `EngineOptions`."""
    files = [folder / file for file in Manifest.of(folder).files]
    return Backend(name, "bundle", folder, files, engine_options)


def decoding_note(decoding: Decoding) -> str:
    """Text to append to a benchmark's description, where the systems decode differently."""
    if decoding == GREEDY:
        return ""
    return f". Our runtime's decoding: {decoding}. The others': greedy"


def blocked_by_prefix(checkpoint: Checkpoint) -> dict[str, str]:
    """The systems that cannot run the checkpoint because of its learned prefix, with the reason."""
    if not checkpoint.model.shape.prefixed:
        return {}
    reason = "The model has a learned prefix, and their T5 has no place for one."
    return {"transformers and the peers": reason}


def transformers(checkpoint: Checkpoint, folder: Path, device: Device) -> Backend:
    """Saves the merged checkpoint into `folder`, and returns the backend that runs it there."""
    save_model(checkpoint.original, checkpoint, folder)
    name = "transformers fp16" if device == "cuda" else "transformers fp32"
    return Backend(name, "transformers", folder, [*folder.glob("*.safetensors")], _LIMIT)


def peers(
    source: Backend, pythons: Sequence[Path], device: Device
) -> tuple[list[Backend], dict[str, str]]:
    """Converts the `transformers` backend's checkpoint for each peer, with a Python that can.

    Returns the peers' backends and, by library, the reason for each conversion that failed.
    """
    converted, not_run = [], {}
    for peer in _PEERS[device]:
        try:
            python = _convert(peer, source.folder, pythons)
        except CompressError as error:
            not_run[peer.library] = str(error)
            continue
        converted += [_converted(peer, each, source.folder, python) for each in peer.variants]
    if device == "cuda":
        options = _LIMIT | {"compiled": True}
        converted.append(replace(source, name="transformers fp16, compiled", options=options))
    return converted, not_run


def optimum_int8(source: Backend, python: Path) -> Backend:
    """optimum's own int8 export of the `transformers` backend's checkpoint."""
    peer = _PEERS["cpu"][0]
    return _converted(
        peer, peer.variants[-1], source.folder, _convert(peer, source.folder, [python])
    )


def exported(name: LibraryFormat, folder: Path, python: Path) -> Backend:
    """A folder that `prune --format` wrote, in its own library."""
    loader = {"optimum": "optimum_folder", "transformers": "transformers"}[name]
    weights = [*folder.glob("*.onnx*"), *folder.glob("*.safetensors")]
    return Backend(f"pruned, in {name}", loader, folder, weights, _LIMIT, python)


def check_optimum(python: Path | None) -> Path:
    """Refuses a Python that cannot run optimum's ONNX models, and says how to make one."""
    reason = "Name one with --peers."
    if python is not None:
        try:
            with started(Backend(str(python), "import_optimum", Path(), python=python)):
                return python
        except (CompressError, OSError) as error:
            reason = f"{error}."
    raise CompressError(
        f"--format optimum needs a Python that has optimum, to check what is written. {reason} In "
        "compress's source folder, `make peers` makes one at .venv-peers/bin/python. Elsewhere, "
        "run `pip install torch 'optimum-onnx[onnxruntime]'` in a new environment of Python 3.13."
    )


def _converted(peer: _Peer, variant: _Variant, folder: Path, python: Path) -> Backend:
    return Backend(
        name=f"{peer.library} {variant.precision}",
        loader=peer.library,
        folder=folder,
        weights=sorted((folder / variant.subfolder).iterdir()),
        options=_LIMIT | peer.options | variant.options,
        python=python,
    )


def _convert(peer: _Peer, folder: Path, pythons: Sequence[Path]) -> Path:
    """Tries each Python in turn, and returns the one that had the peer."""
    loader, reasons = f"convert_{peer.library}", []
    for python in pythons:
        try:
            # Starting it is what converts.
            with started(Backend(peer.library, loader, folder, [], peer.options, python)):
                return python
        except CompressError as error:
            reasons.append(str(error))
    raise CompressError("; ".join(dict.fromkeys(reasons)))
