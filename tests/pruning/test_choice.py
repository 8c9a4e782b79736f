"""Trials and the choice, at realistic budgets, on made-up results."""

import random
from itertools import pairwise

import pytest

from compress.pruning.budget import fits, trend
from compress.pruning.choice import Trials, choose
from compress.pruning.plans import Rung
from compress.pruning.trials import best_start, climb
from compress.records.cuts import Cut, Focus, Plan
from compress.records.prune_result import Trial
from compress.records.scores import Difference

BUDGETS = (0, 0.5, 1, 2, 3)
UNPRUNED = Plan(cuts=())
FOCUS = Focus(tables=0.04, columns=0)


def trial(divergence, points, spread=2.0):
    change = Difference(points=points, low=points - spread, high=points + spread, gained=0, lost=0)
    return Trial(name="", parameters=0, size=0, divergence=divergence, change=change)


def ladder(*trials, **settings):
    """The first trial is of no cuts, and each one after it has one cut more."""
    cuts = [Cut(module="decoder.ffn", layers=[layer]) for layer in range(len(trials))]
    return {Plan(cuts=cuts[:height], **settings): tried for height, tried in enumerate(trials)}


def saving(plan):
    return len(plan.cuts) / 10


def chosen(budget, *ladders):
    """The last ladder has neither healing nor a focus."""
    return choose(Trials(UNPRUNED, ladders[-1][UNPRUNED], ladders), budget)


def random_ladder(rng, **settings):
    """Accuracy falls with divergence, and is measured with a point or so of noise."""
    points_per_nat, luck = rng.uniform(0.2, 2), rng.gauss(0, 0.7)
    trials, divergence = [], 0.0
    for _ in range(rng.randint(2, 9)):
        points = luck - points_per_nat * divergence + rng.gauss(0, 0.7)
        trials.append(trial(divergence, points, spread=rng.uniform(0.5, 3)))
        divergence += rng.uniform(0.05, 1)
    return ladder(*trials, **settings)


@pytest.fixture(scope="module")
def random_ladders():
    rng = random.Random(0)
    return [random_ladder(rng) for _ in range(200)]


def test_on_one_ladder_a_larger_budget_never_gives_a_slower_plan(random_ladders):
    for tried in random_ladders:
        plans = [chosen(budget, tried).plan for budget in BUDGETS]
        speeds = [(plan.precision == "int8", saving(plan)) for plan in plans]
        assert speeds == sorted(speeds)


def test_the_measured_change_is_inside_the_budget_or_the_plan_is_the_baseline(random_ladders):
    outcomes = set()
    for tried in random_ladders:
        for budget in BUDGETS:
            plan = chosen(budget, tried).plan
            outcomes.add((plan.precision, bool(plan.cuts)))
            if plan.precision == "fp32":
                assert tried[UNPRUNED].change.points < -budget
            else:
                assert tried[plan].change.points >= -budget
    assert outcomes == {("int8", True), ("int8", False), ("fp32", False)}


@pytest.mark.parametrize(("points_per_nat", "cuts"), [(0.3, 4), (1, 2), (3, 1)])
def test_a_nat_costs_what_this_model_shows(points_per_nat, cuts):
    nats = (0, 0.1, 0.4, 0.8, 1.5, 8)
    choice = chosen(1, ladder(*(trial(each, -points_per_nat * each) for each in nats)))
    assert len(choice.plan.cuts) == cuts
    assert choice.points_per_nat == pytest.approx(points_per_nat)


def test_too_few_questions_cannot_make_deep_cuts_look_free():
    assert not chosen(1, ladder(trial(0, 0, 30), trial(1, 0, 30), trial(8, 0, 30))).plan.cuts


def test_only_half_of_what_a_focus_gains_is_spent():
    tried = ladder(*(trial(nats, 2 - nats) for nats in (0, 1.4, 2.4, 6)), focus=FOCUS)
    assert len(chosen(1, tried, ladder(trial(0, 0))).plan.cuts) == 1


