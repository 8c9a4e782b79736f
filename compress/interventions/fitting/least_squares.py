"""Ridge regression on a sublayer's activations, which have a last column of ones for a constant."""

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model.forward import SPARSE

_RIDGE = 0.02
"""Pulls each row towards its old value, above all for a unit that calibration seldom saw fire."""


def with_ones(activations: Tensor) -> Tensor:
    return F.pad(activations, (0, 1), value=1)


def sparse_if_faster(activations: Tensor) -> Tensor:
    """For the left side of a product. Most of a ReLU's channels are silent at any one token."""
    if activations.is_cpu and activations.count_nonzero() < SPARSE * activations.numel():
        return activations.to_sparse()
    return activations


def regularised(gram: Tensor, ridge: float = _RIDGE) -> Tensor:
    """Adds the ridge to the second moments of activations and the constant."""
    diagonal = gram.diagonal()
    penalty = ridge * (diagonal + diagonal.median())
    penalty[-1] = 1e-3 * diagonal[-1]  # The constant is seen at every token.
    return gram.diagonal_scatter(diagonal + penalty + 1e-20)


def solve(gram: Tensor, targets: Tensor, ridge: float = _RIDGE, constant: bool = True) -> Tensor:
    """The weights [activations + 1, D], from the moments of activations and targets.

    Without a `constant`, the last row is zero.
    """
    if constant:
        return torch.linalg.solve(regularised(gram, ridge), targets)
    return F.pad(torch.linalg.solve(regularised(gram, ridge)[:-1, :-1], targets[:-1]), (0, 0, 0, 1))
