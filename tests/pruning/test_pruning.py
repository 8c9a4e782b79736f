"""Ranking and the refit, on a tiny random T5."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings

from compress.interventions.fitting import sensitivity
from compress.interventions.fitting.drift import correct_drift
from compress.interventions.fitting.refit import Refitter
from compress.interventions.savings import Workload
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.records.cuts import Cut, Plan, merged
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
    return sensitivity.measure(MODEL, map(batch, range(20)), moments=True)


@pytest.mark.parametrize("more", [[], [Cut(module="decoder.self", layers=[1]), Cut.caching(1)]])
def test_each_refit_makes_up_for_some_of_what_was_cut(measured, more):
    refitted = Refitter(MODEL, measured.moments).prune(CUTS + more)
    corrected = correct_drift(MODEL, refitted, list(map(batch, range(20))))
    assert error(corrected) < 0.97 * error(refitted) < 0.9 * error(prune(MODEL, CUTS + more))


def test_a_head_that_has_a_twin_ranks_last_and_costs_nothing():
    def with_twin(sub):
        if sub.name != "encoder.self.1":
            return sub
        return replace(sub, inputs=sub.inputs[:, [0, 0, 2, 3]])

    positions = MODEL.encoder.positions[[0, 0, 2, 3]]
    model = replace(MODEL, encoder=replace(MODEL.encoder, positions=positions)).map(with_twin)
    batches = list(map(batch, range(10)))
    moments = sensitivity.measure(model, batches, moments=True).moments
    fisher = sensitivity.measure(model, batches, stand_ins=moments).fisher["encoder.self.1"].sum(0)
    assert fisher[:2].max() < 0.1 * fisher[2:].min()

    cuts = [Cut.removing("encoder.self", [1], [0])]
    with torch.no_grad():
        whole, refitted, zeroed = (
            forward.force(each, *batch(999))
            for each in (model, Refitter(model, moments).prune(cuts), prune(model, cuts))
        )
    assert (refitted - whole).norm() < 0.15 * (zeroed - whole).norm()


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
@given(tiny.plans(kinds=True))
def test_merging_and_saving_a_plan_change_nothing(tmp_path_factory, cuts):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    Plan(cuts=merged(cuts)).save(path)
    assert error(mask(MODEL, Plan.read(path).cuts)) == pytest.approx(error(mask(MODEL, cuts)))


def test_merging_keeps_each_cuts_evidence():
    cuts = [
        Cut.caching(1),
        Cut.caching(2),
        *(Cut.removing("decoder.self", [0], [n]) for n in (2, 1)),
    ]
    cache, heads = merged(
        cut.model_copy(update={"evidence": (f"{n}",)}) for n, cut in enumerate(cuts)
    )
    assert (cache.layers, cache.evidence) == ((0, 1), ("0", "1"))
    assert (heads.heads, heads.evidence) == ((1, 2), ("2", "3"))


def test_a_mask_saves_nothing_and_on_a_gpu_only_a_whole_sublayer_does():
    prompt = tiny.prompt(40, 6)
    workload = Workload.of([prompt])

    def saves(cut):
        masked = mask(MODEL, [cut])
        return [workload.saving(MODEL, masked, target) > 0 for target in ("cpu", "cuda")]

    assert saves(Cut(module="decoder.cross", layers=[0], keys="T")) == [False, False]
    for cut in (CUTS[2], Cut.caching(1), Cut.dropping(prompt.ids, [2])):
        assert saves(cut) == [True, False]
    assert saves(Cut(module="decoder.ffn", layers=[0])) == [True, True]
