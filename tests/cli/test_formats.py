"""`prune --format`, from a tiny model's findings to a folder with its card."""

import pytest

import analyses
from analyses.redundancy import order
from compress.bench import backends
from compress.export.stock import writer as stock
from compress.model.checkpoints.loading import load
from compress.model.surgery import prune
from compress.pruning.candidates import candidate_cuts
from compress.pruning.formats import job
from compress.pruning.formats.limits import check_plan
from compress.pruning.measuring import builder
from compress.records.analysis import Analysis
from compress.records.cuts import Cut, Focus, Plan
from compress.records.export_result import ExportResult
from compress.records.run import Run
from tests import tiny
from tests.cli.short_runs import few_questions

A_HEAD = Cut(module="decoder.cross", layers=[0], heads=[1])
FOR_SCHEMA = Cut(module="encoder.ffn", layers=[0], channels=[1], queries="S")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A random model would not pass `analyze`, so its run is made up."""
    monkeypatch.setattr(builder, "_RANGE_QUESTIONS", 4)
    monkeypatch.setitem(backends._LIMIT, "limit", 4)
    model, data = tiny.saved("1.0", tmp_path), few_questions(tmp_path / "data")
    run = Run(tmp_path / "run")
    lab = analyses.open_lab(model, data, 2, run.work, "create-table")
    run.folder.mkdir(exist_ok=True)
    Analysis(subject=lab.subject, limit=2).write(run.analysis)
    run.write_sources(str(model), data)
    return run


@pytest.mark.parametrize("library", ["optimum", "transformers"])
def test_each_finding_for_a_library_is_one_that_its_files_can_hold(run, tmp_path, library):
    sources = run.read_sources()
    lab = analyses.open_lab(sources.model, sources.data, 2, run.work, "create-table")
    depths = candidate_cuts(analyses.find_cuts_for(lab, library), library).depths
    assert depths[-1].saving >= order.MAX_SAVING[library]
    for depth in depths:
        check_plan(Plan(cuts=depth.cuts), library)
    if library == "transformers":  # Nothing is left as a mask.
        pruned = prune(lab.model, depths[-1].cuts)
        stock.export(pruned, lab.checkpoint, tmp_path / "stock")
        assert load(str(tmp_path / "stock")).model.parameters == pruned.parameters


def test_the_search_for_transformers_gives_a_card_with_its_evidence(run, compress, monkeypatch):
    # Each trial starts transformers in a process, and a random model's accuracy tells nothing.
    monkeypatch.setattr(job.BenchmarkRun, "answers", lambda self, *_: [""] * len(self.order))
    monkeypatch.setattr(job.BenchmarkRun, "best_threads", lambda *_: 1)
    folder = run.folder / "transformers"
    folder.mkdir()
    (folder / "mine.txt").write_text("notes")
    status, printed = compress("prune", run.folder, "--format", "transformers", "--budget", 100)
    assert (status, printed.split(".")[0].strip()) == (0, "The 100-point budget was met and proved")
    evidence = {name for cut in Plan.read(folder / "plan.json").cuts for name in cut.evidence}
    assert evidence == {each.id for each in ExportResult.read(folder / "export.json").findings}
    card = (folder / "README.md").read_text()
    assert "CREATE TABLE product (name VARCHAR, price VARCHAR)" in card
    assert evidence and all(f"| {name} |" in card for name in evidence)
    assert (run.folder / "earlier/1/transformers/mine.txt").exists()
    assert not run.bundle.exists()
    assert all(str(run.folder.parent).encode() not in f.read_bytes() for f in folder.iterdir())


def test_a_plan_for_optimum_is_judged_beside_its_own_int8_export(
    run, compress, peers_python, monkeypatch
):
    monkeypatch.setattr(job.BenchmarkRun, "best_threads", lambda *_: 1)
    plan = run.folder / "mine.json"
    Plan(cuts=[A_HEAD], refit=True).save(plan)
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
        (["optimum"], Plan(cuts=[A_HEAD, Cut.caching(1)]), "cannot hold cut 2"),
        (["transformers"], Plan(cuts=[A_HEAD, FOR_SCHEMA]), "cannot hold cut 2"),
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
