"""What training may change: every matrix, a LoRA adapter on each, or a prefix.

T5's weights differ a hundredfold in size. So each parameter is a weight divided by its scale, a
root mean square, and one learning rate suits them all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from compress.model.t5 import T5, Sublayer

RANK = 32
_PREFIX_LENGTH = 10
_PREFIX_INIT_STD = 0.1
"""Small, so that a new prefix hardly disturbs a tuned model."""


class TrainableParams(Protocol):
    parameters: list[Tensor]
    """The parameters that the optimiser updates."""
    max_grad_norm: float

    def model(self) -> T5:
        """The model with the parameters' current values. Gradients flow from it to them."""


class _Scaled(NamedTuple):
    """A weight as a parameter of about unit size, times a fixed scale."""

    parameter: Tensor
    scale: Tensor

    @classmethod
    def of(cls, weight: Tensor, scale: Tensor) -> "_Scaled":
        return cls((weight / scale).requires_grad_(), scale)

    def weight(self) -> Tensor:
        return self.parameter * self.scale


class _AddedTokens:
    """The added tokens' rows of the embedding and the output layer, which every method trains."""

    def __init__(self, model: T5, tokens: Sequence[int]) -> None:
        self._model, self._tokens = model, torch.tensor(tokens, dtype=torch.long)
        self._tables: list[Tensor] = []
        if tokens:
            self._tables.append(model.embedding)
            if model.unembedding is not model.embedding:
                self._tables.append(model.unembedding)
        self._rows = [_Scaled.of(table[self._tokens], _rms(table)) for table in self._tables]
        self.parameters = [rows.parameter for rows in self._rows]

    def model(self) -> T5:
        if not self._tables:
            return self._model
        tables = [
            table.index_copy(0, self._tokens, rows.weight())
            for table, rows in zip(self._tables, self._rows, strict=True)
        ]
        return replace(self._model, embedding=tables[0], unembedding=tables[-1])


class FullFinetune:
    """Full fine-tuning: every matrix of every sublayer, but for layers that cache the schema.

    Those are whole, and the backward pass through them would cost much of a step.
    """

    max_grad_norm = 1e-2

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        self._added_tokens = _AddedTokens(model, tokens)
        self._matrices: dict[Sublayer, tuple[_Scaled, _Scaled]] = {}
        self.parameters: list[Tensor] = []
        for sub in model.sublayers[model.cached_depth if model.cached_layers else 0 :]:
            inputs = _Scaled.of(sub.inputs, _row_column_scale(sub.inputs))
            output = _Scaled.of(sub.output, _row_column_scale(sub.output))
            self._matrices[sub] = inputs, output
            self.parameters += [inputs.parameter, output.parameter]
        self.parameters += self._added_tokens.parameters

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            if sub not in self._matrices:
                return sub
            inputs, output = self._matrices[sub]
            return replace(sub, inputs=inputs.weight(), output=output.weight())

        return self._added_tokens.model().map(current)


class LowRank:
    """LoRA (Hu et al. 2022), on every matrix of every sublayer."""

    max_grad_norm = 1.0

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        self._added_tokens = _AddedTokens(model, tokens)
        self._factors: dict[Sublayer, list[tuple[Tensor, _Scaled]]] = {}
        self.parameters: list[Tensor] = []
        for sub in model.sublayers:
            self._factors[sub] = []
            for matrix in sub.matrices:
                rows, columns = matrix.shape
                down = ((2 * torch.rand(RANK, columns) - 1) / columns**0.5).requires_grad_()
                up = _Scaled(torch.zeros(rows, RANK, requires_grad=True), _rms(matrix))
                self._factors[sub].append((down, up))
                self.parameters += [down, up.parameter]
        self.parameters += self._added_tokens.parameters

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            adapter = tuple((down, up.weight()) for down, up in self._factors[sub])
            return replace(sub, adapter=adapter)

        return self._added_tokens.model().map(current)


class Prefix:
    """Prefix tuning (Li and Liang 2021): keys and values in all three kinds of attention.

    Where the model has a prefix already, that one is trained further.
    """

    max_grad_norm = 1.0

    def __init__(self, model: T5, tokens: Sequence[int] = ()) -> None:
        self._added_tokens = _AddedTokens(model, tokens)
        self._prefixes = {
            sub: _initial_prefix(model, sub) for sub in model.sublayers if sub.attends
        }
        self.parameters = [prefix.parameter for prefix in self._prefixes.values()]
        self.parameters += self._added_tokens.parameters
        modules = tuple(dict.fromkeys(sub.module for sub in self._prefixes))
        self._shape = model.shape.model_copy(update={"prefixed": modules})

    def model(self) -> T5:
        def current(sub: Sublayer) -> Sublayer:
            return replace(sub, prefix=self._prefixes[sub].weight()) if sub.attends else sub

        return replace(self._added_tokens.model().map(current), shape=self._shape)


@torch.no_grad()
def trained(weights: TrainableParams) -> T5:
    """The model as it stands, for inference."""
    return weights.model()


def _initial_prefix(model: T5, sub: Sublayer) -> _Scaled:
    """[keys and values, heads, length, head size], at the scale of the sublayer's own."""
    norm = model.encoder.norm if sub.module == "decoder.cross" else sub.norm
    key_value_weights = sub.inputs[1:]
    scale = (key_value_weights * norm).norm(dim=3)[:, :, None].clamp(min=1e-8)
    if sub.prefix is None:
        _, heads, _, head_size = scale.shape
        parameter = _PREFIX_INIT_STD * torch.randn(2, heads, _PREFIX_LENGTH, head_size)
    else:
        parameter = (sub.prefix / scale).contiguous()
    return _Scaled(parameter.requires_grad_(), scale)


def _rms(weight: Tensor, *axes: int) -> Tensor:
    """The root mean square over `axes`, or over all."""
    return weight.square().mean(axes or None, keepdim=bool(axes)).sqrt().clamp(min=1e-8)


def _row_column_scale(weight: Tensor) -> Tensor:
    """Each row's scale times each column's, within each of a sublayer's matrices."""
    return _rms(weight, -1, -2) * _rms(weight, -2, -3) / _rms(weight, -1, -2, -3)
