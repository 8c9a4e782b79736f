"""Fisher information, for ranking, and second moments, for the refit, on the calibration data."""

from functools import lru_cache

import safetensors.torch
from torch import Tensor

from compress.interventions import sensitivity
from compress.interventions.sensitivity import Sensitivity
from compress.model import device
from compress.model.t5 import T5
from compress.progress import track
from compress.records.base import write_atomically
from compress.records.cuts import Focus
from compress.records.journal import Journal
from compress.training.calibration_data import CalibrationData

SENSITIVITY_QUESTIONS = 700
_MAX_MOMENT_BYTES = 6e9


def can_refit(model: T5) -> bool:
    """Whether the second moments that a refit needs are small enough to hold."""
    widths = [len(sublayer.output.flatten(0, 1)) for sublayer in model.sublayers]
    return sum(6 * width**2 for width in widths) <= _MAX_MOMENT_BYTES


class Sensitivities:
    def __init__(
        self, unpruned: T5, calibration_data: CalibrationData, questions: int, journal: Journal
    ) -> None:
        self._unpruned = unpruned
        self._calibration_data = calibration_data
        self._questions = questions
        self._journal = journal
        self.of_unpruned = lru_cache(1)(self._of_unpruned)

    def fisher_of_pruned(self, model: T5, focus: Focus | None, seed: int) -> dict[str, Tensor]:
        """Measured on half as many questions as the unpruned model's, and not kept."""
        batches = self._calibration_data.batches(self._questions // 2 + 1, seed, focus)
        progress = track(batches, "Weighing what is left")
        return sensitivity.measure(model, progress, moments=False).fisher

    def _of_unpruned(self, focus: Focus | None) -> Sensitivity:
        path = self._journal.path(("sensitivity", focus), ".safetensors")
        if not path.exists():
            batches = self._calibration_data.batches(self._questions, 0, focus)
            progress = track(batches, "Weighing heads and channels")
            measured = sensitivity.measure(self._unpruned, progress, can_refit(self._unpruned))
            write_atomically(path, safetensors.torch.save(_flattened(measured)))
        return _unflattened(safetensors.torch.load_file(path, device.current()))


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
