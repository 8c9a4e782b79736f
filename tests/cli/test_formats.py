"""`prune --format`, from a tiny model's findings to a folder with its card."""

import pytest

import analyses
from compress.bench import backends
from compress.pruning.formats import job
from compress.pruning.measuring import builder
from compress.records.analysis import Analysis, CutFinding, Estimate, Step
from compress.records.cuts import Cut, Focus, Plan
from compress.records.export_result import ExportResult
from compress.records.run import Run
from tests import tiny
from tests.cli.short_runs import few_questions

LAYERS = range(tiny.LAYERS)
FINDINGS = {
    "heads-1": [Cut(module="decoder.cross", layers=[0], heads=[1])],
    "cache-1": [Cut.caching(1)],
    "channels-1": [
        Cut(module="decoder.ffn", layers=LAYERS, channels=range(6)),
        Cut(module="encoder.ffn", layers=LAYERS, channels=range(4), queries="T"),
        Cut(module="encoder.ffn", layers=LAYERS, channels=range(1, 9), queries="S"),
    ],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A random model would not pass `analyze`, so its findings are made up."""
    monkeypatch.setattr(builder, "_RANGE_QUESTIONS", 4)
    monkeypatch.setitem(backends._LIMIT, "limit", 4)
    model, data = tiny.saved("1.0", tmp_path), few_questions(tmp_path / "data")
    run, cost = Run(tmp_path / "run"), Estimate(value=0.1, low=0, high=0.2)
    lab = analyses.open_lab(model, data, 2, run.work, "create-table")
    findings = [
        CutFinding(
            id=name,
            study="redundancy",
            summary=name,
            cuts=cuts,
            corruption="",
            questions=4,
            alone=cost,
            saving=0.1,
            step=Step(target="cpu", together=cost, saving=0.1),
        )
        for name, cuts in FINDINGS.items()
    ]
    run.folder.mkdir(exist_ok=True)
    analysis = Analysis(
        subject=lab.subject, limit=2, findings=(), studies={}, cut_findings=findings
    )
    analysis.write(run.analysis)
    run.write_sources(str(model), data)
    return run


def units_removed(plan):
    return {(cut.module, cut.units, cut.queries, cut.evidence) for cut in plan.cuts}


def test_the_search_for_transformers_takes_what_narrows_the_stock_class(run, compress, monkeypatch):
    # Each trial starts transformers in a process, and a random model's accuracy tells nothing.
    monkeypatch.setattr(job.BenchmarkRun, "answers", lambda self, *_: [""] * len(self.order))
    monkeypatch.setattr(job.BenchmarkRun, "best_threads", lambda *_: 1)
    folder = run.folder / "transformers"
    folder.mkdir()
    (folder / "mine.txt").write_text("notes")
    status, printed = compress("prune", run.folder, "--format", "transformers", "--budget", 100)
    assert (status, printed.split(".")[0].strip()) == (0, "The 100-point budget was met and proved")
    assert units_removed(Plan.read(folder / "plan.json")) == {
        ("decoder.ffn", (0, 1, 2), "all", ("channels-1",)),
        ("encoder.ffn", (1, 2, 3), "all", ("channels-1",)),
    }
    assert '"d_ff": 21' in (folder / "config.json").read_text()
    card = (folder / "README.md").read_text()
    assert "CREATE TABLE product (name VARCHAR, price VARCHAR)" in card
    assert "| 72 | 63 |" in card
    assert (run.folder / "earlier/1/transformers/mine.txt").exists()
    assert not run.bundle.exists()
    assert all(str(run.folder.parent).encode() not in f.read_bytes() for f in folder.iterdir())


def test_a_plan_for_optimum_is_judged_beside_its_own_int8_export(
    run, compress, peers_python, monkeypatch
):
    monkeypatch.setattr(job.BenchmarkRun, "best_threads", lambda *_: 1)
    plan = run.folder / "mine.json"
    Plan(cuts=FINDINGS["heads-1"], refit=True).save(plan)
    options = ("--format", "optimum", "--peers", peers_python, "--plan", plan, "--budget", 100)
    assert compress("prune", run.folder, *options)[0] == 0
    result = ExportResult.read(run.folder / "optimum/export.json")
    systems = [(system.name, system.questions) for system in result.benchmark.systems]
    assert systems == [("pruned, in optimum", 4), ("optimum int8", 4)]
    assert "ORTModelForSeq2SeqLM" in (run.folder / "optimum/README.md").read_text()


@pytest.mark.parametrize(
    ("options", "plan", "message"),
    [
        (["optimum"], None, "make peers"),
        (["optimum", "--peers", "no/such/python"], None, "make peers"),
        (["transformers", "--constrained"], None, "--constrained is for a bundle"),
        (["optimum"], Plan(cuts=[*FINDINGS["heads-1"], Cut.caching(1)]), "cannot hold cut 2"),
        (["transformers"], Plan(cuts=FINDINGS["channels-1"]), "cannot hold cut 2"),
        (["transformers"], Plan(cuts=(), focus=Focus(tables=0.1, columns=0)), "a focus"),
    ],
)
def test_what_a_format_cannot_do_is_refused_and_nothing_is_written(
    run, compress, tmp_path, options, plan, message
):
    if plan:
        plan.save(tmp_path / "plan.json")
        options = [*options, "--plan", tmp_path / "plan.json"]
    before = set(run.folder.rglob("*"))
    status, _ = compress("prune", run.folder, "--format", *options)
    assert message in status
    assert set(run.folder.rglob("*")) == before
