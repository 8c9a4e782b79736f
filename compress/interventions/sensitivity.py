"""What each head and channel does for the answer, from one backward pass for each batch."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch
from compress.model.hardware import device
from compress.model.t5 import T5, Sublayer

_RIVALS = 8
_TEMPERATURE = 2.0
"""Softened, so that a unit also counts where it only widens a lead that is safe on this input."""


@dataclass(frozen=True)
class Sensitivity:
    """By sublayer name."""

    fisher: dict[str, Tensor]
    """[section, clean unit]: the divergence to expect from silencing it, up to a factor."""
    moments: dict[str, Tensor]
    """[section, U * W, U * W]: the activations' second moments, by how much each token matters."""


def measure(model: T5, batches: Iterable[Batch], moments: bool = True) -> Sensitivity:
    fisher = {sub.name: torch.zeros(2, model.shape.units(sub.module)) for sub in model.sublayers}
    second: dict[str, Tensor] = {}
    noise = torch.Generator(device.current()).manual_seed(0)
    for source, target in batches:
        for sub, (active, gradient) in _gradients(model, (source, target), noise).items():
            tokens = source if sub.module.startswith("encoder") else target
            effects = (active * gradient).unflatten(1, sub.output.shape[:2]).sum(2)
            questions = len(tokens.valid)
            owners = tokens.sections * questions + tokens.valid.nonzero()[:, 0]
            summed = effects.new_zeros(2 * questions, len(sub.units)).index_add_(0, owners, effects)
            fisher[sub.name][:, sub.units] += summed.unflatten(0, (2, -1)).square().sum(1)
            if moments:
                sections = 1 + sub.module.startswith("encoder")
                if sub.name not in second:
                    second[sub.name] = torch.zeros(sections, active.shape[1], active.shape[1])
                # Fully weighted, a few tokens would decide the fit.
                weighted = active * gradient.norm(dim=1, keepdim=True).sqrt()
                for section in range(sections):
                    _add_gram(second[sub.name][section], weighted[tokens.sections == section])
    return Sensitivity(fisher, second)


def _add_gram(total: Tensor, rows: Tensor) -> None:
    if rows.is_cpu and rows.count_nonzero() < forward.SPARSE * rows.numel():
        total += torch.sparse.mm(rows.T.to_sparse(), rows)
    else:
        total.addmm_(rows.T, rows)


def _gradients(
    model: T5, batch: Batch, noise: torch.Generator
) -> dict[Sublayer, tuple[Tensor, Tensor]]:
    """Of a random mix of the logits whose variance is the Fisher information."""
    seen: dict[Sublayer, Tensor] = {}

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        seen[sub] = active if active.requires_grad else active.requires_grad_()

    with device.mixed_precision():
        states = forward.force(model, *batch, observe)
    with torch.no_grad():
        top = forward.logits(model, states).topk(_RIVALS)
        chances = (top.values / _TEMPERATURE).softmax(1)
        mix = chances.sqrt() * torch.randn(chances.shape, generator=noise)
        mix -= chances * mix.sum(1, keepdim=True)
        direction = (mix[..., None] * model.unembedding[top.indices]).sum(1)
    total = (model.normalise(states, model.decoder.norm) * direction).sum()
    gradients = torch.autograd.grad(total, list(seen.values()))
    return {
        sub: (seen[sub].detach().float(), own.float())
        for sub, own in zip(seen, gradients, strict=True)
    }
