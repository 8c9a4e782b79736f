"""The numbers behind the page's heat maps and its frontier plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compress.records.analysis import Grid, Row, Study, TokenType
from compress.records.paths import CLEAN, worst_drop
from compress.records.prune_result import Baseline, FrontierPoint

_FULL_HEAT = 0.5


@dataclass(frozen=True)
class Cell:
    drop: float
    detail: str

    @property
    def heat(self) -> float:
        """A root scale, since most cuts cost little and the small differences matter most."""
        return min(max(self.drop, 0) / _FULL_HEAT, 1) ** 0.5


@dataclass(frozen=True)
class HeatMap:
    columns: list[str]
    rows: dict[str, dict[str, Cell]]
    sample: str


def darkness(grid: Grid, value: float | None) -> float:
    """Counts stay unshaded."""
    if grid.shade is None or not isinstance(value, float):
        return 0
    share = min(max(value, 0), 1)
    return round(share**0.5 if grid.shade == "high" else 1 - share, 2)


def layers_by_path(study: Study, kind: TokenType | None = None) -> HeatMap:
    def place(row: Row) -> tuple[str, str]:
        return f"{row.path}, {row.scheme}" if row.scheme else row.path, row.scope

    return _heat_map(study, place, kind)


def heads_by_layer(study: Study) -> HeatMap:
    def place(row: Row) -> tuple[str, str]:
        layer, _, head = row.scope.partition(" head ")
        return f"{row.cuts[0].module}, {layer}", f"head {head}"

    return _heat_map(study, place, None)


def _heat_map(
    study: Study, place: Callable[[Row], tuple[str, str]], kind: TokenType | None
) -> HeatMap:
    clean, rows = study.row(CLEAN), dict[str, dict[str, Cell]]()
    for row in study.rows:
        if row.cuts:
            before, after = clean.whole.confidence, row.whole.confidence
            drop = before[kind] - after[kind] if kind else worst_drop(clean.whole, row.whole)
            detail = ", ".join(f"{own} {before[own]:.3f} → {after[own]:.3f}" for own in after)
            name, column = place(row)
            rows.setdefault(name, {})[column] = Cell(drop, detail)
    columns = dict.fromkeys(column for cells in rows.values() for column in cells)
    return HeatMap(sorted(columns, key=lambda name: " " not in name), rows, clean.sample)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        """The value's place in the picture."""
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        steps = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
        step = next((own for own in steps if (self.high - self.low) / own <= 8), 100)
        every = (n * step for n in range(int(self.low / step) - 1, int(self.high / step) + 2))
        return [round(tick, 2) for tick in every if self.low <= tick <= self.high]


def frontier_axes(points: Sequence[FrontierPoint | Baseline], budget: float) -> tuple[Axis, Axis]:
    speeds = [point.speedup for point in points]
    low = min(-budget, *(point.change.low for point in points))
    high = max(0, *(point.change.high for point in points))
    return Axis(min(speeds) - 0.05, max(speeds) + 0.05, 60, 700), Axis(
        low - 0.5, high + 0.5, 280, 10
    )
