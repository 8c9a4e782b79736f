"""Where healing's minutes go, on made-up results."""

import random
from itertools import count

import pytest

from compress.pruning.candidates import CandidateCuts, Depth
from compress.pruning.plans import PlanSettings
from compress.pruning.search import search
from compress.records.cuts import CONSTRAINED, Cut, Plan
from tests.pruning.test_choice import trial

MINUTES = 40
DEPTHS = tuple(
    Depth((Cut(module="decoder.ffn", layers=list(range(step))),), step / 2, step / 20)
    for step in range(1, 14)
)
"""From 5% to 65%, by fives."""


def percent(plan):
    return 5 * len(plan.cuts[0].layers) if plan.cuts else 0


def searched(folder, points, budget=1, minutes=MINUTES):
    """Returns the choice and each stage's depth. A healed plan changes accuracy by `points` of its
    depth and its minutes of healing; an unhealed one loses a point for every 10%."""
    folder.mkdir(exist_ok=True)
    stages, trained, names = [], {None: 0}, count()

    def heal(plan, seconds, title):
        stages.append(percent(plan))
        name = f"{99 - next(names)}"  # Names must not decide the order.
        trained[name] = trained[plan.healed] + seconds / 60
        return plan.model_copy(update={"healed": name})

    def run_trial(name, plan):
        assert plan.decoding == CONSTRAINED
        change = -percent(plan) / 10
        if plan.healed:
            change = points(percent(plan), trained.get(plan.healed, MINUTES))
        return trial(max(3 - change, 0) if plan.cuts else 0, change).model_copy(
            update={"name": name}
        )

    settings = PlanSettings(Plan(cuts=(), decoding=CONSTRAINED), minutes, folder, can_refit=True)
    choice = search(CandidateCuts(DEPTHS, ()), budget, settings, heal, run_trial)
    assert max(trained.values()) == minutes
    return choice, stages


@pytest.mark.parametrize(
    ("points", "stages", "name"),
    [
        (lambda cut, minutes: 1, [40, 55, 65, 65], "65% cut, healed stage 4"),
        (lambda cut, minutes: -0.5, [40, 45, 50, 55], "55% cut, healed stage 4"),
        (lambda cut, minutes: minutes / 10 - 4, [40, 40, 40, 40], "40% cut, healed stage 4"),
        (lambda cut, minutes: 1 if cut < 50 else -3, [40, 55, 55, 55], "40% cut, healed stage 1"),
    ],
    ids=["room to spare", "little room", "slow to heal", "a cliff"],
)
def test_stages_go_deeper_only_while_accuracy_holds(tmp_path, points, stages, name):
    choice, depths = searched(tmp_path, points)
    assert (depths, choice.name) == (stages, name)


def test_the_search_falls_back_on_no_healing_only_after_all_minutes_at_one_depth(tmp_path):
    choice, depths = searched(tmp_path, lambda cut, minutes: -5)
    assert set(depths) == {40}
    assert not choice.plan.healed


def test_a_later_search_chooses_among_the_stages_with_no_training(tmp_path):
    def points(cut, minutes):
        return (45 - cut) / 5

    assert percent(searched(tmp_path, points)[0].plan) == 40
    assert percent(searched(tmp_path, points, budget=3, minutes=0)[0].plan) == 55


def test_no_stage_is_milder_than_the_one_before_whatever_the_noise(tmp_path):
    for seed in range(30):
        rng = random.Random(seed)
        noise = {minutes: rng.gauss(0, 2) for minutes in (10, 20, 30, 40)}
        choice, depths = searched(tmp_path / str(seed), lambda cut, minutes, by=noise: by[minutes])
        assert depths == sorted(depths)
        chosen = [tried.trial for tried in choice.tried if tried.plan == choice.plan]
        assert chosen[0].change.points >= -1
