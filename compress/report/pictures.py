"""`python -m compress.report.pictures RUN FOLDER` writes the README's pictures from a run.

The charts are drawn by a browser, so this needs the `dev` extra and `chromium`.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from playwright.sync_api import Page, sync_playwright

from compress.errors import CompressError
from compress.records.run import Run
from compress.report import page

PICTURES = ("map", "frontier")


@contextmanager
def browser_tab() -> Iterator[Page]:
    chromium = shutil.which("chromium")
    if not chromium:
        raise CompressError("The pictures are drawn by chromium, which is not installed.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser.new_page()


def write_pictures(run: Run, folder: Path, tab: Page) -> list[Path]:
    """Saves the map and the frontier as SVG files, with the page's own buttons."""
    contents = page.read(run, with_text=False)
    if missing := [name for name in PICTURES if name not in contents.charts]:
        raise CompressError(
            f"{run.folder} has no {missing[0]} to draw. Run `compress prune` first."
        )
    tab.goto("about:blank")
    tab.set_content(page.html(contents))
    paths = [folder / f"{name}.svg" for name in PICTURES]
    for path in paths:
        with tab.expect_download() as download:
            tab.dispatch_event(f"[data-chart={path.stem}] [data-save=svg]", "click")
        download.value.save_as(path)
    return paths


def main(
    run: Annotated[Path, typer.Argument(help="A folder that `prune` wrote.")],
    folder: Annotated[Path, typer.Argument(help="Where to write map.svg and frontier.svg.")],
) -> None:
    """Write a run's map and frontier as pictures."""
    try:
        with browser_tab() as tab:
            print(*write_pictures(Run(run), folder, tab), sep="\n")
    except CompressError as error:
        raise SystemExit(f"Error: {error}") from error


if __name__ == "__main__":
    typer.run(main)
