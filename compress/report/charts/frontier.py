"""Speed against accuracy, for every plan that was tried."""

import math

from compress.records.prune_result import Baseline, FrontierPoint, PruneResult
from compress.report.charts.chart import Chart, Layout, Option, axis, colour, legend
from compress.report.sections import frontier
from compress.report.table import as_estimate, change_column

# In pixels.
_WIDTH, _MIN_WIDE, _PLOT_HEIGHT, _AXIS_HEIGHT = 860, 700, 340, 56
_LEGEND_LINE, _LEGEND_MARGIN, _LETTER_WIDTH = 22, 40, 6.5


def chart(proof: PruneResult) -> Chart:
    points = frontier.labelled(proof)
    names = [_name(label, point) for label, point in points.items()]
    speedups = [point.speedup for point in points.values()]
    lowest = min(-proof.budget, *(point.change.low for point in points.values()))
    highest = max(0, *(point.change.high for point in points.values()))
    series = [_budget_line(proof.budget)]
    for label, point in points.items():
        series += [_interval(point), _marker(label, point, frontier.reason(point, proof))]
    # The ends of an axis are seldom round numbers, so they go unlabelled.
    ends = {"showMinLabel": False, "showMaxLabel": False}
    common = {
        "xAxis": axis(
            "value",
            name="trial speed-up over the unpruned bundle",
            nameGap=28,
            min=math.floor(20 * min(speedups) - 1) / 20,
            max=math.ceil(20 * max(speedups) + 1) / 20,
            axisLabel={"formatter": "{value}×", "hideOverlap": True} | ends,
        ),
        "yAxis": axis(
            "value",
            name=f"change in {proof.metric} accuracy, points",
            nameGap=30,
            min=math.floor(lowest - 0.5),
            max=math.ceil(highest + 0.5),
            axisLabel=ends,
        ),
        "series": series,
    }
    plot = {"left": 48, "top": 10, "height": _PLOT_HEIGHT}
    legend_height = _LEGEND_LINE * len(names)
    below = _PLOT_HEIGHT + _AXIS_HEIGHT + 6
    listing = legend(names, orient="vertical", itemGap=_LEGEND_LINE - 12)
    wide = {
        "grid": plot | {"right": _LEGEND_MARGIN + _LETTER_WIDTH * max(map(len, names))},
        "legend": listing | {"right": 0, "top": 10},
    }
    narrow = {"grid": plot | {"right": 10}, "legend": listing | {"left": 0, "top": below}}
    layouts = [
        Layout(_MIN_WIDE, max(below, legend_height + 30), common | wide),
        Layout(0, below + legend_height + 20, common | narrow),
    ]
    description = "Each plan's change in accuracy against its speed-up. The table has the figures."
    return Chart("frontier", description, _WIDTH, layouts)


def _is_chosen(point: FrontierPoint | Baseline) -> bool:
    return isinstance(point, FrontierPoint) and point.chosen


def _name(label: str, point: FrontierPoint | Baseline) -> str:
    return f"{label}: {frontier.name(point)}{' (chosen)' if _is_chosen(point) else ''}"


def _colour(point: FrontierPoint | Baseline) -> str:
    if isinstance(point, Baseline):
        return colour("soft")
    return colour("good" if point.chosen else "accent")


def _budget_line(budget: float) -> Option:
    label = {"formatter": "budget", "position": "insideStartBottom", "color": colour("bad")}
    line = {"data": [{"yAxis": -budget}], "symbol": "none", "silent": True, "label": label}
    return {"type": "line", "markLine": line | {"lineStyle": {"color": colour("bad")}}}


def _interval(point: FrontierPoint | Baseline) -> Option:
    return {
        "type": "line",
        "data": [[point.speedup, point.change.low], [point.speedup, point.change.high]],
        "showSymbol": False,
        "silent": True,
        "lineStyle": {"color": _colour(point), "width": 1.5, "opacity": 0.6},
    }


def _marker(label: str, point: FrontierPoint | Baseline, reason: str) -> Option:
    change = change_column().text(as_estimate(point.change))
    tip = [_name(label, point), f"{point.speedup:.2f}× in its trial; {change} points.", reason]
    return {
        "type": "scatter",
        "name": _name(label, point),
        "data": [{"value": [point.speedup, point.change.points], "tip": tip}],
        "symbol": "rect" if isinstance(point, Baseline) else "circle",
        "symbolSize": 24 if _is_chosen(point) else 18,
        "z": 4 if _is_chosen(point) else 3,
        "itemStyle": {"color": _colour(point), "opacity": 1, "borderColor": colour("paper")},
        "label": {"show": True, "formatter": label, "color": colour("paper"), "fontWeight": 600},
    }
