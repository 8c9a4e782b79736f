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
"""The most that calibration may see. fp16 holds 32 times as much."""
STREAM = "stream"


def prepare(model: T5, calibration: Iterable[Batch]) -> T5:
    """The same function, exactly: each factor is a power of two."""
    factors = {
        name: 2.0 ** min(math.floor(math.log2(PEAK / max(peak, 1))), 0)
        for name, peak in peaks(model, calibration).items()
    }
    stream = factors[STREAM]

    small = model.map(lambda sub: sub.with_activations(factors[sub.name], stream))
    embedding = model.embedding * stream
    if model.unembedding is model.embedding:
        decoder = replace(small.decoder, norm=model.decoder.norm / stream)
        small = replace(small, unembedding=embedding, decoder=decoder)
    return replace(small, embedding=embedding, epsilon=model.epsilon * stream**2)


@torch.inference_mode()
def peaks(model: T5, calibration: Iterable[Batch]) -> dict[str, float]:
    """The largest number in the stream, and among each sublayer's activations."""
    found = defaultdict[str, float](float)

    def see(name: str, values: Tensor) -> None:
        found[name] = max(found[name], float(values.abs().max()))

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        see(STREAM, states)
        see(sub.name, active)

    for source, target in calibration:
        see(STREAM, encoded := forward.encode(model, source, observe))
        see(STREAM, forward.decode(model, source, encoded, target, observe))
    return found
