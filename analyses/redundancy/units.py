"""Heads that others can stand in for, and the feed-forward channels that each section can spare.

Gradients shortlist them. The order of cuts then confirms each shortlist by corruption.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from analyses.redundancy.workbench import Workbench
from compress.interventions.fitting import sensitivity
from compress.interventions.ranking import Removal, as_cuts, removals
from compress.model.masks import mask
from compress.records.cuts import Cut, OrderTarget, merged
from compress.records.paths import MODULE_NAMES

_QUESTIONS = 80
_MEMORY = 0.7
"""What is kept of earlier rankings at each new one. They are stale, but they lessen its noise."""
_MAX_HEADS_A_SUBLAYER = 3
"""In one shortlist. Two heads that stand in for each other both look redundant."""
_MAX_SHARE_OF_REST = 1 / 3
"""Of the time that the heads, or the channels, still take. Their last ones are never cheap."""


class Shortlist(NamedTuple):
    cuts: tuple[Cut, ...]
    summary: str


class UnitRanker:
    """Ranks what earlier cuts have left. Cuts interact, so it measures again as they grow."""

    def __init__(self, bench: Workbench, target: OrderTarget) -> None:
        self._bench, self._target = bench, target
        self._importance: dict[str, Tensor] = {}
        self._rankings = self._shortlists = 0

    def shortlist(self, taken: Sequence[Cut], heads: bool, saving: float) -> Shortlist | None:
        """The heads, or else the channels, that do least for their time, up to that saving."""
        bench = self._bench
        if heads or self._shortlists % 2 == 0:
            self._rank(taken)
        self._shortlists += 1
        model = mask(bench.model, taken)
        left = [
            removal
            for removal in removals(model, self._importance, bench.workload, self._target == "cpu")
            if removal.module.endswith(".ffn") != heads
        ]
        wanted = min(
            saving * bench.workload.time(bench.model, "cpu"),
            _MAX_SHARE_OF_REST * sum(removal.time for removal in left),
        )
        picked: list[Removal] = []
        for together in self._groups(left, heads):
            picked += together
            wanted -= sum(removal.time for removal in together)
            if wanted <= 0:
                break
        return Shortlist(as_cuts(picked), _summary(picked, heads)) if picked else None

    def _groups(self, ranked: list[Removal], heads: bool) -> Iterable[tuple[Removal, ...]]:
        """What must go together or not at all, the cheapest first."""
        by_sublayer = defaultdict[object, list[Removal]](list)
        for removal in ranked:
            by_sublayer[removal.module, removal.layer].append(removal)
        if self._target == "transformers":  # Its T5 has one width for all layers.
            return zip(*by_sublayer.values(), strict=True)
        most = _MAX_HEADS_A_SUBLAYER if heads else None
        return sorted((removal,) for own in by_sublayer.values() for removal in own[:most])

    def _rank(self, taken: Sequence[Cut]) -> None:
        calibrated = self._bench.calibrated
        self._rankings += 1
        data, unpruned = calibrated.data, calibrated.sensitivity
        batches = data.batches(
            self._bench.lab.reduced(_QUESTIONS), 100 + self._rankings, data.focus
        )
        model = calibrated.prune(merged(taken))
        measured = sensitivity.measure(model, batches, stand_ins=unpruned.moments).fisher
        if not self._importance:
            # The channels fire too seldom for so few questions, so they begin with the many.
            self._importance = {
                sub.name: unpruned.fisher[sub.name] * (not sub.attends)
                for sub in self._bench.model.sublayers
            }
        for name, fisher in measured.items():
            self._importance[name] = _MEMORY * self._importance[name] + fisher


def _summary(picked: Sequence[Removal], heads: bool) -> str:
    counts = defaultdict[str, int](int)
    for removal in picked:
        section = {"T": " for the question", "S": " for the schema"}.get(removal.section, "")
        counts[MODULE_NAMES[removal.module] + section] += 1
    places = ", ".join(f"{count:,} in {place}" for place, count in sorted(counts.items()))
    return f"{len(picked):,} {'heads' if heads else 'channels'}: {places}"
