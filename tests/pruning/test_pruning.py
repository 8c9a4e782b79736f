"""Ranking and the refit, on a tiny random T5."""

import pytest
import torch
from hypothesis import given, settings

from compress.interventions import sensitivity
from compress.interventions.refit import refit
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.pruning.ranking.costs import unit_times
from compress.pruning.ranking.greedy import merged
from compress.records.cuts import Cut, Plan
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
        cuts = []
        for sublayer in MODEL.sublayers:
            if not sublayer.attends:
                channels = measured.fisher[sublayer.name].sum(0).argsort()[part].tolist()
                cuts.append(Cut.removing(sublayer.module, [sublayer.layer], channels))
        return prune(MODEL, cuts)

    assert error(without(slice(6))) < error(without(slice(-6, None)))


@settings(max_examples=25)
@given(tiny.plans())
def test_merging_and_saving_a_plan_change_nothing(tmp_path_factory, cuts):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    Plan(cuts=merged(cuts)).save(path)
    assert error(mask(MODEL, Plan.read(path).cuts)) == pytest.approx(error(mask(MODEL, cuts)))


def test_a_unit_costs_its_share_of_the_time_saved_and_never_nothing():
    def milliseconds(plans):
        """Only cutting the encoder's channels saves time, and noise makes the rest look slower."""
        unpruned, *cut = plans
        assert not unpruned.cuts
        return [100, *(60 if plan.cuts[0].module == "encoder.ffn" else 101 for plan in cut)]

    shape = MODEL.shape
    per_unit = unit_times(shape, Plan(cuts=()), milliseconds)
    assert per_unit["encoder.ffn"] == 40 / (shape.encoder_layers * (shape.channels - 1))
    assert min(per_unit.values()) > 0
