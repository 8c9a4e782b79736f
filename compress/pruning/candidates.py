"""From findings to candidate cuts. The search has no other source of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compress.records.analysis import CutFinding
from compress.records.cuts import Cut, Focus, OrderTarget, merged


class Depth(NamedTuple):
    """The findings of a target's order, up to one of them."""

    cuts: tuple[Cut, ...]
    cost: float
    """In nats a question, as the analysis measured them together."""
    saving: float


@dataclass(frozen=True)
class CandidateCuts:
    depths: tuple[Depth, ...]
    """Each cuts all that the one before it does, and more."""
    foci: tuple[Focus, ...]
    """The one that saves most comes first."""


def candidate_cuts(findings: Sequence[CutFinding], target: OrderTarget) -> CandidateCuts:
    depths: list[Depth] = []
    cuts: tuple[Cut, ...] = ()
    for finding in findings:
        if finding.step and finding.step.target == target:
            evidenced = [cut.model_copy(update={"evidence": (finding.id,)}) for cut in finding.cuts]
            cuts = merged([*cuts, *evidenced])
            depths.append(Depth(cuts, finding.step.together.value, finding.step.saving))
    by_saving = sorted(findings, key=lambda finding: -finding.saving)
    return CandidateCuts(tuple(depths), tuple(each.focus for each in by_saving if each.focus))
