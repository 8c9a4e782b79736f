"""Least squares, in closed form, so that the units that stay make up for those that go."""

from dataclasses import replace

import torch
from torch import Tensor

from compress.model.t5 import T5, Sublayer

_RIDGE = 0.02
"""Pulls each row towards its old value, above all for a unit that calibration seldom saw fire."""


def refit(masked: T5, moments: dict[str, Tensor]) -> T5:
    """Each sublayer's output is fitted to what it gave before its units were silenced."""

    def fit(sub: Sublayer) -> Sublayer:
        if sub.serves.all() or not sub.serves.any():
            return sub
        output = sub.output.flatten(0, 1)
        serving = sub.serves.repeat_interleave(sub.output.shape[1], 0).T.float()
        kept = serving.any(0)
        gram, lost = torch.zeros(()), torch.zeros(())
        for own, moment in zip(serving, moments[sub.name], strict=False):
            rows = moment[kept] * own[kept, None]
            gram = gram + rows[:, kept] * own[kept]
            lost = lost + rows[:, own == 0] @ output[own == 0]
        ridge = _RIDGE * (gram.diagonal() + gram.diagonal().median()) + 1e-20
        fitted = output.clone()
        fitted[kept] += torch.linalg.solve(gram + ridge.diag(), lost)
        return replace(sub, output=fitted.view_as(sub.output))

    return masked.map(fit)
