"""Least-squares reconstruction, so that the heads and channels that stay make up for the rest."""

from dataclasses import replace

import torch
from torch import Tensor

from compress.model.t5 import T5, Sublayer

_RIDGE = 0.02
"""Pulls each row towards its old value, above all for a unit that calibration seldom saw fire."""


def refit(masked: T5, moments: dict[str, Tensor]) -> T5:
    """Fits each partly cut sublayer's output projection to reproduce its unpruned output.

    `moments` are the second moments of the activations, as in `Sensitivity.moments`.
    """

    def fit(sub: Sublayer) -> Sublayer:
        if sub.serves.all() or not sub.serves.any():
            return sub
        return _refit_output(sub, moments[sub.name])

    return masked.map(fit)


def _refit_output(sub: Sublayer, moments: Tensor) -> Sublayer:
    """Solves a ridge regression from the kept activations to what the cut ones contributed."""
    output = sub.output.flatten(0, 1)
    unit_width = sub.output.shape[1]
    # [section, row of the output projection], since a unit can be cut for one section alone.
    row_masks = sub.serves.repeat_interleave(unit_width, 0).T.float()
    kept = row_masks.any(0)
    gram, lost = torch.zeros(()), torch.zeros(())
    # A decoder sublayer has the moments of only one section.
    for row_mask, moment in zip(row_masks, moments, strict=False):
        cut = row_mask == 0
        kept_moment = moment[kept] * row_mask[kept, None]
        gram = gram + kept_moment[:, kept] * row_mask[kept]
        lost = lost + kept_moment[:, cut] @ output[cut]
    ridge = _RIDGE * (gram.diagonal() + gram.diagonal().median()) + 1e-20
    fitted = output.clone()
    fitted[kept] += torch.linalg.solve(gram + ridge.diag(), lost)
    return replace(sub, output=fitted.view_as(sub.output))
