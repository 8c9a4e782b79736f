from dataclasses import replace

import torch

from compress.export import int8
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from tests import tiny

BATCHES = [
    teacher_forced_batch([tiny.prompt(30, 8, seed)], [[5, 9, 33, 7, 1]], 0) for seed in range(6)
]


def with_outliers(model):
    """The same function, with one channel of each sublayer's input a thousand times too large."""
    factors = torch.ones(32).index_fill(0, torch.tensor(3), 1000)
    return model.map(
        lambda sub: (
            sub
            if sub.attends
            else replace(sub, norm=sub.norm * factors, inputs=sub.inputs / factors)
        )
    )


@torch.no_grad()
def test_smoothing_keeps_the_function_and_tames_outlier_channels():
    for kind in tiny.KINDS + tiny.PREFIXED:
        smoothed, weight_only = int8.prepare(with_outliers(tiny.model(kind)), BATCHES)
        expected = forward.force(tiny.model(kind), *BATCHES[0])
        torch.testing.assert_close(
            forward.force(smoothed, *BATCHES[0]), expected, atol=1e-3, rtol=1e-3
        )
        assert not weight_only


def test_a_product_that_int8_would_ruin_keeps_fp32_activations():
    """One token's activations dwarf the others', which no factor for a channel can mend."""
    model, loud = tiny.model("1.1"), int(BATCHES[0][0].ids[0])
    embedding = model.embedding * 1e-6
    embedding[loud] = model.embedding[loud]
    _, weight_only = int8.prepare(replace(model, embedding=embedding), BATCHES[:1])
    assert "encoder.self.0.in" in weight_only
