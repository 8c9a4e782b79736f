"""Healed weights on disk. Only the units that were kept are stored."""

from dataclasses import replace
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from compress.errors import CompressError
from compress.model.hardware import device
from compress.model.t5 import T5, Sublayer
from compress.records.base import write_atomically

_FIELDS = ("units", "inputs", "output")


def save(model: T5, folder: Path, name: str, seconds: int) -> None:
    tensors = {
        f"{sub.name}.{f}": getattr(sub, f).clone() for sub in model.sublayers for f in _FIELDS
    }
    folder.mkdir(exist_ok=True)
    write_atomically(
        folder / f"{name}.safetensors", safetensors.torch.save(tensors, {"seconds": str(seconds)})
    )


def seconds(folder: Path, name: str | None) -> int:
    """How long the weights were trained in all."""
    if name is None:
        return 0
    with safetensors.safe_open(folder / f"{name}.safetensors", "pt") as file:
        return int(file.metadata()["seconds"])


def load(clean: T5, folder: Path, name: str) -> T5:
    """A unit that was cut during healing keeps its clean weights."""
    path = folder / f"{name}.safetensors"
    try:
        tensors = safetensors.torch.load_file(path, device.current())
    except (OSError, SafetensorError) as error:
        raise CompressError(f"Cannot read the healed weights {path}: {error}") from error

    def heal(sub: Sublayer) -> Sublayer:
        if f"{sub.name}.units" not in tensors:
            return sub
        units, inputs, output = (tensors[f"{sub.name}.{field}"] for field in _FIELDS)
        inputs, output = (
            sub.inputs.index_copy(1, units, inputs),
            sub.output.index_copy(0, units, output),
        )
        return replace(sub, inputs=inputs, output=output)

    return clean.map(heal)
