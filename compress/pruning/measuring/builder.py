"""Turning a plan into a pruned model, and into an exported bundle."""

import shutil
from functools import lru_cache
from pathlib import Path

from compress import DEMO_MODEL
from compress.data.sampling import group_digest
from compress.export.bundle.writer import export
from compress.interventions.lab import Lab
from compress.model.batches import Batch
from compress.model.checkpoints.loading import Checkpoint
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.pruning.healing import HealedWeights
from compress.records.cuts import GREEDY, Plan
from compress.records.manifest import DEMO_NAME, Origin
from compress.training.calibrated import CalibratedModel

_RANGE_QUESTIONS = 32
"""For the ranges of the activations, which int8 and fp16 need."""


class PlanBuilder:
    """All that it fits is fitted to the training split or, without one, to the choosing half."""

    def __init__(
        self, lab: Lab, calibrated: CalibratedModel, healed_weights: HealedWeights
    ) -> None:
        self._unpruned = lab.model
        self._vocabulary = lab.vocabulary
        self._matching = lab.subject.matching
        self._origin = Origin(
            model=_public_name(lab.checkpoint),
            fingerprint=lab.subject.model_fingerprint,
            chosen_on=sorted({group_digest(lab.examples[index]) for index in lab.choosing}),
        )
        self._calibrated = calibrated
        self._calibration_data = calibrated.data
        self._healed_weights = healed_weights
        self._journal = calibrated.journal
        self.build = lru_cache(1)(self._build)

    def bundle(self, plan: Plan) -> Path:
        """The folder of the plan's bundle, which is exported the first time that it is needed."""
        return self._export(plan, timing_only=False)

    def timing_bundle(self, plan: Plan) -> Path:
        """A bundle of the plan's shapes, with nothing fitted: fit to be timed, not to answer."""
        shapes_only = plan.only(plan.cuts).model_copy(update={"decoding": GREEDY})
        return self._export(shapes_only, timing_only=True)

    def discard_bundles(self) -> None:
        """Deletes the exported bundles, which are large, and quick to make again."""
        for folder in self._journal.folder.glob("*.bundle"):
            shutil.rmtree(folder)

    def _build(self, plan: Plan) -> T5:
        if plan.healed:
            return prune(self._healed_weights.load(self._unpruned, plan.healed), plan.cuts)
        if plan.refit and plan.cuts:
            return self._calibrated.prune_without_drift(plan.cuts)
        return prune(self._unpruned, plan.cuts)

    def _export(self, plan: Plan, timing_only: bool) -> Path:
        folder = self._journal.path(("bundle", plan, timing_only), ".bundle")
        if folder.exists():
            return folder
        unfinished = folder.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        range_batches: list[Batch] = []
        if not timing_only and plan.precision != "fp32":
            range_batches = self._calibration_data.batches(_RANGE_QUESTIONS, 1, plan.focus)
        export(
            self.build(plan),
            plan,
            self._origin,
            self._vocabulary,
            self._calibration_data.draft_model,
            range_batches,
            unfinished,
            self._matching,
        )
        unfinished.rename(folder)
        return folder


def _public_name(checkpoint: Checkpoint) -> str:
    """The model's name for the manifest, which must hold no local path."""
    if checkpoint.name == str(Path(DEMO_MODEL).resolve()):
        return DEMO_NAME
    return "" if checkpoint.is_local else checkpoint.name
