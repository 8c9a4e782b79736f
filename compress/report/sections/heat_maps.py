"""The studies' figures as heat maps. In all of them, a darker cell holds a larger number."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compress.records.analysis import Grid, Measure, Row, Study, TokenType
from compress.records.paths import CLEAN, REDUNDANT, worst_drop
from compress.report.colours import HEAT_EDGES
from compress.report.table import Column, Table
from compress.report.wording import module_name, slug


@dataclass(frozen=True)
class HeatCell:
    value: float | None
    """None where nothing was measured."""
    detail: str = ""
    """Shown on hover and on focus."""

    @property
    def shade(self) -> int | None:
        """From 0, the palest. Counts have none."""
        if not isinstance(self.value, float):
            return None
        return bisect_left(HEAT_EDGES, round(self.value, 3))

    @property
    def text(self) -> str:
        if self.value is None:
            return ""
        return f"{self.value:z.3f}" if isinstance(self.value, float) else f"{self.value:,}"


@dataclass(frozen=True)
class HeatMap:
    name: str
    """The name of its CSV file, without the suffix."""
    title: str
    note: str
    measure: str | None
    """What the key says that the numbers are. None for a table without shading."""
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[HeatCell]]]
    threshold: float | None = None
    """Up to this, a cut counts as redundant."""

    def csv(self) -> str:
        columns = [Column(name) for name in (self.measure or "", *self.columns)]
        rows = [(name, *(cell.value for cell in cells)) for name, cells in self.rows]
        return Table(self.name, columns, rows).csv()


def of_grid(grid: Grid, prefix: str) -> HeatMap:
    """A grid in which low values matter is turned round, so that its large numbers do."""

    def cell(value: float | None) -> HeatCell:
        if grid.shade == "low" and isinstance(value, float):
            return HeatCell(1 - value, f"measured: {value:.3f}")
        return HeatCell(value)

    measures = {"high": "measured figure", "low": "1 minus the measured figure", None: None}
    return HeatMap(
        name=slug(f"{prefix} {grid.title}"),
        title=grid.title,
        note=grid.note,
        measure=measures[grid.shade],
        columns=grid.columns,
        rows=[(name, [cell(value) for value in values]) for name, values in grid.rows],
    )


def layers_by_path(study: Study, kind: TokenType | None = None) -> HeatMap:
    """A row for each attention path, and a column for each layer and range of layers.

    The cells hold the loss for the token type `kind`, or else for the worst-hit type.
    """

    def place(row: Row) -> tuple[str, str]:
        name = f"{row.path}, {row.scheme}" if row.scheme else row.path
        return name, row.scope

    title = f"Attention paths, for {kind} tokens" if kind else "What each attention path is worth"
    return _of_rows(study, title, place, kind)


def heads_by_layer(study: Study) -> HeatMap:
    """A row for each layer of each module, and a column for each head."""

    def place(row: Row) -> tuple[str, str]:
        layer, _, head = row.scope.partition(" head ")
        return f"{module_name(row.cuts[0].module)}, {layer}", f"head {head}"

    return _of_rows(study, "Each head cut alone", place, None)


def _of_rows(
    study: Study, title: str, place: Callable[[Row], tuple[str, str]], kind: TokenType | None
) -> HeatMap:
    """Lays out the study's cuts. `place` gives the names of each one's row and column."""
    baseline = study.row(CLEAN)
    cells: dict[str, dict[str, HeatCell]] = {}
    for row in study.rows:
        if row.cuts:
            name, column = place(row)
            cells.setdefault(name, {})[column] = _loss(baseline.whole, row.whole, kind)
    unordered = dict.fromkeys(column for by_column in cells.values() for column in by_column)
    # Numbered columns, such as "layer 3", come before named ranges.
    columns = sorted(unordered, key=lambda name: " " not in name)
    rows = [("nothing cut", [_loss(baseline.whole, baseline.whole, kind)] * len(columns))]
    for name, by_column in cells.items():
        rows.append((name, [by_column.get(column, HeatCell(None)) for column in columns]))
    clean = ", ".join(f"{name} {value:.3f}" for name, value in baseline.whole.confidence.items())
    return HeatMap(
        name=slug(title),
        title=title,
        note=f"On {baseline.sample}. With nothing cut, confidence is: {clean}.",
        measure=f"confidence lost by {f'{kind} tokens' if kind else 'the worst-hit token type'}",
        columns=columns,
        rows=rows,
        threshold=REDUNDANT,
    )


def _loss(baseline: Measure, cut: Measure, kind: TokenType | None) -> HeatCell:
    before, after = baseline.confidence, cut.confidence
    if not after or (kind and kind not in after):
        return HeatCell(None)
    if kind:
        return HeatCell(before[kind] - after[kind], f"{before[kind]:.3f} → {after[kind]:.3f}")
    changes = [f"{name} {before[name]:.3f} → {after[name]:.3f}" for name in after]
    return HeatCell(worst_drop(baseline, cut), ", ".join(changes))
