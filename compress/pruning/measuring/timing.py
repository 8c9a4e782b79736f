"""Timing plans side by side. All write the same answers, so only their work differs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from compress.bench.replay import replay
from compress.progress import track
from compress.pruning.measuring.samples import Samples
from compress.records.cuts import Device, Plan
from compress.runtime.translator import default_threads

TIMED_QUESTIONS = 48


@dataclass(frozen=True)
class Timer:
    timing_bundle: Callable[[Plan], Path]
    samples: Samples
    questions: int
    runs_on: Device

    def milliseconds(self, plans: Sequence[Plan]) -> list[float]:
        """Each plan's time. Plans with the same cuts and focus are timed once."""
        progress = track(plans, "Exporting cuts to time them")
        setups = [(self.timing_bundle(plan), plan.focus) for plan in progress]
        distinct = list(dict.fromkeys(setups))
        workloads = [
            (bundle, self.samples.with_unpruned_answers(self.questions, focus))
            for bundle, focus in distinct
        ]
        times = replay(workloads, default_threads(), self.runs_on)
        return [times[distinct.index(setup)] for setup in setups]

    def speedups(self, plans: Sequence[Plan]) -> list[float]:
        """How many times as fast as the unpruned model each plan is."""
        unpruned_time, *times = self.milliseconds([plans[0].only(), *plans])
        return [unpruned_time / time for time in times]
