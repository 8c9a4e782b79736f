"""The waterfall from transformers' time to the bundle's."""

from compress.records.prune_result import PruneResult
from compress.report.charts.chart import Chart, Layout, Option, axis, colour, heading
from compress.report.sections import timing
from compress.report.sections.timing import Bar

_COLOURS = {"system": colour("accent"), "saving": colour("removed"), "other": colour("soft")}
# In pixels.
_WIDTH, _NAMES_WIDTH, _VALUES_WIDTH = 460, 132, 46
_BAR_HEIGHT, _HEADING_HEIGHT, _AXIS_HEIGHT = 30, 26, 44


def chart(proof: PruneResult) -> Chart:
    """Two panels with scales of their own: on the first, pruning's steps would be slivers."""
    panels = {
        "What the runtime saves, in ms a question": timing.runtime_bars(proof),
        "What pruning saves, in ms a question": timing.pruning_bars(proof),
    }
    option: Option = {"title": [], "grid": [], "xAxis": [], "yAxis": [], "series": []}
    top = 2
    for index, title in enumerate(title for title, bars in panels.items() if bars):
        bars = panels[title]
        height = _BAR_HEIGHT * len(bars)
        option["title"].append(heading(title, 0, top))
        top += _HEADING_HEIGHT
        option["grid"].append(
            {"left": _NAMES_WIDTH, "right": _VALUES_WIDTH, "top": top, "height": height}
        )
        option["xAxis"].append(axis("value", gridIndex=index, splitNumber=3))
        labels = {"width": _NAMES_WIDTH - 10, "overflow": "break", "interval": 0}
        names = [bar.name for bar in bars]
        option["yAxis"].append(
            axis("category", gridIndex=index, data=names, inverse=True, axisLabel=labels)
        )
        stacked = {"type": "bar", "stack": title, "xAxisIndex": index, "yAxisIndex": index}
        # Each step floats on an unseen bar that reaches its lower end.
        floors = [min(bar.start, bar.end) for bar in bars]
        option["series"] += [
            stacked | {"data": floors, "silent": True, "itemStyle": {"color": "transparent"}},
            stacked | {"data": [_item(bar) for bar in bars], "barMinHeight": 1},
        ]
        top += height + _AXIS_HEIGHT
    description = "A waterfall of milliseconds a question. The table of time has its figures."
    return Chart("waterfall", description, _WIDTH, [Layout(0, top - 16, option)])


def _item(bar: Bar) -> Option:
    text = f"{bar.ms:.1f}" if bar.kind == "system" else f"{bar.ms:+z.1f}"
    return {
        "value": abs(bar.ms),
        "tip": [f"{bar.name}: {text} ms"],
        "itemStyle": {"color": _COLOURS[bar.kind]},
        "label": {"show": True, "position": "right", "formatter": text, "color": colour("ink")},
    }
