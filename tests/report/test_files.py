"""`compress report`, and the files that it writes."""

import shutil

import pytest

from compress.records.analysis import Analysis, Exhibit, Grid, Study
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.report import page
from tests.report import runs

MAX_BYTES = 3_000_000


@pytest.fixture
def run(tmp_path):
    return runs.write_run(tmp_path / "run")


def test_the_page_quotes_the_data_as_text_and_holds_no_path(run, compress):
    assert compress("report", run.folder) == (0, f"{run.report}\n")
    html, markdown = run.report.read_text(), (run.folder / "report.md").read_text()
    assert "quotes the data" in html and "&lt;script&gt;alert(1)" in html
    assert runs.HOSTILE not in html
    assert "alert" not in markdown and "greenhouse" not in markdown
    assert str(run.folder.parent) not in html + markdown


def test_without_text_the_counts_stay_and_the_data_goes(run, compress):
    assert compress("report", run.folder, "--no-text")[0] == 0
    written = run.report.read_text() + (run.folder / "report.md").read_text()
    assert "8 broken, 1 fixed" in written
    for private in ("alert(1)", "greenhouse", "plant_nursery", "hiking", "t5-small-spider"):
        assert private not in written


def test_the_markdown_is_short_and_has_the_pages_figures(run):
    page.write(run)
    markdown = (run.folder / "report.md").read_text()
    assert len(markdown.splitlines()) < 40
    for figure in page.read(run).decision.figures:
        assert f"| {figure.name} | **{figure.value}** |" in markdown


def test_a_name_stays_text_in_the_markdown(run):
    analysis = run.read_analysis()
    subject = analysis.subject.model_copy(update={"data": "<b>[x]\n@all"})
    analysis.model_copy(update={"subject": subject}).write(run.analysis)
    assert page.markdown(page.read(run)).splitlines()[0].endswith(r"\<b\>\[x\] \@all")


def test_an_analysis_alone_has_no_markdown(tmp_path):
    run = runs.write_run(tmp_path / "run", pruned=False)
    page.write(run)
    assert [path.name for path in run.folder.glob("report.*")] == ["report.html"]


@pytest.mark.parametrize("plan", [None, '{"cuts": [', '{"cuts": []}'])
def test_a_plan_that_is_not_the_results_is_not_shown_as_its(run, plan):
    assert page.read(run).plan == runs.plan()
    run.plan.unlink()
    if plan:
        run.plan.write_text(plan)
    html = page.html(page.read(run))
    assert "is not the plan that was checked" in html
    assert "Removed 152 of 432 attention heads" in html


def test_every_study_and_many_long_answers_fit_the_size_limit(run):
    stored = Analysis.read(runs.STORED.parents[2] / "reports/t5-small/analysis.json")
    weights = [0.01] * 95 + [0.19] * 5
    largest = Grid(title="", columns=["word"] * 100, rows=[("word", weights)] * 20, shade="high")
    too_large = largest.model_copy(update={"rows": largest.rows * 20})
    exhibit = Exhibit(title="", question="", queries={}, maps=[largest, too_large])
    studies = stored.studies | {"exhibits": Study(exhibits=[exhibit] * 21)}
    run.read_analysis().model_copy(update={"studies": studies}).write(run.analysis)
    result = PruneResult.read(run.proof)
    long_answer = result.changed[0]
    changed = (long_answer, long_answer.model_copy(update={"fixed": True})) * 1000
    result.model_copy(update={"changed": changed}).write(run.proof)
    page.write(run)
    html = run.report.read_text()
    assert run.report.stat().st_size < MAX_BYTES
    assert "prune.json</code> has them all" in html and "too large for this page" in html
    for study in stored.studies.values():
        assert all(f">{grid.title}<".replace("'", "&#39;") in html for grid in study.grids)


def test_a_run_of_an_earlier_release_is_reported(tmp_path, compress):
    run = Run(shutil.copytree(runs.STORED, tmp_path / "run"))
    assert compress("report", run.folder)[0] == 0
    assert "Do not ship this bundle." in (run.folder / "report.md").read_text()


def test_a_folder_without_a_run_is_refused(tmp_path, compress):
    assert "holds no analysis" in compress("report", tmp_path)[0]
