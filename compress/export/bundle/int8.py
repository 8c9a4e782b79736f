"""int8 weights, and what keeps T5's outliers from ruining them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch, Tokens
from compress.model.t5 import T5, Sublayer

MEMORY = "memory"
_LEVELS = 63
"""Seven bits. Processors without VNNI add two products in 16 bits, and eight would saturate."""
_MAX_ERROR = 0.15
"""A product that int8 changes by more than this share keeps fp32 activations."""
_BLOCK = 128

Samples = dict[str, list[Tensor]]
"""By `NAME.in` and `NAME.out`: what a sublayer's two products were given, question by question."""


def quantise(weight: Tensor, levels: int = _LEVELS) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each run along the last axis."""
    scales = weight.abs().amax(-1, keepdim=True).clamp(min=1e-20) / levels
    return (weight / scales).round(), scales


@lru_cache(2)  # Each export of a search asks three times for the same table.
def quantise_table(table: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """In MatMulNBits' layout, whose rows also serve the embedding lookup."""
    values, scales = quantise(table.unflatten(1, (-1, math.gcd(table.shape[1], _BLOCK))), 127)
    return (values + 128).to(torch.uint8).numpy(), scales[..., 0].numpy()


def prepare(model: T5, calibration: Iterable[Batch]) -> tuple[T5, frozenset[str]]:
    """The same function with its activations evened out, and the products that must stay wide.

    Activations get one scale for a whole tensor, so a few large channels would leave the rest no
    precision. Each channel's range is shared out with the weights that it meets, as in SmoothQuant
    (Xiao et al. 2023), through a norm or a matrix that is there already.
    """
    samples, wide = _observe(model, calibration), set()

    def balance(name: str, weight: Tensor) -> Tensor:
        """`weight` is [outputs, inputs]. Inputs are to be divided by the result."""
        ranges = torch.stack([seen.abs().amax(0) for seen in samples[name]]).amax(0)
        # A channel that was quiet here can fire on another database.
        ranges = ranges.clamp(min=max(float(ranges.median()), 1e-3 * float(ranges.max()), 1e-6))
        reach = (weight / weight.abs().amax(1, keepdim=True).clamp(min=1e-20)).abs().amax(0)
        factors = (ranges / reach.clamp(min=1e-3)).sqrt()
        if _error([seen / factors for seen in samples[name][:4]], weight * factors) > _MAX_ERROR:
            wide.add(name)
        return factors

    cross = [sub.inputs[1:].flatten(0, 2) for sub in model.sublayers if "cross" in sub.module]
    memory = balance(MEMORY, torch.cat(cross)) if cross else torch.ones_like(model.encoder.norm)

    def even(sub: Sublayer) -> Sublayer:
        own = 1 if sub.module == "decoder.cross" else len(sub.inputs)
        entering = balance(f"{sub.name}.in", sub.inputs[:own].flatten(0, 2))
        leaving = balance(f"{sub.name}.out", sub.output.flatten(0, 1).T)
        leaving = leaving.view(*sub.output.shape[:2], 1)
        inputs = torch.cat([sub.inputs[:own] * entering, sub.inputs[own:] * memory])
        return replace(sub, norm=sub.norm / entering, inputs=inputs).with_activations(1 / leaving)

    evened = model.map(even)
    encoder = replace(evened.encoder, norm=model.encoder.norm / memory)
    return replace(evened, encoder=encoder), frozenset(wide)


@torch.inference_mode()
def _observe(model: T5, calibration: Iterable[Batch]) -> Samples:
    samples: Samples = defaultdict(list)

    def keep(name: str, tokens: Tokens, seen: Tensor) -> None:
        # A few whole questions show the error. Of the others, only the range is needed.
        parts = tokens.split(seen)
        samples[name] += parts if len(samples[name]) < 4 else [seen.abs().amax(0, keepdim=True)]

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        tokens = source if sub.module.startswith("encoder") else target
        keep(f"{sub.name}.in", tokens, normed)
        keep(f"{sub.name}.out", tokens, active)

    for source, target in calibration:
        encoded = forward.encode(model, source, observe)
        keep(MEMORY, source, model.normalise(encoded, model.encoder.norm))
        forward.decode(model, source, encoded, target, observe)
    return samples


def _error(samples: list[Tensor], weight: Tensor) -> float:
    """The mean over tokens of the relative error, so that a few huge tokens hide nothing."""
    rounded, errors = torch.mul(*quantise(weight)), []
    for seen in samples:
        step = (seen.max().clamp(min=0) - seen.min().clamp(max=0)).clamp(min=1e-20) / 255
        exact = seen @ weight.T
        error = (seen / step).round() * step @ rounded.T - exact
        size = exact.norm(dim=1)
        errors.append(error.norm(dim=1) / size.clamp(min=max(float(size.median()), 1e-20)))
    return float(torch.cat(errors).mean())
