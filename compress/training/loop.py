"""The one training loop, for healing, fine-tuning and probes. It resumes from its checkpoint."""

import io
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from compress.errors import CompressError
from compress.model.hardware import device, distributed
from compress.model.t5 import T5
from compress.progress import track
from compress.records.base import write_atomically
from compress.training.trainable import TrainableParams

_WARM_UP_STEPS = 10
_CHECKPOINT_SECONDS = 120
_JUDGEMENTS = 8


class Batches(int):
    """A length of training that is counted in batches, not in seconds, so that it repeats."""


@dataclass(frozen=True)
class Schedule:
    length: int
    """In seconds, or in `Batches`."""
    title: str
    checkpoint: Path | None = None
    rate: float = 2e-3
    """Relative to each weight's usual size."""
    fall: float = 1.0
    """The last share of the length, over which the rate falls to zero."""
    together: bool = True
    """Each process takes one batch a step. The loss and the batches must then be picklable."""
    judgements: int = _JUDGEMENTS
    """After the one at the start."""
    deadline: float | None = None
    """By `time.monotonic`. A length in seconds is run through faster where it would end later."""


@dataclass
class Progress:
    steps: int = 0
    spent: float = 0.0
    rounds: int = 0
    scores: list[tuple[int, float]] = field(default_factory=list)
    """The judge's, each after so many steps."""
    best: list[Tensor] = field(default_factory=list)


def train[Batch](
    weights: TrainableParams,
    loss: Callable[[T5, Batch], Tensor],
    batches: Callable[[int], list[Batch]],
    schedule: Schedule,
    judge: Callable[[T5], float] | None = None,
) -> Progress:
    """`batches` gives new ones for each round's number. The weights end as they were when `judge`
    last gave its highest score, which may be at the start."""
    leaves, length, checkpoint = weights.leaves, schedule.length, schedule.checkpoint
    optimiser = torch.optim.Adam(leaves, betas=(0.9, 0.98), eps=1e-10, fused=True)
    state = _resume(checkpoint, leaves, optimiser)
    stream, saved = _shuffled(batches, state), time.monotonic()
    saved_steps, judgements = state.steps, schedule.judgements
    shared, width = (
        (weights, loss, schedule.together),
        distributed.size() if schedule.together else 1,
    )

    def save() -> None:
        if checkpoint and state.steps > saved_steps:
            torch.save((vars(state), leaves, optimiser.state_dict()), content := io.BytesIO())
            write_atomically(checkpoint, content.getvalue())

    @torch.no_grad()
    def consult() -> None:
        if judge and state.steps not in dict(state.scores):
            state.scores.append((state.steps, score := judge(weights.model())))
            if score == max(own for _, own in state.scores):
                state.best = [leaf.detach().clone() for leaf in leaves]

    if not state.steps:
        consult()
    for tick in track(range(int(state.spent), length), schedule.title):
        while (before := state.spent) < tick + 1:
            start, state.steps = time.monotonic(), state.steps + 1
            share = min(state.steps / _WARM_UP_STEPS, (1 - before / length) / schedule.fall, 1)
            optimiser.param_groups[0]["lr"] = schedule.rate * share
            if width > 1:
                list(distributed.spread(_backward, shared, list(islice(stream, width))))
            else:
                _backward(shared, next(stream))
            if not torch.nn.utils.clip_grad_norm_(leaves, weights.clip).isfinite():
                raise CompressError("Training has diverged: a gradient is not finite.")
            optimiser.step()
            optimiser.zero_grad()
            if isinstance(length, Batches):
                state.spent += width
            else:
                state.spent = _spent_after_step(schedule, before, start)
            if judgements * state.spent // length > judgements * before // length:
                consult()
            if time.monotonic() - saved >= _CHECKPOINT_SECONDS:
                save()
                saved, saved_steps = time.monotonic(), state.steps
    save()
    for leaf, best in zip(leaves, state.best, strict=False):
        leaf.data = best
    return state


def _spent_after_step(schedule: Schedule, spent: float, start: float) -> float:
    """A step uses as large a share of the length that is left as of the time that is left. So the
    rate reaches zero at the deadline, whatever judging and checkpoints have taken."""
    seconds = time.monotonic() - start
    if schedule.deadline is None:
        return spent + seconds
    time_left = schedule.deadline - start
    if time_left < 2 * seconds:  # Another step would end too late.
        return schedule.length
    return spent + seconds * max((schedule.length - spent) / time_left, 1)


def _backward(
    shared: tuple[TrainableParams, Callable[[T5, Any], Tensor], bool], batch: object
) -> None:
    weights, loss, together = shared
    if together := together and distributed.size() > 1:
        distributed.copy_first(weights.leaves)
    with device.mixed_precision():
        value = loss(weights.model(), batch)
    value.backward()
    if together:
        distributed.average_gradients(weights.leaves)


def _resume(path: Path | None, leaves: list[Tensor], optimiser: torch.optim.Optimizer) -> Progress:
    if not path or not path.exists():
        return Progress()
    progress, stored, moments = torch.load(path, device.current(), weights_only=True)
    for leaf, value in zip(leaves, stored, strict=True):
        leaf.data = value.data
    optimiser.load_state_dict(moments)
    return Progress(**progress)


def _shuffled[Batch](batches: Callable[[int], list[Batch]], state: Progress) -> Iterator[Batch]:
    for number in count(state.rounds):
        some, state.rounds = batches(number), number + 1
        yield from random.Random(number).sample(some, len(some))
