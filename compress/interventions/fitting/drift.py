"""Correcting a pruned model's drift: the errors that pile up from one sublayer to the next.

Sublayer by sublayer, the output projection is fitted again, so that the pruned model's residual
stream comes back to the unpruned one's. It takes no gradient step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from compress.interventions.fitting.least_squares import solve, sparse_if_faster, with_ones
from compress.interventions.fitting.refit import corrected
from compress.model import device, forward
from compress.model.batches import Batch, Tokens
from compress.model.t5 import T5, Sublayer
from compress.progress import track

_RIDGE = 0.5
"""A feed-forward sublayer has nearly as many channels as the fit has distinct tokens. With a tenth
of this, its error on other questions grows."""


@dataclass
class _Pass:
    """One batch on its way through a model, a sublayer at a time."""

    model: T5
    batch: Batch
    states: Tensor
    memory: Tensor | None = None
    """The encoder's output, once the decoder has begun."""

    @property
    def tokens(self) -> Tokens:
        source, target = self.batch
        return source if self.memory is None else target

    def begin_decoder(self) -> None:
        self.memory = self.model.normalise(self.states, self.model.encoder.norm)
        self.states = self.model.embedding[self.tokens.ids]

    def advance(self, sub: Sublayer) -> Tensor:
        """Runs the sublayer, and returns its activations."""
        shown: list[Tensor] = []
        with device.mixed_precision():
            self.states = forward.run(
                self.model,
                (sub,),
                self.states,
                self.tokens,
                self._keys,
                lambda _sub, _states, _normed, activations: shown.append(activations),
            )
        return shown[0]

    def _keys(self, sub: Sublayer, normed: Tensor) -> forward.Keys:
        source, target = self.batch
        if self.memory is None:
            return forward.encoder_keys(self.model, source)(sub, normed)
        if sub.module == "decoder.self":
            return forward.causal_keys(self.model, target)(sub, normed)
        return forward.memory_keys(self.model, source, self.memory, [sub])[sub.name]


@torch.no_grad()
def correct_drift(unpruned: T5, pruned: T5, batches: Sequence[Batch], constants: bool = True) -> T5:
    """Fits the pruned model on the batches. Layers that cache the whole schema stay as they are."""
    teachers = [_Pass(unpruned, batch, unpruned.embedding[batch[0].ids]) for batch in batches]
    students = [_Pass(pruned, each, forward.run_cached_layers(pruned, each[0])) for each in batches]
    sublayers = {sub.name: sub for sub in pruned.sublayers}
    drifted = pruned.cached_depth > 0 or bool(pruned.exits)
    for original in track(unpruned.sublayers, "Refitting"):
        if original is unpruned.decoder.sublayers[0]:
            for each in teachers + students:
                each.begin_decoder()
        for teacher in teachers:
            teacher.advance(original)
        sub = sublayers.get(original.name)
        drifted = drifted or sub is None or sub.output is not original.output
        in_encoder = original.module.startswith("encoder")
        if sub is None or (in_encoder and sub.layer < pruned.cached_layers):
            continue
        activations = [student.advance(sub) for student in students]
        if drifted:
            change = _regress(teachers, students, activations, _counted(pruned, sub), constants)
            sublayers[sub.name] = corrected(sub, change)
            for student, values in zip(students, activations, strict=True):
                student.states = student.states + _product(with_ones(values), change)
    return pruned.map(lambda sub: sublayers[sub.name])


def _counted(pruned: T5, sub: Sublayer) -> Callable[[Tokens], Tensor]:
    """Says which tokens the fit is for: not those that have left the encoder."""
    if sub.module.startswith("encoder"):
        return lambda source: forward.present(pruned, source, sub.layer)
    return lambda target: torch.ones_like(target.ids, dtype=torch.bool)


def _regress(
    teachers: list[_Pass],
    students: list[_Pass],
    activations: list[Tensor],
    counted: Callable[[Tokens], Tensor],
    constant: bool,
) -> Tensor:
    """Regresses what the students' streams lack on their activations."""
    moments = torch.zeros(())
    for teacher, student, values in zip(teachers, students, activations, strict=True):
        rows = counted(student.tokens)
        wanted = teacher.states[rows]
        # The stream is only ever read through a norm, so an error counts by its token's size.
        weights = 1 / wanted.norm(dim=1, keepdim=True)
        inputs = with_ones(values[rows]) * weights
        errors = (wanted - student.states[rows]) * weights
        moments = _product(inputs.T, torch.cat([inputs, errors], 1)).add_(moments)
    gram, targets = moments.tensor_split([len(moments)], 1)
    return solve(gram, targets, _RIDGE, constant)


def _product(activations: Tensor, other: Tensor) -> Tensor:
    left = sparse_if_faster(activations)
    if left.is_sparse:
        return left.float() @ other
    with device.mixed_precision():
        return (left @ other).float()
