"""Healing: distilling the unpruned model into a pruned one, and the weights that this leaves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError

from compress.errors import CompressError
from compress.model import device
from compress.model.batches import Batch
from compress.model.t5 import T5, Sublayer
from compress.records.base import write_atomically
from compress.records.cuts import Plan
from compress.records.journal import Journal
from compress.training import distillation
from compress.training.calibration_data import CalibrationData
from compress.training.loop import Schedule, train
from compress.training.trainable import FullFinetune, trained

_QUESTIONS_PER_SEED = 240
_STORED_FIELDS = ("units", "inputs", "output", "bias")


@dataclass(frozen=True)
class HealedWeights:
    """A run's folder of healed weights. Only the heads and channels that were kept are stored."""

    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def save(self, model: T5, name: str, seconds: int) -> None:
        tensors = {}
        for sublayer in model.sublayers:
            for field in _STORED_FIELDS:
                if (tensor := getattr(sublayer, field)) is not None:
                    tensors[f"{sublayer.name}.{field}"] = tensor.contiguous().clone()
        content = safetensors.torch.save(tensors, {"seconds": str(seconds)})
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path(name), content)

    def seconds(self, name: str | None) -> int:
        """How long the weights were trained in all."""
        if name is None:
            return 0
        with safetensors.safe_open(self.path(name), "pt") as file:
            return int(file.metadata()["seconds"])

    def load(self, unpruned: T5, name: str) -> T5:
        """The whole model with the healed weights. A unit that had been cut keeps its original."""
        path = self.path(name)
        try:
            tensors = safetensors.torch.load_file(path, device.current())
        except (OSError, SafetensorError) as error:
            raise CompressError(f"Cannot read the healed weights {path}: {error}") from error

        def healed(sublayer: Sublayer) -> Sublayer:
            if f"{sublayer.name}.units" not in tensors:
                return sublayer
            units = tensors[f"{sublayer.name}.units"]
            return replace(
                sublayer,
                inputs=sublayer.inputs.index_copy(1, units, tensors[f"{sublayer.name}.inputs"]),
                output=sublayer.output.index_copy(0, units, tensors[f"{sublayer.name}.output"]),
                bias=tensors.get(f"{sublayer.name}.bias"),
            )

        return unpruned.map(healed)


class Healer:
    def __init__(
        self,
        teacher: T5,
        build: Callable[[Plan], T5],
        calibration_data: CalibrationData,
        weights: HealedWeights,
        journal: Journal,
    ) -> None:
        self._teacher = teacher
        self._build = build
        self._calibration_data = calibration_data
        self._weights = weights
        self._journal = journal

    def given(self, plan: Plan, minutes: float) -> Plan:
        """A user's own plan, healed if any minutes were asked for."""
        return self.heal(plan, 60 * minutes, "the plan") if minutes else plan

    def heal(self, plan: Plan, seconds: float, title: str) -> Plan:
        """Trains the plan's model for `seconds`, and returns the plan with the new weights.

        Healing that has been done is not repeated, and healing that was interrupted resumes.
        """
        checkpoint = self._journal.path(("healing", plan, round(seconds)), ".checkpoint")
        name = checkpoint.stem[:12]
        if not self._weights.path(name).exists():
            schedule = Schedule(max(round(seconds), 1), f"Healing: {title}", checkpoint)
            earlier = self._weights.seconds(plan.healed)
            # A rung that goes on from another is trained on other questions.
            student = self._distil(plan, schedule, first_seed=1000 * (1 + earlier))
            self._weights.save(student, name, earlier + round(seconds))
            checkpoint.unlink(missing_ok=True)
        return plan.model_copy(update={"healed": name, "refit": False})

    def _distil(self, plan: Plan, schedule: Schedule, first_seed: int) -> T5:
        student = self._build(plan.model_copy(update={"refit": not plan.healed}))
        draft_model = self._calibration_data.draft_model
        loss = partial(distillation.loss, self._teacher, torch.tensor(draft_model.tokens))

        def epoch_batches(epoch: int) -> list[tuple[Batch, bool]]:
            seed = first_seed + epoch
            batches = self._calibration_data.batches(_QUESTIONS_PER_SEED, seed, plan.focus)
            # The teacher takes part in every other step, since it makes one half as long again.
            return list(zip(batches, cycle((True, False))))

        parameters = FullFinetune(student)
        train(parameters, loss, epoch_batches, schedule)
        return trained(parameters)
