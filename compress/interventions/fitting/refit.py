"""Least-squares reconstruction, so that the heads and channels that stay make up for the rest."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from compress.interventions.fitting.least_squares import solve, with_ones
from compress.model.masks import mask
from compress.model.t5 import T5, Stack, Sublayer
from compress.records.cuts import Cut


class Refitter:
    """Prunes a model, and fits each cut sublayer's output to what it was.

    A sublayer that is cut as it was the last time is not fitted again.
    """

    def __init__(self, unpruned: T5, moments: dict[str, Tensor], constants: bool = True) -> None:
        """`moments` are the second moments of the activations, as in `Sensitivity.moments`."""
        self._unpruned, self._moments, self._constants = unpruned, moments, constants
        self._last: dict[str, tuple[bytes, Sublayer]] = {}

    def prune(self, cuts: Sequence[Cut]) -> T5:
        fitted = mask(self._unpruned, cuts).map(self._fit)
        return replace(
            fitted, encoder=_without_empty(fitted.encoder), decoder=_without_empty(fitted.decoder)
        )

    def _fit(self, sub: Sublayer) -> Sublayer:
        if sub.serves.all():
            return sub
        tables = torch.stack([sub.blocked, sub.zeroed]).cpu().numpy().tobytes()
        if sub.name not in self._last or self._last[sub.name][0] != tables:
            self._last[sub.name] = tables, _refit(sub, self._moments[sub.name], self._constants)
        return self._last[sub.name][1]


def _refit(sub: Sublayer, moments: Tensor, constant: bool) -> Sublayer:
    """Regresses what the cut units contributed on the kept ones and a constant."""
    output = sub.output.flatten(0, 1)
    unit_width = sub.output.shape[1]
    # [section, row of the output projection], since a unit can be cut for one section alone.
    row_masks = with_ones(sub.serves.repeat_interleave(unit_width, 0).T.float())
    kept = row_masks.any(0).nonzero()[:, 0]
    gram, lost = torch.zeros(()), torch.zeros(())
    # A decoder sublayer has the moments of only one section.
    for row_mask, moment in zip(row_masks, moments, strict=False):
        cut = (row_mask == 0).nonzero()[:, 0]
        kept_moment = moment.index_select(0, kept).mul_(row_mask[kept, None])
        gram = kept_moment.index_select(1, kept).mul_(row_mask[kept]).add_(gram)
        lost = lost + kept_moment.index_select(1, cut) @ output[cut]
    return corrected(sub.select(sub.serves.any(1)), solve(gram, lost, constant=constant))


def corrected(sub: Sublayer, change: Tensor) -> Sublayer:
    """Adds a regression's weights to the output projection, and their last row as a constant."""
    fitted = replace(sub, output=sub.output + change[:-1].view_as(sub.output))
    return fitted.plus(change[-1]) if change[-1].any() else fitted


def _without_empty(stack: Stack) -> Stack:
    """Leaves out each sublayer that has no units. The one before it takes over its constant."""
    sublayers: list[Sublayer] = []
    for sub in stack.sublayers:
        if len(sub.units):
            sublayers.append(sub)
        elif sublayers and sub.bias is not None:
            sublayers[-1] = sublayers[-1].plus(sub.bias)
    return replace(stack, sublayers=tuple(sublayers))
