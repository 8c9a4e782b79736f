from functools import partial

import pytest
import torch
from hypothesis import given, settings

from compress.interventions import sensitivity
from compress.interventions.refit import refit
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.hardware import device
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.pruning import healed_weights as healed
from compress.pruning.ranking import merged
from compress.pruning.search import fits, trend
from compress.records.cuts import Cut, Plan
from compress.records.prune_result import Trial
from compress.records.scores import Difference
from compress.training import distillation
from compress.training import loop as training
from compress.training import trainable as tunable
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


@pytest.fixture(scope="module")
def measured():
    return sensitivity.measure(MODEL, map(batch, range(20)))


def test_a_refit_makes_up_for_some_of_what_was_cut(measured):
    assert error(prune(refit(mask(MODEL, CUTS), measured.moments), CUTS)) < 0.9 * error(
        prune(MODEL, CUTS)
    )


def test_the_channels_ranked_least_cost_least(measured):
    def without(part):
        subs = [sub for sub in MODEL.sublayers if not sub.attends]
        ranks = {sub: measured.fisher[sub.name].sum(0).argsort()[part].tolist() for sub in subs}
        return prune(MODEL, [Cut.removing(s.module, [s.layer], own) for s, own in ranks.items()])

    assert error(without(slice(6))) < error(without(slice(-6, None)))


@settings(max_examples=25)
@given(tiny.plans())
def test_merging_and_saving_a_plan_change_nothing(tmp_path_factory, cuts):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    Plan(cuts=merged(cuts)).save(path)
    assert error(mask(MODEL, Plan.read(path).cuts)) == pytest.approx(error(mask(MODEL, cuts)))


LOSS = partial(distillation.loss, MODEL, torch.arange(4))


def train(checkpoint, batches, length=2, judge=None):
    weights, schedule = tunable.Whole(prune(MODEL, CUTS)), training.Schedule(length, "", checkpoint)
    training.train(weights, LOSS, lambda n: [(own, True) for own in batches(n)], schedule, judge)
    return tunable.trained(weights)


@pytest.mark.parametrize("bf16", [False, True])
def test_healing_lowers_its_loss_and_its_weights_are_kept(tmp_path, monkeypatch, bf16):
    monkeypatch.setattr(device, "has_bf16", lambda: bf16)
    trained = train(tmp_path / "checkpoint", lambda seed: [batch(0)])
    assert LOSS(trained, (batch(0), True)) < LOSS(prune(MODEL, CUTS), (batch(0), True))
    healed.save(trained, tmp_path, "name", seconds=2)
    assert error(prune(healed.load(MODEL, tmp_path, "name"), CUTS)) == error(trained)


def test_healing_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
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
def test_the_weights_that_were_judged_best_are_kept(best):
    seen = []

    def judge(model):
        seen.append(error(model))
        return len(seen) - 1 == best

    kept = train(None, lambda seed: [batch(seed)], training.Batches(16), judge)
    assert len(set(seen)) == 9
    assert error(kept) == seen[best]


def trial(divergence, points, spread=2.0):
    change = Difference(points=points, low=points - spread, high=points + spread, gained=0, lost=0)
    return Trial(name="", parameters=0, size=0, divergence=divergence, change=change)


def test_a_lucky_rung_is_judged_by_the_trend():
    ladder = [trial(0, 0), trial(1, -1.5), trial(2, 0), trial(3, -5)]
    assert [fits(t, own, 1) for t, own in zip(ladder, trend(ladder), strict=True)] == [True] + [
        False
    ] * 3


def test_more_divergence_is_never_taken_for_a_gain():
    assert trend([trial(0, -1), trial(1, 1)]) == pytest.approx([0, 0])


def test_a_rung_that_misses_the_budget_is_stepped_back_from():
    assert not fits(trial(0.1, -1.2), expected=0, budget=1)
