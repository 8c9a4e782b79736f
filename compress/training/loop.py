"""The training loop, for distillation, fine-tuning, the linker and the probes.

`optimise` is the loop itself, over any parameters. `train` runs it for a T5, and adds mixed
precision, validation and a checkpoint to resume from.
"""

import io
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from compress.errors import CompressError
from compress.model import device
from compress.model.parallel import distributed
from compress.model.t5 import T5
from compress.progress import track
from compress.records.base import write_atomically
from compress.training.trainable import TrainableParams

_CHECKPOINT_SECONDS = 120


class Batches(int):
    """A length of training that is counted in batches, not in seconds, so that it repeats."""


@dataclass(frozen=True)
class Schedule:
    """How long training runs, and at what learning rate."""

    length: int
    """In seconds, or in `Batches`."""
    title: str | None
    """Of the progress bar. None shows no progress."""
    checkpoint: Path | None = None
    """The file that `train` saves to and resumes from."""
    learning_rate: float = 2e-3
    """At its peak. For `TrainableParams` it is relative to each weight's usual size."""
    warmup_steps: int = 10
    decay_share: float = 1.0
    """The last share of the length, over which the learning rate falls to zero."""
    data_parallel: bool = True
    """Each process takes one batch a step. The loss and the batches must then be picklable."""
    validations: int = 8
    """How often `train` validates, after once at the start."""
    deadline: float | None = None
    """By `time.monotonic`. A length in seconds is run through faster where it would end later."""

    def learning_rate_at(self, step: int, spent: float) -> float:
        """A linear warm-up, a plateau and a linear decay. The first step is number 1."""
        factor = 1.0
        if self.warmup_steps:
            factor = min(factor, step / self.warmup_steps)
        if self.decay_share:
            factor = min(factor, (1 - spent / self.length) / self.decay_share)
        return self.learning_rate * factor

    def spent_after_step(self, spent: float, started: float, batches: int) -> float:
        """How much of the length is spent after a step that began at `started` and ends now."""
        if isinstance(self.length, Batches):
            return spent + batches
        seconds = time.monotonic() - started
        if self.deadline is None:
            return spent + seconds
        time_left = self.deadline - started
        if time_left < 2 * seconds:  # Another step would end too late.
            return self.length
        # A step uses as large a share of the length that is left as of the time that is left. So
        # the learning rate reaches zero at the deadline, whatever validation and saving have taken.
        return spent + seconds * max((self.length - spent) / time_left, 1)


@dataclass
class TrainState:
    """How far training has come. Checkpoints store its fields by name."""

    steps: int = 0
    spent: float = 0.0
    """Of the schedule's length."""
    rounds: int = 0
    """How many lists of batches have been begun."""
    scores: list[tuple[int, float]] = field(default_factory=list)
    """Each validation's step and score."""
    best: list[Tensor] = field(default_factory=list)
    """The parameters that scored highest."""


class _Objective(NamedTuple):
    """What a process needs to compute gradients."""

    parameters: list[Tensor]
    loss: Callable[[Any], Tensor]


def optimise[Batch](
    optimiser: Optimizer,
    loss: Callable[[Batch], Tensor],
    batches: Iterable[Batch],
    schedule: Schedule,
    max_grad_norm: float | None = None,
    state: TrainState | None = None,
    after_step: Callable[[float], None] | None = None,
) -> None:
    """Lowers `loss` on one batch after another, until the schedule's length is spent.

    It goes on from `state`, and updates it. `after_step` is given what had been spent before the
    step.
    """
    state, stream = state or TrainState(), iter(batches)
    (group,) = optimiser.param_groups
    objective = _Objective(group["params"], loss)
    processes = distributed.num_processes() if schedule.data_parallel else 1
    for milestone in _milestones(schedule, state.spent):
        while state.spent < milestone:
            started, spent_before = time.monotonic(), state.spent
            state.steps += 1
            group["lr"] = schedule.learning_rate_at(state.steps, spent_before)
            if processes > 1:
                one_each = list(islice(stream, processes))
                list(distributed.spread(_data_parallel_backward, objective, one_each))
            else:
                loss(next(stream)).backward()
            if max_grad_norm is not None:
                _clip_gradients(objective.parameters, max_grad_norm)
            optimiser.step()
            optimiser.zero_grad()
            state.spent = schedule.spent_after_step(spent_before, started, processes)
            if after_step:
                after_step(spent_before)


