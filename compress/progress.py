"""Progress, on standard error: a bar in a terminal, and plain lines in a log."""

import threading
import time
from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

console = Console(stderr=True, highlight=False, markup=False)

_SLOW_SECONDS = 1.0
"""Work that ends sooner logs only its end."""
_LOG_SECONDS = 15.0


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    if total is None and isinstance(items, Sized):
        total = len(items)
    # Rich alone takes a file for a terminal where FORCE_COLOR is set.
    if console.is_interactive and console.file.isatty():
        return _with_bar(items, description, total)
    return _with_log(items, description, total)


def _with_bar[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    # Redrawn between items: a drawing thread would take time from the calls that are being timed.
    with Progress(*columns, console=console, auto_refresh=False) as bar:
        yield from bar.track(items, total, description=f"{description:<40}")


def _with_log[T](items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    started, done, ended = time.monotonic(), 0, threading.Event()

    def log(state: str) -> None:
        elapsed = timedelta(seconds=round(time.monotonic() - started))
        count = f"{done:,}" if total is None else f"{done:,} of {total:,}"
        print(f"{description}: {count} {state} {elapsed}", file=console.file, flush=True)

    def log_until_ended() -> None:
        pause = _SLOW_SECONDS
        while not ended.wait(pause):
            log("after")
            pause = _LOG_SECONDS

    # A single item can take minutes, so lines cannot wait for the next. The thread sleeps between.
    logger = threading.Thread(target=log_until_ended, daemon=True)
    logger.start()
    try:
        for item in items:
            yield item
            done += 1
    finally:
        ended.set()
        logger.join()
    log("done in")
