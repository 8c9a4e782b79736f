"""What the report says, against the records and against real surgery."""

import csv
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.model.surgery import prune
from compress.records.analysis import Analysis, Check, Estimate, Grid, Takeaway
from compress.records.cuts import Cut, Plan
from compress.records.paths import REDUNDANT
from compress.records.prune_result import Part, PruneResult
from compress.report import colours, verdict, wording
from compress.report.sections import (
    answers,
    commands,
    decision,
    frontier,
    heat_maps,
    removals,
    studies,
    timing,
)
from compress.report.table import Column, Table
from tests import tiny
from tests.report import runs

RESULT = PruneResult.read(runs.STORED / "prune.json")
ANALYSIS = Analysis.read(runs.STORED / "analysis.json")


@pytest.mark.parametrize(
    ("met", "proved", "status", "advice"),
    [
        (False, False, "missed", "Do not ship this bundle."),
        (True, False, "met, not proved", "Ship it if you can risk losing 8.1 points."),
        (True, True, "met and proved", "Ship it."),
    ],
)
def test_the_decision_tells_met_from_proved(met, proved, status, advice):
    result = RESULT.model_copy(update={"budget": 2.0, "met": met, "proved": proved})
    made = decision.after_pruning(result, None)
    assert (made.advice, made.headline) == (advice, f"The 2-point budget was {status}.")


@pytest.mark.parametrize(
    ("update", "words", "option"),
    [
        ({"healing_minutes": 2.0}, "Retrained it (healing) for 2.0 minutes.", "--limit"),
        ({"pruned_nothing": True}, "Nothing was pruned", "--heal"),
        ({"met": False}, "It was not retrained.", "--budget 0.5"),
        ({"met": False, "ladder": ()}, "Removed 4 of 144 attention heads", "--budget 1"),
        ({"met": False, "ladder": (), "pruned_nothing": True}, "Nothing", "--plan ./plan.json"),
    ],
)
def test_the_decision_says_what_was_done_and_what_to_do(update, words, option):
    made = decision.after_pruning(RESULT.model_copy(update={"met": True} | update), Plan(cuts=()))
    assert words in " ".join(made.done)
    assert option in made.steps[0].command


def test_a_miss_steps_back_to_the_next_milder_plan():
    plan = runs.plan()
    (step,) = commands.next_steps(runs.result(plan, met=False), plan)
    assert "27% cut" in step.purpose
    assert step.command == "compress prune . --plan ./plans/3.json --budget 1"


def test_commands_stay_on_the_gpu_that_timed_the_bundle():
    plan = runs.plan("cuda")
    result = runs.result(plan)
    benchmark = result.benchmark.model_copy(update={"machine": "NVIDIA H100, warmed up"})
    made = decision.after_pruning(result.model_copy(update={"benchmark": benchmark}), plan)
    assert [step.command for step in made.steps] == [
        "compress evaluate ./bundle --limit 20 --device cuda"
    ]
    assert made.figures[0].name == "Speed"


@settings(max_examples=25)
@given(tiny.plans(), st.sampled_from(["1.0", "unifiedskg"]))
def test_the_map_removes_the_units_that_surgery_does(cuts, kind):
    model = tiny.model(kind)
    subject = ANALYSIS.subject.model_copy(update={"shape": model.shape})
    found = removals.of_plan(Plan(cuts=cuts), ANALYSIS.model_copy(update={"subject": subject}))
    left = {sub.name: set(sub.units.tolist()) for sub in prune(model, cuts).sublayers}
    for sub in model.sublayers:
        removed = removals.SublayerCuts(found, model.shape, sub.module, sub.layer).removed
        assert removed == set(sub.units.tolist()) - left.get(sub.name, set())


def test_a_citation_counts_only_for_what_the_finding_tested():
    analysis = runs.analysis()
    finding = analysis.cut_findings[3]
    edited = finding.cuts[0].model_copy(update={"heads": (0, 1, 2), "evidence": (finding.id, "?")})
    uncited = Cut(module="decoder.cross", layers=[11])
    found = removals.of_plan(Plan(cuts=[edited, uncited]), analysis)
    assert [(removal.finding, removal.describe(runs.SHAPE)) for removal in found] == [
        (finding, "Cross-attention, →T: layer 10 heads 0, 1."),
        (None, "Cross-attention, →T: layer 10 head 2."),
        (None, "Cross-attention: all of layer 11."),
    ]


@given(st.lists(st.floats(0.8, 3), max_size=4), st.floats(0.5, 5), st.floats(1, 500))
def test_the_waterfall_joins_the_measured_times(speedups, slowdown, mean):
    bundle, unpruned, stock = RESULT.benchmark.systems
    systems = (bundle, unpruned.model_copy(update={"slowdown": slowdown, "mean": mean}), stock)
    result = RESULT.model_copy(
        update={
            "parts": [Part(name="part", evidence=(), speedup=speedup) for speedup in speedups],
            "benchmark": RESULT.benchmark.model_copy(update={"systems": systems}),
        }
    )
    for bars, ends in (
        (timing.runtime_bars(result), (stock.mean, mean)),
        (timing.pruning_bars(result), (mean, bundle.mean)),
    ):
        first, *steps, last = bars
        assert (first.ms, last.ms) == ends
        assert first.ms + sum(step.ms for step in steps) == pytest.approx(last.ms, abs=0.1)


