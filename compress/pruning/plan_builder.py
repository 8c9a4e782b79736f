"""Turning plans into models and bundles. What is slow to make is kept in the run's journal."""

import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import safetensors.torch

from compress import DEMO_MODEL
from compress.bench.replay import replay
from compress.data.sampling import group_digest
from compress.data.serialise import Prompt
from compress.export.bundle.writer import export
from compress.interventions import sensitivity
from compress.interventions.lab import Lab
from compress.interventions.refit import refit
from compress.interventions.sensitivity import Sensitivity
from compress.model.checkpoints.loading import Checkpoint
from compress.model.hardware import device
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.progress import track
from compress.pruning import healed_weights as healed
from compress.records.base import write_atomically
from compress.records.cuts import GREEDY, Device, Focus, Plan
from compress.records.journal import Journal
from compress.records.manifest import DEMO_NAME, Origin
from compress.records.run import Run
from compress.runtime.translator import default_threads
from compress.training.calibration_data import CalibrationData

_SENSITIVITY_QUESTIONS = 700
_RANGE_QUESTIONS = 32
_TIMED_QUESTIONS = 48
_MAX_MOMENT_BYTES = 6e9


def _public_name(checkpoint: Checkpoint) -> str:
    if checkpoint.name == str(Path(DEMO_MODEL).resolve()):
        return DEMO_NAME
    return "" if checkpoint.is_local else checkpoint.name


class PlanBuilder:
    """All that it fits is fitted to the training split or, without one, to the choosing half."""

    def __init__(self, lab: Lab, run: Run, runs_on: Device = "cpu") -> None:
        """Bundles are tried and timed on `runs_on`."""
        self.lab, self.run, self.model, self.runs_on = lab, run, lab.model, runs_on
        training = lab.training
        self.journal = Journal(
            run.work, f"{lab.journal.context} {lab.training_fingerprint} {lab.limit}"
        )
        self.calibration_data = CalibrationData(
            lab.checkpoint, training, self.journal, lab.subject.matching
        )
        self.calibration_size = min(self.scaled(_SENSITIVITY_QUESTIONS), len(training))
        self.sensitivity = lru_cache(1)(self._sensitivity)
        self.build = lru_cache(2)(self._build)
        self._origin = Origin(
            model=_public_name(lab.checkpoint),
            fingerprint=lab.subject.model_fingerprint,
            chosen_on=sorted({group_digest(lab.examples[index]) for index in lab.choosing}),
        )

    def scaled(self, usual: int) -> int:
        """A run that was analyzed with a small `--limit` is pruned on smaller samples too."""
        return min(max(self.lab.size(usual), usual // 4), usual)

    @property
    def can_refit(self) -> bool:
        widths = [len(sub.output.flatten(0, 1)) for sub in self.model.sublayers]
        return sum(6 * width**2 for width in widths) <= _MAX_MOMENT_BYTES

    def _sensitivity(self, focus: Focus | None) -> Sensitivity:
        """Of the clean model."""
        path = self.journal.path(("sensitivity", focus), ".safetensors")
        if not path.exists():
            batches = track(
                self.calibration_data.batches(self.calibration_size, 0, focus),
                "Weighing heads and channels",
            )
            found = sensitivity.measure(self.model, batches, self.can_refit)
            tensors = {
                f"{kind} {name}": tensor
                for kind, own in vars(found).items()
                for name, tensor in own.items()
            }
            write_atomically(path, safetensors.torch.save(tensors))
        found = Sensitivity({}, {})
        for key, tensor in safetensors.torch.load_file(path, device.current()).items():
            kind, name = key.split()
            getattr(found, kind)[name] = tensor
        return found

    def _build(self, plan: Plan) -> T5:
        model = healed.load(self.model, self.run.healed, plan.healed) if plan.healed else self.model
        if plan.refit and self.can_refit:
            model = refit(mask(model, plan.cuts), self.sensitivity(plan.focus).moments)
        return prune(model, plan.cuts)

    def bundle(self, plan: Plan, timing_only: bool = False) -> Path:
        if timing_only:
            plan = plan.only(plan.cuts).model_copy(update={"decoding": GREEDY})
        folder = self.journal.path(("bundle", plan, timing_only), ".bundle")
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            ranges = (
                []
                if timing_only or plan.precision == "fp32"
                else self.calibration_data.batches(_RANGE_QUESTIONS, 1, plan.focus)
            )
            export(
                self.build(plan),
                plan,
                self._origin,
                self.lab.vocabulary,
                self.calibration_data.draft_model,
                ranges,
                partial,
                self.lab.subject.matching,
            )
            partial.rename(folder)
        return folder

    def discard_bundles(self) -> None:
        """They are large, and quick to make again."""
        for folder in self.journal.folder.glob("*.bundle"):
            shutil.rmtree(folder)

    def clean_pairs(self, most: int, focus: Focus | None) -> list[tuple[Prompt, list[int]]]:
        """A sample of the choosing half, with the clean model's own answers."""
        lab = self.lab
        questions = lab.sample(lab.choosing, min(most, 2 + len(lab.choosing) // 4))
        return [
            (self.calibration_data.focused(lab.prompts[index], focus), lab.written(index, sql))
            for index, sql in zip(questions, lab.answers((), questions), strict=True)
        ]

    def work_times(self, plans: Sequence[Plan]) -> list[float]:
        """Milliseconds for each plan, measured side by side."""
        every = track(plans, "Exporting cuts to time them")
        runs = [(self.bundle(plan, timing_only=True), plan.focus) for plan in every]
        distinct = list(dict.fromkeys(runs))
        work = [
            (bundle, self.clean_pairs(self.scaled(_TIMED_QUESTIONS), focus))
            for bundle, focus in distinct
        ]
        times = replay(work, default_threads(), self.runs_on)
        return [times[distinct.index(run)] for run in runs]

    def speedups(self, plans: Sequence[Plan]) -> list[float]:
        clean, *times = self.work_times([plans[0].only(), *plans])
        return [clean / time for time in times]
