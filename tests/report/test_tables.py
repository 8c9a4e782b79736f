"""The rows and scales that the page and the terminal are drawn from."""

from pathlib import Path

import pytest

from compress.records.prune_result import PruneResult
from compress.report import figures, verdict

STORED_RUN = Path(__file__).parents[1] / "records" / "version-1"


@pytest.fixture(scope="module")
def result():
    return PruneResult.read(STORED_RUN / "prune.json")


@pytest.mark.parametrize(
    ("met", "proved", "status"),
    [(False, False, "missed"), (True, False, "met, not proved"), (True, True, "met and proved")],
)
def test_the_headline_tells_met_from_proved(result, met, proved, status):
    changed = result.model_copy(update={"budget": 2.0, "met": met, "proved": proved})
    assert verdict.headline(changed) == f"The 2-point budget was {status}."


def test_throughput_gets_a_column_only_where_it_was_measured(result):
    assert verdict.resource_rows(result.benchmark)[0][-1] == "memory"
    bundle, *others = result.benchmark.systems
    systems = (bundle.model_copy(update={"throughput": 12.34}), *others)
    rows = verdict.resource_rows(result.benchmark.model_copy(update={"systems": systems}))
    assert [row[-1] for row in rows] == ["batched/s", "12.3", "", ""]


def test_the_frontier_plot_holds_every_interval_and_the_budget(result):
    x_axis, y_axis = figures.frontier_axes(result.ladder, budget=30)
    assert y_axis.low < -30
    for point in result.ladder:
        assert x_axis.low < point.speedup < x_axis.high
        assert y_axis.low < point.change.low <= point.change.high < y_axis.high
    assert y_axis.ticks == [-30, -20, -10, 0, 10]
