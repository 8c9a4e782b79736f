"""What each part of a plan gains in speed alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compress.records.cuts import Cut, Plan
from compress.records.prune_result import Part


@dataclass(frozen=True)
class PartSpeedups:
    """All but the focus's are on whole schemas."""

    attention: float
    cuts: float
    focus: float
    parts: tuple[Part, ...]


def time_parts(plan: Plan, speedups: Callable[[Sequence[Plan]], list[float]]) -> PartSpeedups:
    by_sort: dict[str, list[Cut]] = {}
    for cut in plan.cuts:
        by_sort.setdefault(_sort(cut), []).append(cut)
    attention, cuts, focus, *of_sorts = speedups(
        [
            plan.only(cut for cut in plan.cuts if not cut.module.endswith(".ffn")),
            plan.only(plan.cuts),
            plan.only(focus=plan.focus),
            *map(plan.only, by_sort.values()),
        ]
    )
    parts = []
    for (name, sort_cuts), speedup in zip(by_sort.items(), of_sorts, strict=True):
        evidence = dict.fromkeys(finding for cut in sort_cuts for finding in cut.evidence or ())
        parts.append(Part(name=name, evidence=tuple(evidence), speedup=speedup))
    return PartSpeedups(attention, cuts, focus, tuple(parts))


def _sort(cut: Cut) -> str:
    if cut.kind:
        return {"cache": "the schema cache", "drop": "dropped tokens"}[cut.kind]
    if cut.module.endswith(".ffn"):
        return "feed-forward channels"
    return "attention heads" if cut.keys == "all" else "attention paths"
