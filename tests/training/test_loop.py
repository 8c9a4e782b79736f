from functools import partial

import pytest
import torch

from compress.errors import CompressError
from compress.model import device, forward
from compress.model.batches import teacher_forced_batch
from compress.model.surgery import prune
from compress.pruning.healing import HealedWeights
from compress.records.cuts import Cut
from compress.training import distillation, loop
from compress.training.loop import Batches, Schedule
from compress.training.trainable import FullFinetune, trained
from tests import tiny

MODEL = tiny.model("1.0")
CUTS = [
    Cut.removing("encoder.ffn", range(3), range(8), "S"),
    Cut.removing("decoder.ffn", range(3), range(8)),
    Cut.removing("decoder.cross", [1], [2]),
]


def batch(seed):
    prompts = [tiny.prompt(24, 6, 8 * seed + place) for place in range(8)]
    return teacher_forced_batch(prompts, [[*prompt.ids[:12], 1] for prompt in prompts], 0)


@torch.no_grad()
def error(model):
    unseen = batch(999)
    return float((forward.force(model, *unseen) - forward.force(MODEL, *unseen)).square().mean())


LOSS = partial(distillation.loss, MODEL, torch.arange(4))


def train(checkpoint, batches, length=2, validate=None):
    weights, schedule = FullFinetune(prune(MODEL, CUTS)), Schedule(length, "", checkpoint)

    def with_teacher(number):
        return [(batch, True) for batch in batches(number)]

    loop.train(weights, LOSS, with_teacher, schedule, validate)
    return trained(weights)


@pytest.mark.parametrize("bf16", [False, True])
def test_healing_lowers_its_loss_and_its_weights_are_kept(tmp_path, monkeypatch, bf16):
    monkeypatch.setattr(device, "has_bf16", lambda: bf16)
    model = train(tmp_path / "checkpoint", lambda seed: [batch(0)])
    assert LOSS(model, (batch(0), True)) < LOSS(prune(MODEL, CUTS), (batch(0), True))
    HealedWeights(tmp_path).save(model, "name", seconds=2)
    assert error(prune(HealedWeights(tmp_path).load(MODEL, "name"), CUTS)) == error(model)


def test_layers_that_cache_the_schema_are_not_trained():
    pruned = prune(MODEL, [Cut.caching(1), *CUTS[1:]])
    weights = FullFinetune(pruned)
    loop.train(weights, LOSS, lambda seed: [(batch(0), True)], Schedule(Batches(2), None))
    pairs = zip(pruned.sublayers, trained(weights).sublayers, strict=True)
    same = [old.name for old, new in pairs if torch.allclose(old.inputs, new.inputs)]
    assert same == ["encoder.self.0", "encoder.ffn.0"]


def test_healing_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    seeds = []

    def interrupted(seed):
        seeds.append(seed)
        if len(seeds) in (4, 5):
            raise KeyboardInterrupt
        return [batch(seed)]

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "checkpoint", interrupted, length=600)
    assert seeds == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("best", [0, 2])
def test_the_weights_that_validated_best_are_kept(best):
    seen = []

    def validate(model):
        seen.append(error(model))
        return len(seen) - 1 == best

    kept = train(None, lambda seed: [batch(seed)], Batches(16), validate)
    assert len(set(seen)) == 9
    assert error(kept) == seen[best]


def learning_rates(**settings):
    """Those of four steps."""
    weight, rates = torch.ones(1, requires_grad=True), []
    optimiser = torch.optim.SGD([weight])

    def loss(batch):
        rates.append(optimiser.param_groups[0]["lr"])
        return weight.sum()

    loop.optimise(
        optimiser, loss, range(9), Schedule(Batches(4), None, learning_rate=1, **settings)
    )
    return rates


def test_the_learning_rate_warms_up_and_decays_unless_told_not_to():
    assert learning_rates(warmup_steps=2, decay_share=0.5) == [0.5, 1, 1, 0.5]
    assert learning_rates(warmup_steps=0, decay_share=0) == [1, 1, 1, 1]


def test_a_gradient_that_is_not_finite_stops_training():
    weight = torch.zeros(1, requires_grad=True)
    optimiser, schedule = torch.optim.SGD([weight]), Schedule(Batches(1), None)
    with pytest.raises(CompressError, match="diverged"):
        loop.optimise(optimiser, lambda _: weight.sqrt().sum(), [0], schedule, max_grad_norm=1)
