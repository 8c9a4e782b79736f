"""The numbers behind the page's heat maps and its frontier plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compress.records.analysis import Grid, Row, Study, TokenType
from compress.records.paths import CLEAN, worst_drop
from compress.records.prune_result import Baseline, FrontierPoint

_FULL_HEAT = 0.5
"""The drop in confidence that gets the darkest colour."""
_TICK_STEPS = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
_WIDEST_TICK_STEP = 100
_MAX_TICK_INTERVALS = 8
# The plot's edges, in the units of the SVG in plan.html.
_LEFT, _RIGHT = 60, 700
_BOTTOM, _TOP = 280, 10


@dataclass(frozen=True)
class Cell:
    drop: float
    """The confidence that the cut costs."""
    detail: str
    """Shown on hover."""

    @property
    def heat(self) -> float:
        """The colour's strength, from 0 to 1, on a square-root scale: most cuts cost little."""
        return min(max(self.drop, 0) / _FULL_HEAT, 1) ** 0.5


@dataclass(frozen=True)
class HeatMap:
    columns: list[str]
    rows: dict[str, dict[str, Cell]]
    sample: str


def darkness(grid: Grid, value: float | None) -> float:
    """How dark a grid's cell is, from 0 to 1. Counts stay unshaded."""
    if grid.shade is None or not isinstance(value, float):
        return 0
    share = min(max(value, 0), 1)
    return round(share**0.5 if grid.shade == "high" else 1 - share, 2)


def layers_by_path(study: Study, kind: TokenType | None = None) -> HeatMap:
    """A row for each attention path and a column for each range of layers.

    The cells hold the drop for the token type `kind`, or else for the worst-hit type.
    """

    def place(row: Row) -> tuple[str, str]:
        name = f"{row.path}, {row.scheme}" if row.scheme else row.path
        return name, row.scope

    return _heat_map(study, place, kind)


def heads_by_layer(study: Study) -> HeatMap:
    """A row for each layer of each module, and a column for each head."""

    def place(row: Row) -> tuple[str, str]:
        layer, _, head = row.scope.partition(" head ")
        return f"{row.cuts[0].module}, {layer}", f"head {head}"

    return _heat_map(study, place, None)


def _heat_map(
    study: Study, place: Callable[[Row], tuple[str, str]], kind: TokenType | None
) -> HeatMap:
    """Lays out the study's cuts. `place` gives the names of each one's row and column."""
    baseline = study.row(CLEAN)
    rows: dict[str, dict[str, Cell]] = {}
    for row in study.rows:
        if row.cuts:
            name, column = place(row)
            rows.setdefault(name, {})[column] = _cell(baseline, row, kind)
    columns = dict.fromkeys(column for cells in rows.values() for column in cells)
    # Numbered columns, such as "layer 3", come before named ranges.
    return HeatMap(sorted(columns, key=lambda name: " " not in name), rows, baseline.sample)


def _cell(baseline: Row, row: Row, kind: TokenType | None) -> Cell:
    before, after = baseline.whole.confidence, row.whole.confidence
    drop = before[kind] - after[kind] if kind else worst_drop(baseline.whole, row.whole)
    changes = [f"{name} {before[name]:.3f} → {after[name]:.3f}" for name in after]
    return Cell(drop, ", ".join(changes))


@dataclass(frozen=True)
class Axis:
    """A linear scale from the values `low` to `high` onto the coordinates `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        """The value's coordinate in the picture."""
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """Round values within the axis, evenly spaced."""
        step = self._tick_step()
        multiples = range(int(self.low / step) - 1, int(self.high / step) + 2)
        candidates = [multiple * step for multiple in multiples]
        return [round(tick, 2) for tick in candidates if self.low <= tick <= self.high]

    def _tick_step(self) -> float:
        for step in _TICK_STEPS:
            if (self.high - self.low) / step <= _MAX_TICK_INTERVALS:
                return step
        return _WIDEST_TICK_STEP


def frontier_axes(points: Sequence[FrontierPoint | Baseline], budget: float) -> tuple[Axis, Axis]:
    """The axes of speed-up and of change in accuracy, wide enough for the intervals and budget."""
    speedups = [point.speedup for point in points]
    lowest = min(-budget, *(point.change.low for point in points))
    highest = max(0, *(point.change.high for point in points))
    x_axis = Axis(min(speedups) - 0.05, max(speedups) + 0.05, _LEFT, _RIGHT)
    y_axis = Axis(lowest - 0.5, highest + 0.5, _BOTTOM, _TOP)
    return x_axis, y_axis
