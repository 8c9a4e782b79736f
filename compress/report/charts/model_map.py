"""The map of the model: a small heat map or bar chart for each block, with a row for each layer."""

from collections.abc import Sequence

from compress.report.charts.chart import Chart, Layout, Option, axis, colour, heading, legend
from compress.report.sections.model_map import Block, Spot, Stacks, State

_COLOURS: dict[State, str] = {
    "kept": colour("kept"),
    "removed": colour("removed"),
    "partly blocked": colour("partial"),
    "cached": colour("cached"),
}
# In pixels.
_WIDE, _MIN_WIDE, _NARROW = 760, 620, 340
_LAYER_HEIGHT = 20
_LEGEND_HEIGHT, _STACK_HEADING_HEIGHT, _BLOCK_HEADING_HEIGHT, _ROW_GAP = 28, 18, 40, 14
_LAYER_LABELS_WIDTH, _BLOCK_GAP = 36, 10
_HEAD_WIDTH, _PATH_WIDTH, _BAR_WIDTH = 20, 32, 64
_MIN_NUMBERED_WIDTH = 14
"""A narrower cell has no room for the number of its cut."""


def chart(stacks: Stacks, description: str) -> Chart:
    wide = {name: [blocks] for name, blocks in stacks.items()}
    narrow = {name: _stacked(blocks) for name, blocks in stacks.items()}
    layouts = [_layout(wide, _WIDE, _MIN_WIDE), _layout(narrow, _NARROW, 0)]
    return Chart("map", description, _WIDE, layouts)


def _is_heads(block: Block) -> bool:
    return bool(block.columns) and block.columns[0].isdigit()


def _stacked(blocks: Sequence[Block]) -> list[list[Block]]:
    """A row for each block of heads, and one for all the others."""
    heads = [[block] for block in blocks if _is_heads(block)]
    return [*heads, [block for block in blocks if not _is_heads(block)]]


def _natural_width(block: Block) -> int:
    if not block.columns:
        return _BAR_WIDTH
    return len(block.columns) * (_HEAD_WIDTH if _is_heads(block) else _PATH_WIDTH)


def _layout(stacks: dict[str, list[list[Block]]], width: int, min_width: int) -> Layout:
    """Places rows of blocks. Their widths are shares of `width`, so that they stretch."""
    option: Option = {"title": [], "grid": [], "xAxis": [], "yAxis": [], "series": []}
    top = _LEGEND_HEIGHT
    for name, rows in stacks.items():
        option["title"].append(heading(name, 0, top))
        top += _STACK_HEADING_HEIGHT
        for row in rows:
            top += _BLOCK_HEADING_HEIGHT
            layers = 1 + max(spot.layer for spot in row[0].spots)
            room = width - _LAYER_LABELS_WIDTH - _BLOCK_GAP * (len(row) - 1)
            stretch = room / sum(map(_natural_width, row))
            left: float = _LAYER_LABELS_WIDTH
            for block in row:
                block_width = stretch * _natural_width(block)
                place: Option = {
                    "left": f"{left / width:.2%}",
                    "width": f"{block_width / width:.2%}",
                }
                place |= {"top": top, "height": layers * _LAYER_HEIGHT}
                _add_block(option, block, place, layers, block is row[0], block_width)
                left += block_width + _BLOCK_GAP
            top += layers * _LAYER_HEIGHT + _ROW_GAP
    shown = {series["name"] for series in option["series"]}
    option["legend"] = legend([state for state in _COLOURS if state in shown], left=0, top=2)
    # ECharts asks a visual map of every heat map. Each series has its own colour, so it is idle.
    option["visualMap"] = {"show": False, "inRange": {"opacity": 1}, "outOfRange": {"opacity": 1}}
    return Layout(min_width, top, option)


def _add_block(
    option: Option, block: Block, place: Option, layers: int, first: bool, width: float
) -> None:
    index = len(option["grid"])
    option["grid"].append(place | {"outerBoundsMode": "none"})
    option["yAxis"].append(
        axis(
            "category",
            gridIndex=index,
            data=list(range(layers)),
            inverse=True,
            name="layer" if first else "",
            nameGap=22,
            axisLabel={"show": first, "interval": 0, "margin": 4},
        )
    )
    top_axis = {"gridIndex": index, "position": "top", "name": block.title}
    if block.columns:
        numbered = width / len(block.columns) >= _MIN_NUMBERED_WIDTH
        labels = {"interval": 0 if numbered else "auto", "margin": 4, "fontSize": 10}
        option["xAxis"].append(
            axis("category", data=block.columns, nameGap=20, axisLabel=labels, **top_axis)
        )
        all_series = _cells(block, numbered)
    else:
        hidden = {"axisLabel": {"show": False}, "splitLine": {"show": False}}
        option["xAxis"].append(axis("value", min=0, max=1, nameGap=6, **hidden, **top_axis))
        all_series = _bars(block)
    option["series"] += [each | {"xAxisIndex": index, "yAxisIndex": index} for each in all_series]


def _item(spot: Spot, value: object) -> Option:
    return {"value": value, "tip": spot.lines, "cut": spot.cut}


def _cells(block: Block, numbered: bool) -> list[Option]:
    """A series for each state, so that the legend explains its colour."""
    all_series = []
    for state, fill in _COLOURS.items():
        items = []
        for spot in block.spots:
            if spot.state == state:
                item = _item(spot, [spot.column, spot.layer, 1])
                if spot.cut and numbered:
                    item["label"] = {"show": True, "formatter": str(spot.cut)}
                items.append(item)
        if items:
            all_series.append(
                {
                    "type": "heatmap",
                    "name": state,
                    "data": items,
                    "itemStyle": {"color": fill, "borderColor": colour("paper"), "borderWidth": 2},
                    "label": {"color": colour("paper"), "fontSize": 10, "fontWeight": 600},
                    "emphasis": {"itemStyle": {"borderColor": colour("ink")}},
                }
            )
    return all_series


def _bars(block: Block) -> list[Option]:
    """Each layer's removed share and its kept share. The larger part carries the label."""
    removed, kept = [], []
    for spot in block.spots:
        label = {"formatter": f"−{spot.share:.0%}", "fontSize": 10}
        on_removed = {"show": spot.share >= 0.5, "color": colour("paper")}
        on_kept = {"show": 0 < spot.share < 0.5, "color": colour("ink")}
        removed.append(_item(spot, round(spot.share, 4)) | {"label": label | on_removed})
        kept.append(_item(spot, round(1 - spot.share, 4)) | {"label": label | on_kept})
    bar = {"type": "bar", "stack": block.title, "barWidth": _LAYER_HEIGHT - 2}
    return [
        bar | {"name": "removed", "data": removed, "itemStyle": {"color": _COLOURS["removed"]}},
        bar | {"name": "kept", "data": kept, "itemStyle": {"color": _COLOURS["kept"]}},
    ]
