"""The order in which cuts are taken: at each step, those that cost least for what they save.

Cuts interact, so each candidate is measured again with all that came before it. One that then
proves much dearer than the next best waits for a later turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from analyses.redundancy.units import UnitRanker
from analyses.redundancy.workbench import Workbench
from compress.model.masks import mask
from compress.records.analysis import CutFinding, Estimate, Step
from compress.records.cuts import Cut, OrderTarget, merged

MAX_SAVING: dict[OrderTarget, float] = {
    "cpu": 0.66,
    "cuda": 0.55,
    "optimum": 0.45,
    "transformers": 0.3,
}
"""The order goes far past any budget, for the plans that healing repairs."""
_UNITS: dict[OrderTarget, tuple[str, ...]] = {
    "cpu": ("heads", "channels"),
    "cuda": (),  # On a GPU, a narrower product takes as long.
    "optimum": ("heads", "channels"),
    "transformers": ("channels",),  # Its layers share a position bias, and so their heads.
}
"""What can go in parts of a sublayer."""
_UNIT_STEP = 0.05
"""What one shortlist of heads or channels saves."""
_HOPELESS_NATS, _HOPELESS_NATS_ON_GPU = 16.0, 4.0
"""Past this cost hardly a plan is taken, so the steps are larger and no candidate has to wait."""
_PATIENCE = 1.5
_MIN_SAVING = 0.002
_UNIT_CORRUPTION = "They were removed, and each sublayer's other {} were fitted to stand in."


@dataclass
class _Order:
    bench: Workbench
    target: OrderTarget
    cuts: tuple[Cut, ...] = ()
    cost: float = 0.0
    saving: float = 0.0

    def measure(self, cuts: Sequence[Cut]) -> Step:
        """The step that those cuts would be."""
        together = merged([*self.cuts, *cuts])
        saving = self.bench.saving(together, self.target)
        return Step(target=self.target, together=self.bench.cost(together), saving=saving)

    def rate(self, cost: Estimate, saving: float) -> float:
        """Nats for each share of the time, in going on from here to that cost and saving."""
        return max(cost.value - self.cost, 0) / max(saving - self.saving, _MIN_SAVING)

    def adds(self, cuts: Sequence[Cut]) -> bool:
        """Whether the cuts would save something more, and leave some cross-attention."""
        together = [*self.cuts, *cuts]
        cross_attention = mask(self.bench.model, together).cross_attention
        sees_input = any(sub.serves.any() for sub in cross_attention)
        return sees_input and self.bench.saving(together, self.target) > self.saving + _MIN_SAVING

    def take(self, finding: CutFinding, step: Step) -> CutFinding:
        self.cuts = merged([*self.cuts, *finding.cuts])
        self.cost, self.saving = step.together.value, step.saving
        return finding.model_copy(update={"step": step})


def ordered(
    bench: Workbench, candidates: Sequence[CutFinding], target: OrderTarget
) -> Iterator[CutFinding]:
    """Yields the candidates that are taken and, between them, shortlists of heads and channels."""
    order, ranker = _Order(bench, target), UnitRanker(bench, target)
    rates: dict[CutFinding | str, float] = {
        finding: finding.alone.value / max(bench.saving(finding.cuts, target), _MIN_SAVING)
        for finding in candidates
    }
    rates |= dict.fromkeys(_UNITS[target], 0.0)
    numbers = {"heads": count(1), "channels": count(1)}
    while rates and order.saving < MAX_SAVING[target]:
        best = min(rates, key=rates.__getitem__)
        del rates[best]
        hopeless = order.cost > (_HOPELESS_NATS_ON_GPU if target == "cuda" else _HOPELESS_NATS)
        if isinstance(best, str):
            size = _UNIT_STEP * (2 if hopeless else 1) * bench.coarseness
            shortlist = ranker.shortlist(order.cuts, best == "heads", size)
            if shortlist is None or not order.adds(shortlist.cuts):
                continue
            name = f"{best}-{next(numbers[best])}"
            stand_ins = f"{best} and a constant" if bench.constants else best
            corruption = _UNIT_CORRUPTION.format(stand_ins)
            finding = bench.finding(name, shortlist.summary, shortlist.cuts, corruption)
            step = order.measure(shortlist.cuts)
            rates[best] = order.rate(step.together, step.saving)
            yield order.take(finding, step)
        elif order.adds(best.cuts):
            step = order.measure(best.cuts)
            rate = order.rate(step.together, step.saving)
            if not hopeless and rate > _PATIENCE * min(rates.values(), default=rate):
                rates[best] = rate
            else:
                yield order.take(best, step)
