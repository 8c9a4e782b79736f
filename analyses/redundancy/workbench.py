"""What the studies of redundancy share: their questions, and the cost and saving of any cuts."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from compress.interventions.lab import SAMPLE, Lab
from compress.interventions.savings import Workload
from compress.model.masks import mask
from compress.records.analysis import CutFinding, Estimate
from compress.records.cuts import Cut, Device, OrderTarget
from compress.scoring.intervals import estimate
from compress.training.calibrated import CalibratedModel

STUDY = "redundancy"


class Workbench:
    """It reads the training split and the choosing half, and never a held-out question."""

    def __init__(self, lab: Lab, constants: bool = True) -> None:
        """Without `constants`, cuts are refitted with no bias."""
        self.lab, self.model, self.constants = lab, lab.model, constants
        self.calibrated = CalibratedModel(lab, constants)
        self.questions = self.calibrated.questions
        self.coarseness = 1 if lab.size(SAMPLE) >= SAMPLE else 2
        """A run with a small limit cannot tell close steps apart, so it takes larger ones."""

    @cached_property
    def workload(self) -> Workload:
        """Of inputs with schema filtering and without, since a plan may go either way."""
        calibrated = self.calibrated
        focused = calibrated.prompts(calibrated.pool, calibrated.data.focus)
        return Workload.of(focused + calibrated.prompts(calibrated.pool, None))

    def cost(self, cuts: Sequence[Cut]) -> Estimate:
        """The divergence under the cuts, with the heads and channels that stay refitted."""

        def measure() -> Estimate:
            return self.mean(self.calibrated.meter.divergences(self.calibrated.prune(cuts)))

        key = ("cost", tuple(cuts), self.constants)
        return self.calibrated.journal.remember(key, Estimate, measure)

    def mean(self, divergences: np.ndarray) -> Estimate:
        """The mean over the questions. With too few to resample, the interval is their range."""
        groups = [self.lab.examples[index].group for index in self.questions]
        spread = Estimate(value=divergences.mean(), low=divergences.min(), high=divergences.max())
        return estimate(divergences, groups) or spread

    def saving(self, cuts: Sequence[Cut], target: OrderTarget = "cpu") -> float:
        """A library's files are taken to run on a CPU."""
        device: Device = "cuda" if target == "cuda" else "cpu"
        return round(self.workload.saving(self.model, mask(self.model, cuts), device), 4)

    def finding(
        self, name: str, summary: str, cuts: Sequence[Cut], corruption: str, target: Device = "cpu"
    ) -> CutFinding:
        """Measures the cuts alone."""
        return CutFinding(
            id=name,
            study=STUDY,
            summary=summary,
            cuts=cuts,
            corruption=corruption,
            questions=len(self.questions),
            alone=self.cost(cuts),
            saving=self.saving(cuts, target),
        )
