"""Where the time went: the steps from transformers' time to the bundle's."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from compress.records.analysis import Analysis
from compress.records.prune_result import Part, PruneResult
from compress.report import verdict
from compress.report.table import Cell, Column, Table

_SCHEMA_FILTER = "the schema filter"
_NEGLIGIBLE_MS = 0.05
"""A smaller step would be shown as 0.0."""


@dataclass(frozen=True)
class Bar:
    name: str
    kind: Literal["system", "saving", "other"]
    """A system's measured time, a step that saves time, or a step that makes the sums agree."""
    start: float
    end: float
    """In milliseconds a question. A system's bar starts at 0."""
    part: Part | None = None

    @property
    def ms(self) -> float:
        return self.end - self.start


def runtime_bars(proof: PruneResult) -> list[Bar]:
    """From transformers to the unpruned bundle. There are none if transformers did not run."""
    _, unpruned, *others = proof.benchmark.systems
    if not others:
        return []
    stock = others[0]
    # The two answered different questions, and each was timed beside the bundle.
    comparable = unpruned.mean * stock.slowdown / unpruned.slowdown
    return [
        Bar(verdict.system_name(stock), "system", 0, stock.mean),
        *_other_step(f"timed on {stock.questions:,} questions only", stock.mean, comparable),
        Bar("our runtime", "saving", comparable, unpruned.mean),
        Bar(verdict.UNPRUNED_BUNDLE, "system", 0, unpruned.mean),
    ]


def pruning_bars(proof: PruneResult) -> list[Bar]:
    """From the unpruned bundle to the bundle. Each part's speed-up divides the time still left."""
    bundle, unpruned, *_ = proof.benchmark.systems
    bars = [Bar(verdict.UNPRUNED_BUNDLE, "system", 0, unpruned.mean)]
    for part in _parts(proof):
        left = bars[-1].end
        bars.append(Bar(part.name, "saving", left, left / part.speedup, part))
    comparable = verdict.bundle_ms_beside(unpruned)
    return [
        *bars,
        *_other_step("the rest", bars[-1].end, comparable),
        *_other_step(f"timed on all {bundle.questions:,} questions", comparable, bundle.mean),
        Bar(verdict.system_name(bundle), "system", 0, bundle.mean),
    ]


def _other_step(name: str, start: float, end: float) -> list[Bar]:
    return [Bar(name, "other", start, end)] if abs(end - start) >= _NEGLIGIBLE_MS else []


def _parts(proof: PruneResult) -> list[Part]:
    """The plan's parts. A result that lists none has timed its attention cuts, and all its cuts."""
    parts = list(proof.parts)
    if not parts:
        speedups = {"attention cuts": proof.attention_speedup}
        if proof.cuts_speedup:
            speedups["feed-forward cuts"] = proof.cuts_speedup / proof.attention_speedup
        # A part that the plan lacks is the unpruned plan, which is timed once: exactly 1.
        parts = [
            Part(name=name, evidence=(), speedup=speedup)
            for name, speedup in speedups.items()
            if speedup != 1
        ]
    if proof.focus:
        parts.append(Part(name=_SCHEMA_FILTER, evidence=(), speedup=proof.focus.speedup))
    return parts


def filter_saving(proof: PruneResult) -> float:
    """The milliseconds that the schema filter saves."""
    return sum(-bar.ms for bar in pruning_bars(proof) if bar.name == _SCHEMA_FILTER)


def savings_by_finding(proof: PruneResult, analysis: Analysis) -> dict[str, float]:
    """Each part's milliseconds, shared among its findings by their estimated savings."""
    estimated = _added_savings(analysis)
    saved: dict[str, float] = defaultdict(float)
    for bar in pruning_bars(proof):
        evidence = bar.part.evidence if bar.part else ()
        weights = {name: estimated[name] for name in evidence if estimated.get(name, 0) > 0}
        for name, weight in weights.items():
            saved[name] -= bar.ms * weight / sum(weights.values())
    return dict(saved)


def _added_savings(analysis: Analysis) -> dict[str, float]:
    """What each finding saves beyond those before it in its order, which it may include."""
    added: dict[str, float] = {}
    so_far: dict[str, float] = defaultdict(float)
    for finding in analysis.cut_findings:
        added[finding.id] = finding.saving
        if step := finding.step:
            added[finding.id] = step.saving - so_far[step.target]
            so_far[step.target] = step.saving
    return added


def table(proof: PruneResult) -> Table:
    columns = [
        Column("step"),
        Column("change, ms", "+z.1f"),
        Column("leaves, ms", ".1f"),
        Column("trial speed-up", ".2f"),
    ]
    rows: list[list[Cell]] = []
    for bar in runtime_bars(proof)[:-1] + pruning_bars(proof):
        change = None if bar.kind == "system" else bar.ms
        rows.append([bar.name, change, bar.end, bar.part.speedup if bar.part else None])
    return Table("time", columns, rows).without_empty_columns()
