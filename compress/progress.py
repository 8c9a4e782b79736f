"""Progress, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

T = TypeVar("T")

console = Console(stderr=True, highlight=False, markup=False)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    # Redrawn between items: a drawing thread would take time from the calls that are being timed.
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        yield from bar.track(items, total, description=f"{description:<40}")
