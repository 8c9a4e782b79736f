"""What the page needs to draw a chart, and the styles that all charts share.

A data item may have a `tip`, the lines to show on hover and on focus, and a `cut`, the number of
the row in the table of cuts that a click leads to.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Option = dict[str, Any]
"""An ECharts option, or a part of one."""


@dataclass(frozen=True)
class Layout:
    min_width: int
    """In pixels. A chart takes the first of its layouts that it has the room for."""
    height: int
    option: Option


@dataclass(frozen=True)
class Chart:
    name: str
    """The name of its SVG and PNG files, without the suffix."""
    description: str
    """For a reader who cannot see it."""
    saved_width: int
    """The width in a file and in print, which take the first layout."""
    layouts: Sequence[Layout]


def colour(name: str) -> str:
    return f"var(--{name})"


def heading(text: str, left: int | str, top: int, size: int = 14) -> Option:
    style = {"color": colour("ink"), "fontSize": size, "fontWeight": 600}
    return {"text": text, "left": left, "top": top, "padding": 0, "textStyle": style}


def axis(kind: str, **settings: Any) -> Option:
    """An axis without a line or ticks. `settings` are added to its own, or replace them."""
    labels = {"color": colour("soft"), "fontSize": 11, "lineHeight": 13} | settings.pop(
        "axisLabel", {}
    )
    return {
        "type": kind,
        "axisLine": {"show": False},
        "axisTick": {"show": False},
        "axisLabel": labels,
        "nameLocation": "middle",
        "nameMoveOverlap": False,
        "nameTextStyle": {"color": colour("soft"), "fontSize": 12, "lineHeight": 14},
        "splitLine": {"show": kind == "value", "lineStyle": {"color": colour("line")}},
    } | settings


def legend(names: Sequence[str], **place: Any) -> Option:
    return {
        "data": list(names),
        "selectedMode": False,
        "itemWidth": 12,
        "itemHeight": 12,
        "padding": 0,
        "textStyle": {"color": colour("ink"), "fontSize": 12},
    } | place