def test_each_faster_plan_is_told_why_it_lost():
    chosen = next(point for point in RESULT.ladder if point.chosen)
    faster = chosen.model_copy(update={"chosen": False, "speedup": 9})
    for point, words in (
        (RESULT.ladder[0], "No faster"),
        (RESULT.ladder[-1], "It lost 12.0 points"),
        (faster.model_copy(update={"expected": -1.5}), "predicts a loss of 1.5"),
        (faster.model_copy(update={"expected": -0.8}), "margin"),
        (faster.model_copy(update={"divergence": 0.1}), "cuts less"),
    ):
        assert words in frontier.reason(point, RESULT)


def test_held_out_methods_are_compared_with_the_bundles_held_out_change():
    result = runs.result(runs.plan())
    assert frontier.table(result, None).rows[-2][1] == "60% cut"
    method = result.baselines[0].model_copy(update={"held_out": True})
    *_, ours, theirs = frontier.table(result.model_copy(update={"baselines": [method]}), None).rows
    assert (ours[1], theirs[1]) == ("this bundle, held out", "magnitude, held out")
    assert ours[3].value == result.held_out.change.points


def test_each_system_has_one_name_and_stands_beside_the_bundles_figure():
    assert [row[:4] for row in verdict.resource_rows(RESULT.benchmark)[1:]] == [
        ["bundle", "75", "66.7", "66.7"],
        ["unpruned bundle", "75", "72.0", "66.7"],
        ["transformers fp32", "12", "83.3", "75.0"],
    ]


def test_throughput_gets_a_column_only_where_it_was_measured():
    assert verdict.resource_rows(RESULT.benchmark)[0][-1] == "memory MB"
    bundle, *others = RESULT.benchmark.systems
    systems = (bundle.model_copy(update={"throughput": 12.34}), *others)
    rows = verdict.resource_rows(RESULT.benchmark.model_copy(update={"systems": systems}))
    assert [row[-1] for row in rows] == ["batched/s", "12.3", "", ""]


@given(st.text("ab é('\n"), st.text("ab é('\n"))
def test_marking_differences_keeps_both_queries_whole(before, after):
    marked = answers.differences(before, after)
    assert ["".join(text for text, _ in side) for side in marked] == [before, after]
    old, new = ([text for text, differs in side if not differs] for side in marked)
    assert old == new


@given(st.sets(st.integers(0, 30), min_size=1))
def test_a_list_of_numbers_names_each_one(numbers):
    named = set()
    for first, last in re.findall(r"(\d+)(?: to (\d+))?", wording.numbered("head", numbers)):
        named.update(range(int(first), int(last or first) + 1))
    assert named == numbers


def test_a_csv_file_has_numbers_apart_and_runs_no_formula():
    columns = [Column("name"), Column("change", "+.1f", interval=True)]
    rows = [["=1+1", Estimate(value=-1.25, low=-3, high=0.5)], ["none", None]]
    assert list(csv.reader(io.StringIO(Table("t", columns, rows).csv()))) == [
        ["name", "change", "change, low", "change, high"],
        ["'=1+1", "-1.25", "-3.0", "0.5"],
        ["none", "", "", ""],
    ]


@given(st.floats(0, 1), st.floats(0, 1), st.sampled_from(["high", "low"]))
def test_a_darker_cell_always_holds_a_larger_number(first, second, shade):
    grid = Grid.of("", "", {"row": {"a": first, "b": second, "c": None}}, shade)
    ((_, (*cells, unmeasured)),) = heat_maps.of_grid(grid, "").rows
    smaller, larger = sorted(cells, key=lambda cell: cell.value)
    assert smaller.shade <= larger.shade
    assert unmeasured.shade is None


def test_the_palest_shade_is_what_counts_as_redundant():
    assert colours.HEAT_EDGES[0] == REDUNDANT


def test_a_takeaway_without_figures_was_not_run():
    held = Check(name="", paper=1, own=Estimate(value=1, low=1, high=1), above=0, outcome="holds")
    missing = held.model_copy(update={"own": None, "outcome": "unclear"})
    unsure = held.model_copy(update={"outcome": "unclear"})
    outcomes = [
        studies.outcome(Takeaway(title="", claim="", checks=checks, outcome="unclear"))
        for checks in ([missing], [held, missing], [unsure, missing])
    ]
    assert outcomes == ["not run", "partly run", "unclear"]


def test_a_conclusion_from_few_questions_is_not_stated():
    conclusions = studies.conclusions(ANALYSIS)
    assert [(each.questions, each.stated) for each in conclusions] == [(12, False), (12, False)]
