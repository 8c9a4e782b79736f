"""Half precision without overflow.

T5's residual stream passes fp16's largest number. Every sublayer reads the stream through a norm,
so all that is written to it can be scaled down at no cost, and so can a sublayer's activations.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch
from compress.model.t5 import T5, Sublayer

PEAK = 2048.0
"""The largest magnitude that is allowed on the calibration data. fp16 holds 32 times as much."""
STREAM = "stream"


def prepare(model: T5, calibration: Iterable[Batch]) -> T5:
    """Scales the model down to fit fp16. Each factor is a power of two, so nothing is rounded."""
    factors = {
        name: 2.0 ** min(math.floor(math.log2(PEAK / max(peak, 1))), 0)
        for name, peak in peaks(model, calibration).items()
    }
    stream = factors[STREAM]
    scaled = model.map(lambda sub: sub.rescaled(factors[sub.name], stream))
    embedding = model.embedding * stream
    if model.unembedding is model.embedding:
        # The tied output layer shrinks too, so the final norm makes up for it.
        decoder = replace(scaled.decoder, norm=model.decoder.norm / stream)
        scaled = replace(scaled, unembedding=embedding, decoder=decoder)
    return replace(scaled, embedding=embedding, epsilon=model.epsilon * stream**2)


@torch.inference_mode()
def peaks(model: T5, calibration: Iterable[Batch]) -> dict[str, float]:
    """Measures the largest magnitude in the residual stream, and in each sublayer's activations."""
    largest = defaultdict[str, float](float)

    def record(name: str, values: Tensor) -> None:
        largest[name] = max(largest[name], float(values.abs().max()))

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor) -> None:
        record(STREAM, states)
        record(sub.name, activations)

    for source, target in calibration:
        encoded = forward.encode(model, source, observe)
        record(STREAM, encoded)
        record(STREAM, forward.decode(model, source, encoded, target, observe))
    return largest
