"""The page in chromium, as its reader meets it."""

import csv
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.main import get_command

from compress.cli.main import app
from compress.records.cuts import Plan, check
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.report import page
from compress.report.pictures import browser_tab, write_pictures
from tests.report import runs

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 800}
OPEN_FOLDS = "document.querySelectorAll('details').forEach(fold => fold.open = true)"
LEAST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const luminance = (colour) => channels(colour).slice(0, 3)
    .map((c) => (c / 255 <= 0.04045 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("main :not(svg, svg *)")].map((element) => {
    const [a, b] = [getComputedStyle(element).color, behind(element)].map(luminance);
    return Math.max(a / b, b / a);
  }));
}"""


def written(folder, **settings):
    run = runs.write_run(folder, **settings)
    page.write(run)
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """In a folder whose name a shell would split."""
    run = written(tmp_path_factory.mktemp("report") / "Zoë's $run 1")
    shutil.copytree(runs.STORED / "bundle", run.bundle)
    return run


@pytest.fixture(scope="module")
def tab():
    """One for all the tests, since a new tab takes longer than most of them."""
    with browser_tab() as tab:
        yield tab


@pytest.fixture
def visit(tab):
    """Opens a run's page, and fails the test if it errs, alerts, or asks for another file."""
    trouble = []
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: trouble.append(dialog.message) or dialog.dismiss(),
        "request": lambda asked: asked.is_navigation_request() or trouble.append(asked.url),
    }

    def open_page(run, viewport=WIDE):
        if not tab.url.startswith(run.report.as_uri()):
            tab.goto("about:blank")
            tab.emulate_media(media="null", color_scheme="light")
            tab.set_viewport_size(viewport)
            tab.goto(run.report.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def numbers(text):
    return [float(number) for number in re.findall(r"(?<!\w)[-+]?\d+(?:\.\d+)?", text)]


def figure(tab, name):
    return numbers(tab.locator(f"[data-figure='{name}']").inner_text())


def saved(tab, selector):
    with tab.expect_download() as download:
        tab.locator(selector).dispatch_event("click")
    return download.value


def saved_rows(tab, name):
    download = saved(tab, f"[data-name={name}]")
    assert download.suggested_filename == f"{name}.csv"
    return list(csv.DictReader(download.path().read_text("utf-8-sig").splitlines()))


def printed_commands(tab):
    return [shlex.split(text) for text in tab.locator("[data-command]").all_text_contents()]


def check_prune_command(words, run):
    """The command line accepts it, and it names the run and a plan that fits the model."""
    options = get_command(app).commands["prune"].make_context("prune", words[2:]).params
    assert Path(options["run"]) == run.folder
    if options["plan"]:
        check(Plan.read(Path(options["plan"])).cuts, runs.SHAPE)


def test_the_figures_agree_with_each_other_and_with_the_records(visit, run):
    tab, result = visit(run), PruneResult.read(run.proof)
    bundle, unpruned, stock = result.benchmark.systems
    assert tab.evaluate("document.querySelector('.next').offsetTop") < WIDE["height"] - 100

    speed = figure(tab, "Speed")
    for system, (ratio, theirs, ours, questions) in ((unpruned, speed[:4]), (stock, speed[4:])):
        assert (ratio, theirs) == (round(system.slowdown, 2), round(system.mean, 1))
        assert (theirs / ours, questions) == (pytest.approx(ratio, abs=0.01), system.questions)
    for row in saved_rows(tab, "speed"):
        assert float(row["mean ms"]) / float(row["bundle's"]) == pytest.approx(float(row["ratio"]))
    points, before, after, questions, broken, fixed = figure(tab, "Accuracy")
    assert points == round(100 * (fixed - broken) / questions, 1)
    assert points == pytest.approx(after - before, abs=0.11)
    assert tab.locator("[data-outcome=broken]").count() == broken
    change = result.held_out.change
    assert figure(tab, "How sure")[:2] == [round(change.low, 1), round(change.high, 1)]
    assert figure(tab, "Size")[0] == round(bundle.size / 1e6, 1)

    steps = {row["step"]: row for row in saved_rows(tab, "time")}
    total = sum(float(row["change, ms"] or 0) for row in steps.values())
    assert stock.mean + total == pytest.approx(bundle.mean, abs=0.01)
    drawn = tab.locator("[data-chart=waterfall] text").all_text_contents()
    assert {f"{system.mean:.1f}" for system in result.benchmark.systems} <= set(drawn)

    cuts = saved_rows(tab, "cuts")
    findings = {finding.id: finding for finding in run.read_analysis().cut_findings}
    assert [row["finding"] for row in cuts] == [*list(findings)[: runs.TAKEN], "focus"]
    for row in cuts:
        assert float(row["cost alone, nats, high"]) == pytest.approx(
            findings[row["finding"]].alone.high
        )
    of_parts = sum(float(row["change, ms"]) for row in steps.values() if row["trial speed-up"])
    assert sum(float(row["saves about, ms"]) for row in cuts) == pytest.approx(-of_parts)

    items = tab.evaluate("charts.map.layouts[0].option.series.flatMap(series => series.data)")
    marked = [item for item in items if re.search(r"head \d+: removed", item["tip"][0])]
    assert numbers(tab.locator(".done").inner_text())[0] == len(marked)
    assert all(item["tip"][1].startswith(f"Cut {item['cut']}:") for item in marked)


def test_each_command_works_from_any_folder(visit, run, compress, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate, report, *exports = printed_commands(visit(run))
    assert len(exports) == len(PruneResult.read(run.proof).ladder)
    for words in exports:
        check_prune_command(words, run)
    # The stored bundle has random weights, and writes to the length limit.
    status, printed = compress(*evaluate[1:], "--limit", 1, "--no-constrained")
    assert (status, "execution" in printed) == (0, True)
    assert compress(*report[1:])[0] == 0
    assert "greenhouse" not in run.report.read_text()
    page.write(run)


def test_the_keyboard_reaches_the_map_and_the_cells(visit, run):
    tab = visit(run)
    tab.locator("[data-chart=map] .chart").focus()
    for key in ("ArrowRight", "ArrowDown"):
        tab.keyboard.press(key)
    tip = tab.locator("#tip").inner_text()
    assert "layer 1, head 0: removed\nCut 20: Replaced by its mean" in tip
    tab.keyboard.press("Enter")
    assert "layer 1 head 0" in tab.locator("[data-table=cuts] :focus").inner_text()

    tab.evaluate("location.hash = 'study-redundancy'")
    tab.wait_for_selector("#study-redundancy[open]")
    tab.locator("#study-redundancy details[open] td[tabindex]").focus()
    assert tab.locator("#tip").inner_text() == "=1+1 · low: 0.500"
    tab.keyboard.press("ArrowRight")
    assert tab.locator("#tip").inner_text().endswith("not measured")


def test_changed_answers_are_filtered_marked_and_saved(visit, run):
    tab = visit(run)
    shown = tab.locator("#changed article:visible")
    assert shown.count() == 5
    tab.select_option("[name=outcome]", "fixed")
    assert runs.HOSTILE in shown.inner_text()
    assert "".join(shown.locator("mark").all_inner_texts()).startswith("a")
    tab.select_option("[name=outcome]", "")
    tab.fill("[name=text]", "GREENHOUSES")
    assert shown.count() == 4
    assert saved_rows(tab, "changed-answers")[-1]["question"] == f"'={runs.HOSTILE}"

    picture = saved(tab, "[data-chart=frontier] [data-save=png]")
    assert picture.suggested_filename == "frontier.png"
    assert picture.path().read_bytes().startswith(b"\x89PNG")


def test_an_old_run_reads_on_a_phone_in_the_dark_and_on_paper(visit, tmp_path):
    run = Run(shutil.copytree(runs.STORED, tmp_path / "run"))
    page.write(run)
    tab = visit(run, NARROW)
    tab.evaluate(OPEN_FOLDS)
    assert tab.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    backgrounds = set()
    for theme in ("light", "dark"):
        tab.emulate_media(color_scheme=theme)
        assert tab.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert tab.evaluate("document.documentElement.scrollWidth") == NARROW["width"]

    heads = tab.locator("[data-table=each-head-cut-alone].overflows .scroll")
    heads.evaluate("scroller => { scroller.scrollIntoView(); scroller.scrollLeft = 999; }")
    assert heads.locator("tbody th").first.bounding_box()["x"] >= 0
    assert tab.locator("nav").bounding_box()["y"] == 0

    tab.evaluate("document.querySelector('#takeaways, #conclusions').open = false")
    tab.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins
    tab.emulate_media(media="print")
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert tab.evaluate("document.documentElement.scrollWidth") == 700
    assert tab.locator("details:not([open])").count() == 0
    assert tab.locator(".printed > svg:visible").count() == 3
    assert str(tmp_path) not in tab.inner_text("main")


def test_an_analysis_alone_shows_what_could_go(visit, tmp_path):
    run = written(tmp_path / "run", pruned=False)
    tab = visit(run)
    (count,) = figure(tab, "Cheapest cuts")
    last = run.read_analysis().cut_findings[int(count) - 1]
    assert figure(tab, "Would save")[0] == round(100 * last.step.saving, 1)
    assert figure(tab, "Would cost")[0] == round(last.step.together.value, 3) <= 1
    assert len(saved_rows(tab, "cuts")) == count
    assert tab.locator("[data-chart]").count() == 1
    check_prune_command(printed_commands(tab)[0], run)


def test_a_gpu_bundle_is_not_given_a_cpus_speed(visit, tmp_path):
    run = written(tmp_path / "run", target="cuda")
    tab = visit(run)
    assert "Check it on a GPU" in tab.inner_text("h1")
    assert "fp16 for a GPU" in tab.inner_text(".done")
    assert "say nothing of its speed on a GPU" in tab.inner_text("[data-figure$='on a CPU']")
    words = printed_commands(tab)[0]
    check_prune_command(words, run)
    assert words[-2:] == ["--device", "cuda"]


def test_the_readmes_pictures_are_whole_svg_files(run, tmp_path, tab):
    model_map, frontier = (
        set(ElementTree.parse(path).getroot().itertext())
        for path in write_pictures(run, tmp_path, tab)
    )
    assert {"Encoder", "Decoder", "removed", "cached"} <= model_map
    assert {"E: 34% cut (chosen)", "budget"} <= frontier
