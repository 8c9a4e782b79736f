"""The Fisher importance of each head and channel, from one backward pass for each batch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.interventions.fitting.least_squares import regularised, sparse_if_faster, with_ones
from compress.model import device, forward
from compress.model.batches import Batch, Tokens
from compress.model.t5 import T5, Sublayer

_SECTIONS = 2
"""The text and the schema. All the decoder's tokens are in the first."""
_TOP_K = 8
"""The output distribution at each position is taken over that position's likeliest tokens."""
_TEMPERATURE = 2.0
"""Softened, so that a unit also counts where it only widens a lead that is safe on this input."""


@dataclass(frozen=True)
class Sensitivity:
    """Calibration statistics, by sublayer name. A unit is a head or a feed-forward channel."""

    fisher: dict[str, Tensor]
    """[section, unit of the unpruned model]: the KL divergence from cutting it, up to a factor."""
    moments: dict[str, Tensor]
    """[section, U * W + 1, U * W + 1]: the second moments of the activations and a constant, by how
    much each token matters."""


class _Activations(NamedTuple):
    """The input of a sublayer's output projection, [token, U * W]."""

    values: Tensor
    gradient: Tensor


def measure(
    model: T5,
    batches: Iterable[Batch],
    moments: bool = False,
    stand_ins: dict[str, Tensor] | None = None,
) -> Sensitivity:
    """Sums the statistics over calibration batches. Only a refit needs the `moments`.

    Given the unpruned model's moments as `stand_ins`, a head is charged only for the part of its
    output that its sublayer's other heads cannot reproduce (ZipLM, Kurtic et al. 2023).
    """
    residuals = {
        sub: _residual_map(sub, stand_ins[sub.name])
        for sub in model.sublayers
        if stand_ins and sub.attends
    }
    fisher = {
        sub.name: torch.zeros(_SECTIONS, model.shape.units(sub.module)) for sub in model.sublayers
    }
    second_moments: dict[str, Tensor] = {}
    rng = torch.Generator(device.current()).manual_seed(0)
    for source, target in batches:
        for sub, activations in _backpropagate(model, (source, target), rng).items():
            in_encoder = sub.module.startswith("encoder")
            tokens = source if in_encoder else target
            if sub in residuals:
                unique = with_ones(activations.values) @ residuals[sub]
                activations = activations._replace(values=unique)
            fisher[sub.name][:, sub.units] += _fisher(sub, activations, tokens)
            if not moments:
                continue
            if sub.name not in second_moments:
                sections = _SECTIONS if in_encoder else 1
                width = activations.values.shape[1] + 1
                second_moments[sub.name] = torch.zeros(sections, width, width)
            _add_moments(second_moments[sub.name], activations, tokens)
    return Sensitivity(fisher, second_moments)


def _residual_map(sub: Sublayer, moments: Tensor) -> Tensor:
    """[U * W + 1, U * W]: from activations to what a regression on the other units misses."""
    units, width = sub.output.shape[:2]
    rows = (sub.units[:, None] * width + torch.arange(width)).flatten()
    rows = F.pad(rows, (0, 1), value=moments.shape[1] - 1)
    precision = regularised(moments.sum(0)[rows][:, rows]).inverse()
    blocks = precision[:-1, :-1].reshape(units, width, units, width).diagonal(dim1=0, dim2=2)
    by_unit = precision[:, :-1].unflatten(1, (units, width))
    return torch.einsum("cuw,uwv->cuv", by_unit, blocks.permute(2, 0, 1).inverse()).flatten(1)


def _fisher(sub: Sublayer, activations: _Activations, tokens: Tokens) -> Tensor:
    """[section, unit]: the squared gradient of a mask on the unit, summed over the questions."""
    products = activations.values * activations.gradient
    by_token = products.unflatten(1, sub.output.shape[:2]).sum(2)
    questions = len(tokens.valid)
    token_questions = tokens.valid.nonzero()[:, 0]
    by_question = by_token.new_zeros(_SECTIONS * questions, len(sub.units))
    by_question.index_add_(0, tokens.sections * questions + token_questions, by_token)
    return by_question.unflatten(0, (_SECTIONS, -1)).square().sum(1)


def _add_moments(totals: Tensor, activations: _Activations, tokens: Tokens) -> None:
    # The root of the gradient's norm: fully weighted, a few tokens would decide the fit.
    weighted = with_ones(activations.values) * activations.gradient.norm(dim=1, keepdim=True).sqrt()
    for section in range(len(totals)):
        rows = weighted[tokens.sections == section]
        totals[section].addmm_(sparse_if_faster(rows.T), rows)


def _backpropagate(model: T5, batch: Batch, rng: torch.Generator) -> dict[Sublayer, _Activations]:
    """Differentiates a random mix of the logits, whose covariance is their Fisher information."""
    observed: dict[Sublayer, Tensor] = {}

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor) -> None:
        if not activations.requires_grad:
            activations.requires_grad_()
        observed[sub] = activations

    with device.mixed_precision():
        states = forward.force(model, *batch, observe)
    with torch.no_grad():
        top = forward.logits(model, states).topk(_TOP_K)
        probs = (top.values / _TEMPERATURE).softmax(1)
        mix = probs.sqrt() * torch.randn(probs.shape, generator=rng)
        mix -= probs * mix.sum(1, keepdim=True)
        # Mixing the output layer's rows first spares a backward pass through all of it.
        direction = (mix[..., None] * model.unembedding[top.indices]).sum(1)
    mixed_logits = (model.normalise(states, model.decoder.norm) * direction).sum()
    gradients = torch.autograd.grad(mixed_logits, list(observed.values()), allow_unused=True)
    return {
        sub: _Activations(values.detach().float(), gradient.float())
        for (sub, values), gradient in zip(observed.items(), gradients, strict=True)
        if gradient is not None  # Cached layers show only copies.
    }
