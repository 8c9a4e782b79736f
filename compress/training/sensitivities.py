"""The unpruned model's calibration statistics, which the analysis measures and a refit reuses."""

import safetensors.torch
from torch import Tensor

from compress.interventions.fitting import sensitivity
from compress.interventions.fitting.sensitivity import Sensitivity
from compress.model import device
from compress.model.t5 import T5
from compress.progress import track
from compress.records.journal import Journal
from compress.training.calibration_data import CalibrationData

_MAX_MOMENT_BYTES = 6e9


def can_refit(model: T5) -> bool:
    """Whether the second moments that a refit needs are small enough to hold."""
    widths = [len(sublayer.output.flatten(0, 1)) for sublayer in model.sublayers]
    return sum(6 * width**2 for width in widths) <= _MAX_MOMENT_BYTES


def unpruned_sensitivity(
    model: T5, data: CalibrationData, questions: int, journal: Journal
) -> Sensitivity:
    """Measures it on that many augmented questions, unless the journal has it."""
    path = journal.path(("sensitivity", questions), ".safetensors")
    if path.exists():
        return _unflattened(safetensors.torch.load_file(path, device.current()))
    batches = track(data.batches(questions, 0, data.focus), "Weighing heads and channels")
    measured = sensitivity.measure(model, batches, moments=can_refit(model))
    partial = path.with_suffix(".partial")
    safetensors.torch.save_file(_flattened(measured), partial)
    partial.replace(path)
    return measured


def _flattened(measured: Sensitivity) -> dict[str, Tensor]:
    fisher = {f"fisher {name}": tensor for name, tensor in measured.fisher.items()}
    moments = {f"moments {name}": tensor for name, tensor in measured.moments.items()}
    return fisher | moments


def _unflattened(tensors: dict[str, Tensor]) -> Sensitivity:
    by_kind: dict[str, dict[str, Tensor]] = {"fisher": {}, "moments": {}}
    for key, tensor in tensors.items():
        kind, name = key.split()
        by_kind[kind][name] = tensor
    return Sensitivity(by_kind["fisher"], by_kind["moments"])
