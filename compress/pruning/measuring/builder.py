"""Turning a plan into a pruned model, and into an exported bundle."""

import shutil
from functools import cached_property, lru_cache, partial
from pathlib import Path

from compress import DEMO_MODEL, memory
from compress.data.sampling import group_digest
from compress.export.bundle.writer import export
from compress.interventions.lab import Lab
from compress.model.batches import Batch
from compress.model.checkpoints.loading import Checkpoint
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.pruning.healing import HealedWeights
from compress.pruning.measuring.drafts import head_speedup, train_draft_head
from compress.records.base import write_atomically
from compress.records.cuts import GREEDY, Plan
from compress.records.draft_head import DraftHead
from compress.records.manifest import DEMO_NAME, Origin
from compress.training.calibrated import CalibratedModel

_RANGE_QUESTIONS = 32
"""For the ranges of the activations, which int8 and fp16 need."""
_MIN_HEAD_QUESTIONS, _MAX_HEAD_QUESTIONS = 500, 7000
_TIMED_QUESTIONS = 100
_MIN_HEAD_SPEEDUP = 1.02
"""Of the unpruned model. A pruned one's steps are cheaper, so it gains less."""


class PlanBuilder:
    """All that it fits is fitted to the training split or, without one, to the choosing half."""

    def __init__(
        self, lab: Lab, calibrated: CalibratedModel, healed_weights: HealedWeights
    ) -> None:
        self._lab, self._unpruned = lab, lab.model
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
        return self._export(plan, timing_only=False, with_head=plan.target == "cpu")

    def timing_bundle(self, plan: Plan) -> Path:
        """A bundle of the plan's shapes, with nothing fitted: fit to be timed, not to answer."""
        shapes_only = plan.only(plan.cuts).model_copy(update={"decoding": GREEDY})
        return self._export(shapes_only, timing_only=True)

    def range_batches(self, plan: Plan) -> list[Batch]:
        """What the ranges of the activations are measured on. fp32 needs none."""
        if plan.precision == "fp32":
            return []
        return self._calibration_data.batches(_RANGE_QUESTIONS, 1, plan.focus)

    @cached_property
    def draft_head(self) -> DraftHead | None:
        """One head for all plans, fitted to the unpruned model, so that none has better drafts.

        There is none where the questions are too few, or where the n-grams are faster.
        """
        lab, data = self._lab, self._calibration_data
        if len(data.training) < _MIN_HEAD_QUESTIONS:
            return None
        unpruned = partial(self._export, Plan(cuts=(), focus=data.focus), timing_only=False)
        path = self._journal.path("draft head", ".npz")
        if not path.exists():
            pairs = data.each_once(lab.reduced(_MAX_HEAD_QUESTIONS))
            write_atomically(path, train_draft_head(unpruned(), pairs, lab.vocabulary).to_bytes())
            memory.release_freed()
        draft_head = DraftHead.from_bytes(path.read_bytes())
        timed = [lab.examples[i] for i in lab.sample(lab.choosing, lab.reduced(_TIMED_QUESTIONS))]
        speedup = self._journal.remember(
            "draft head's speed-up", float, lambda: head_speedup(unpruned(), draft_head, timed)
        )
        return draft_head if speedup > _MIN_HEAD_SPEEDUP else None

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

    def _export(self, plan: Plan, timing_only: bool, with_head: bool = False) -> Path:
        draft_head = self.draft_head if with_head else None
        folder = self._journal.path(("bundle", plan, timing_only, bool(draft_head)), ".bundle")
        if folder.exists():
            return folder
        unfinished = folder.with_suffix(".partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        export(
            self.build(plan),
            plan,
            self._origin,
            self._vocabulary,
            self._calibration_data.draft_model,
            [] if timing_only else self.range_batches(plan),
            unfinished,
            self._matching,
            draft_head,
        )
        unfinished.rename(folder)
        return folder


def _public_name(checkpoint: Checkpoint) -> str:
    """The model's name for the manifest, which must hold no local path."""
    if checkpoint.name == str(Path(DEMO_MODEL).resolve()):
        return DEMO_NAME
    return "" if checkpoint.is_local else checkpoint.name
