"""A table of figures: rounded text for the reader, and plain numbers for a spreadsheet."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from compress.db.results import Row, Rows
from compress.records.analysis import Estimate
from compress.records.scores import Difference
from compress.report.rows import write_csv

Cell = str | int | float | Estimate | None
_CSV_DECIMALS = 6


@dataclass(frozen=True)
class Column:
    name: str
    format: str = ""
    """A format specification, such as ".1f". A column of words has none."""
    interval: bool = False
    """Whether its cells are estimates, each of which takes three columns of a CSV file."""
    command: bool = False

    def text(self, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return cell or ""
        if isinstance(cell, Estimate):
            return f"{self.text(cell.value)} ({self.text(cell.low)} to {self.text(cell.high)})"
        return format(cell, self.format)


@dataclass(frozen=True)
class Table:
    name: str
    """The name of its CSV file, without the suffix."""
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    marked: int | None = None
    """The index of a row that stands out."""

    def without_empty_columns(self) -> "Table":
        filled = [
            index
            for index in range(len(self.columns))
            if any(row[index] is not None for row in self.rows)
        ]
        columns = [self.columns[index] for index in filled]
        rows = [[row[index] for index in filled] for row in self.rows]
        return Table(self.name, columns, rows, self.marked)

    def texts(self) -> list[list[str]]:
        """The header, and then each row, as the reader sees them."""
        lines = [[column.name for column in self.columns]]
        for row in self.rows:
            lines.append([col.text(cell) for col, cell in zip(self.columns, row, strict=True)])
        return lines

    def csv(self) -> str:
        header = []
        for column in self.columns:
            header.append(column.name)
            if column.interval:
                header += [f"{column.name}, low", f"{column.name}, high"]
        rows = [self._csv_row(row) for row in self.rows]
        file = io.StringIO()
        write_csv(Rows(tuple(header), rows, truncated=False), file)
        return file.getvalue()

    def _csv_row(self, row: Sequence[Cell]) -> Row:
        fields: list[str | float | None] = []
        for column, cell in zip(self.columns, row, strict=True):
            if isinstance(cell, Estimate):
                fields += [cell.value, cell.low, cell.high]
            elif column.interval:
                fields += [None, None, None]
            else:
                fields.append(cell)
        return tuple(
            round(field, _CSV_DECIMALS) if isinstance(field, float) else field for field in fields
        )


def change_column(name: str = "change, points") -> Column:
    return Column(name, "+z.1f", interval=True)


def as_estimate(change: Difference) -> Estimate:
    return Estimate(value=change.points, low=change.low, high=change.high)