def train[Batch](
    weights: TrainableParams,
    loss: Callable[[T5, Batch], Tensor],
    batches: Callable[[int], list[Batch]],
    schedule: Schedule,
    validate: Callable[[T5], float] | None = None,
) -> TrainState:
    """Trains `weights` with Adam, from the schedule's checkpoint if that exists.

    `batches` gives new ones for each round's number. The weights end as they were when `validate`
    last gave its highest score, which may be at the start.
    """
    parameters = weights.parameters
    optimiser = torch.optim.Adam(parameters, betas=(0.9, 0.98), eps=1e-10, fused=True)
    checkpointer = _Checkpointer(schedule.checkpoint, parameters, optimiser)
    state = checkpointer.resume()

    @torch.no_grad()
    def keep_if_best() -> None:
        if validate is None or state.steps in dict(state.scores):
            return
        score = validate(weights.model())
        state.scores.append((state.steps, score))
        if score == max(earlier for _, earlier in state.scores):
            state.best = [parameter.detach().clone() for parameter in parameters]

    def validations_due(spent: float) -> float:
        return schedule.validations * spent // schedule.length

    def after_step(spent_before: float) -> None:
        if validations_due(state.spent) > validations_due(spent_before):
            keep_if_best()
        if checkpointer.is_due():
            checkpointer.save(state)

    if not state.steps:
        keep_if_best()
    batch_loss = partial(_mixed_precision_loss, weights, loss)
    stream = _shuffled_rounds(batches, state)
    optimise(optimiser, batch_loss, stream, schedule, weights.max_grad_norm, state, after_step)
    checkpointer.save(state)
    for parameter, best in zip(parameters, state.best, strict=False):
        parameter.data = best
    return state


class _Checkpointer:
    """Saves and restores the state, the parameters and the optimiser, if it has a path."""

    def __init__(self, path: Path | None, parameters: list[Tensor], optimiser: Optimizer) -> None:
        self._path, self._parameters, self._optimiser = path, parameters, optimiser
        self._saved_at, self._saved_steps = time.monotonic(), 0

    def resume(self) -> TrainState:
        if not self._path or not self._path.exists():
            return TrainState()
        fields, values, moments = torch.load(self._path, device.current(), weights_only=True)
        for parameter, value in zip(self._parameters, values, strict=True):
            parameter.data = value.data
        self._optimiser.load_state_dict(moments)
        state = TrainState(**fields)
        self._saved_at, self._saved_steps = time.monotonic(), state.steps
        return state

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS

    def save(self, state: TrainState) -> None:
        if not self._path or state.steps == self._saved_steps:
            return
        content = io.BytesIO()
        torch.save((vars(state), self._parameters, self._optimiser.state_dict()), content)
        write_atomically(self._path, content.getvalue())
        self._saved_at, self._saved_steps = time.monotonic(), state.steps


def _milestones(schedule: Schedule, spent: float) -> Iterable[int]:
    """Each whole second or batch that is still to be reached. Progress is shown in these."""
    milestones = range(int(spent) + 1, schedule.length + 1)
    return milestones if schedule.title is None else track(milestones, schedule.title)


def _mixed_precision_loss[Batch](
    weights: TrainableParams, loss: Callable[[T5, Batch], Tensor], batch: Batch
) -> Tensor:
    with device.mixed_precision():
        return loss(weights.model(), batch)


def _data_parallel_backward(objective: _Objective, batch: object) -> None:
    """Runs in every process. Only the main one has an optimiser, so the workers take its
    parameters and clear their gradients here."""
    distributed.broadcast_parameters(objective.parameters)
    for parameter in objective.parameters:
        parameter.grad = None
    objective.loss(batch).backward()
    distributed.average_gradients(objective.parameters)


def _clip_gradients(parameters: list[Tensor], max_norm: float) -> None:
    if not torch.nn.utils.clip_grad_norm_(parameters, max_norm).isfinite():
        raise CompressError("Training has diverged: a gradient is not finite.")


def _shuffled_rounds[Batch](
    batches: Callable[[int], list[Batch]], state: TrainState
) -> Iterator[Batch]:
    for number in count(state.rounds):
        this_round = batches(number)
        state.rounds = number + 1
        yield from random.Random(number).sample(this_round, len(this_round))
