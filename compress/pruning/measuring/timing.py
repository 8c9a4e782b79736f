"""Timing plans side by side. All write the same answers, so only their work differs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

from compress import memory
from compress.bench.replay import Pairs, replay
from compress.progress import track
from compress.records.cuts import Device, Focus, Plan
from compress.runtime.cores import default_threads

TIMED_QUESTIONS = 40
_PLANS_AT_A_TIME = 3
"""Each is held in memory, beside the unpruned model."""


@dataclass(frozen=True)
class Timer:
    timing_bundle: Callable[[Plan], Path]
    answered: Callable[[Focus | None], Pairs]
    runs_on: Device
    _speedups: dict[Plan, float] = field(default_factory=dict)

    def speedups(self, plans: Sequence[Plan]) -> list[float]:
        """How many times as fast as the unpruned model each plan is.

        Plans with the same cuts and focus are timed once, so that each claim has one figure.
        """
        unpruned = plans[0].only()
        self._speedups[unpruned] = 1.0
        shapes = [plan.only(plan.cuts, plan.focus) for plan in plans]
        untimed = [plan for plan in dict.fromkeys(shapes) if plan not in self._speedups]
        for group in track(list(batched(untimed, _PLANS_AT_A_TIME)), "Timing plans"):
            work = [(self.timing_bundle(p), self.answered(p.focus)) for p in (unpruned, *group)]
            memory.release_freed()
            unpruned_time, *times = replay(work, default_threads(), self.runs_on)
            for plan, time in zip(group, times, strict=True):
                self._speedups[plan] = unpruned_time / time
        return [self._speedups[plan] for plan in shapes]