def test_a_larger_budget_never_falls_back_on_a_later_ladder():
    rng = random.Random(1)
    for _ in range(50):
        ladders = (random_ladder(rng, focus=FOCUS), random_ladder(rng))
        focused = [bool(chosen(budget, *ladders).plan.focus) for budget in BUDGETS]
        assert all(smaller <= larger for smaller, larger in pairwise(focused))


@pytest.mark.parametrize(("budget", "cuts"), [(0, 0), (0.5, 1), (1, 2), (2, 3), (3, 4)])
def test_each_budget_buys_the_deepest_rung_that_leaves_a_margin(budget, cuts):
    steady = ladder(*(trial(nats, -nats) for nats in (0, 0.1, 0.4, 1.4, 2.4, 2.9)))
    assert chosen(budget, steady).plan == list(steady)[cuts]


def test_where_no_rung_fits_the_plan_has_no_cuts():
    choice = chosen(1, ladder(trial(0, -0.9), trial(2, -4)))
    assert choice.plan == UNPRUNED


def test_where_int8_alone_misses_the_budget_the_plan_is_fp32():
    choice = chosen(1, ladder(trial(0, -1.1), trial(2, -4)))
    assert (choice.plan, choice.name) == (Plan(cuts=(), precision="fp32"), "no cuts, fp32")


def test_a_healed_plan_is_not_charged_for_divergence_that_cost_nothing():
    trials = (trial(0, 0), trial(4, 0))
    assert not chosen(1, ladder(*trials)).plan.cuts
    assert chosen(1, ladder(*trials, healed="weights"), ladder(*trials)).plan.cuts


@pytest.mark.parametrize(("last", "taken"), [(0, True), (-0.5, False)])
def test_a_healed_plan_makes_up_for_earlier_misses_only_by_a_clear_result(last, taken):
    healed = ladder(trial(1, -2), trial(1, -1.5), trial(1, -1.5), trial(1, last), healed="weights")
    assert bool(chosen(1, healed, ladder(trial(0, 0))).plan.healed) == taken


def test_a_lucky_rung_is_judged_by_the_trend():
    tried = ladder(trial(0, 0), trial(1, -1.5), trial(2, 0), trial(3, -5))
    assert chosen(1, tried).plan == UNPRUNED


def test_more_divergence_is_never_taken_for_a_gain():
    assert trend([trial(0, -1), trial(1, 1)]) == (0, 0)


def test_a_rung_that_misses_the_budget_is_stepped_back_from():
    assert not fits(trial(0.1, -1.2), expected=0, budget=1)


@pytest.mark.parametrize(("budget", "deepest", "bought"), [(1, 4, 0.75), (3, 8, 2.5)])
def test_a_climb_strides_past_the_budget_and_then_tries_what_it_buys(budget, deepest, bought):
    results = ladder(*(trial(step / 4, -step / 4 + 1e-6) for step in range(60)))
    rungs = [Rung("", plan, tried.divergence) for plan, tried in results.items()]
    tried = climb(rungs, budget, lambda name, plan: results[plan])
    assert len(tried) <= 6
    assert max(each.divergence for each in tried.values()) == deepest
    assert results[chosen(budget, tried).plan].divergence == bought


def test_a_climb_steps_back_from_a_rung_that_misses_by_chance():
    trials = [trial(step / 8, -step / 8 + 1e-6) for step in range(60)]
    trials[6] = trial(0.75, -1.1)
    results = ladder(*trials)
    rungs = [Rung("", plan, tried.divergence) for plan, tried in results.items()]
    assert 0 < len(chosen(1, climb(rungs, 1, lambda name, plan: results[plan])).plan.cuts) < 6


@pytest.mark.parametrize(("tight_points", "name"), [(0.5, "tight"), (-1, "loose")])
def test_the_tighter_focus_is_taken_unless_it_is_clearly_worse(tight_points, name):
    results = {"tight": trial(0, tight_points), "loose": trial(0, 1)}
    starts = [Rung(each, UNPRUNED) for each in results]
    assert best_start(starts, lambda name, plan: results[name]).name == name
