"""int8 quantisation, and the smoothing that keeps T5's outlier channels from ruining it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch, Tokens
from compress.model.t5 import T5, Sublayer

MEMORY = "memory"
"""The name of the product that makes cross-attention's keys and values of the encoder's output."""
EIGHT_BITS = 127
SEVEN_BITS = 63
"""For products in int8. Without VNNI, two are added in 16 bits, and eight bits would saturate."""
_MAX_ERROR = 0.15
"""A product that int8 changes by more than this share keeps fp32 activations."""
_BLOCK, _MIN_BLOCK = 128, 32
"""How many weights of a row share a scale, in MatMulNBits' layout."""
_ERROR_SAMPLES = 4
"""How many questions measure a product's error. Of the others, only the range is needed."""

Samples = dict[str, list[Tensor]]
"""Each product's inputs, question by question. A sublayer's two are `NAME.in` and `NAME.out`."""


def quantise(weight: Tensor, levels: int = SEVEN_BITS) -> tuple[Tensor, Tensor]:
    """Rounds to integers within ±`levels`. Returns them, and a scale for each last-axis row."""
    scales = weight.abs().amax(-1, keepdim=True).clamp(min=1e-20) / levels
    return (weight / scales).round(), scales


def quantise_blocks(weight: Tensor) -> tuple[np.ndarray, np.ndarray, int]:
    """Quantises in MatMulNBits' layout. Returns the values, their scales and the rows' width."""
    width = weight.shape[1]
    # Blocks that divide the rows let the embedding lookup read them too.
    size = math.gcd(width, _BLOCK) if width % _MIN_BLOCK == 0 else _BLOCK
    blocks = F.pad(weight, (0, -width % size)).unflatten(1, (-1, size))
    values, scales = quantise(blocks, EIGHT_BITS)
    return (values + 128).to(torch.uint8).numpy(), scales[..., 0].numpy(), width


@lru_cache(2)  # Each export of a search asks three times for the same table.
def quantise_table(table: Tensor) -> tuple[np.ndarray, np.ndarray]:
    values, scales, _ = quantise_blocks(table)
    return values, scales


def prepare(model: T5, calibration: Iterable[Batch]) -> tuple[T5, frozenset[str]]:
    """Smooths the model's activations without changing its function.

    Returns the model, and the products that int8 activations would still ruin, in which only the
    weights are to be quantised.

    Activations get one scale for a whole tensor, so a few large channels would leave the rest no
    precision. Each channel's range is shared out with the weights that it meets, as in SmoothQuant
    (Xiao et al. 2023), through a norm or a matrix that is there already.
    """
    samples = _collect_samples(model, calibration)
    weight_only: set[str] = set()

    def calibrate(product: str, weight: Tensor) -> Tensor:
        """Returns the product's smoothing factors, and notes whether they fall short."""
        factors = _smoothing_factors(samples[product], weight)
        smoothed = [inputs / factors for inputs in samples[product][:_ERROR_SAMPLES]]
        if _quantisation_error(smoothed, weight * factors) > _MAX_ERROR:
            weight_only.add(product)
        return factors

    memory_weights = [sub.inputs[1:].flatten(0, 2) for sub in model.cross_attention]
    if memory_weights:
        memory_factors = calibrate(MEMORY, torch.cat(memory_weights))
    else:
        memory_factors = torch.ones_like(model.encoder.norm)

    def smooth(sub: Sublayer) -> Sublayer:
        # Of cross-attention's parts, only the query reads the stream. The others read the memory.
        split = 1 if sub.module == "decoder.cross" else len(sub.inputs)
        from_stream, from_memory = sub.inputs[:split], sub.inputs[split:]
        in_factors = calibrate(f"{sub.name}.in", from_stream.flatten(0, 2))
        out_factors = calibrate(f"{sub.name}.out", sub.output.flatten(0, 1).T)
        out_factors = out_factors.view(*sub.output.shape[:2], 1)
        inputs = torch.cat([from_stream * in_factors, from_memory * memory_factors])
        return replace(sub, norm=sub.norm / in_factors, inputs=inputs).rescaled(1 / out_factors)

    smoothed_model = model.map(smooth)
    encoder = replace(smoothed_model.encoder, norm=model.encoder.norm / memory_factors)
    return replace(smoothed_model, encoder=encoder), frozenset(weight_only)


def _smoothing_factors(samples: list[Tensor], weight: Tensor) -> Tensor:
    """Returns what to divide each input channel by, and multiply `weight` [outputs, inputs] by."""
    ranges = torch.stack([inputs.abs().amax(0) for inputs in samples]).amax(0)
    # A channel that was quiet here can fire on another database.
    ranges = ranges.clamp(min=max(float(ranges.median()), 1e-3 * float(ranges.max()), 1e-6))
    row_peaks = weight.abs().amax(1, keepdim=True).clamp(min=1e-20)
    weight_ranges = (weight / row_peaks).abs().amax(0)
    return (ranges / weight_ranges.clamp(min=1e-3)).sqrt()


@torch.inference_mode()
def _collect_samples(model: T5, calibration: Iterable[Batch]) -> Samples:
    samples: Samples = defaultdict(list)

    def keep(product: str, tokens: Tokens, inputs: Tensor) -> None:
        if len(samples[product]) < _ERROR_SAMPLES:
            samples[product].extend(tokens.split(inputs))
        else:
            samples[product].append(inputs.abs().amax(0, keepdim=True))

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor) -> None:
        tokens = source if sub.module.startswith("encoder") else target
        keep(f"{sub.name}.in", tokens, normed)
        keep(f"{sub.name}.out", tokens, activations)

    for source, target in calibration:
        encoded = forward.encode(model, source, observe)
        keep(MEMORY, source, model.normalise(encoded, model.encoder.norm))
        forward.decode(model, source, encoded, target, observe)
    return samples


def _quantisation_error(samples: list[Tensor], weight: Tensor) -> float:
    """Simulates the product in int8, and returns its relative error.

    It is a mean over tokens, so that a few huge tokens hide nothing.
    """
    integers, scales = quantise(weight)
    rounded_weight = integers * scales
    errors = []
    for inputs in samples:
        # As DynamicQuantizeLinear does: 256 levels over a range that includes zero.
        step = (inputs.max().clamp(min=0) - inputs.min().clamp(max=0)).clamp(min=1e-20) / 255
        exact = inputs @ weight.T
        error = (inputs / step).round() * step @ rounded_weight.T - exact
        norms = exact.norm(dim=1)
        errors.append(error.norm(dim=1) / norms.clamp(min=max(float(norms.median()), 1e-20)))
    return float(torch.cat(errors).mean())
