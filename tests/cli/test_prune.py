"""From findings to a checked bundle, on the demo model and a few questions."""

import errno
import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout
from typing import NamedTuple

import pytest

import analyses
from compress import Translator
from compress.cli.main import app
from compress.cli.prune import MISSED
from compress.interventions.fitting import sensitivity
from compress.pruning import healed_ladder, job
from compress.records.cuts import CONSTRAINED, Plan, merged
from compress.records.manifest import Manifest
from compress.records.prune_result import PruneResult
from compress.records.run import Run
from compress.report import page
from compress.runtime import cuda_backend
from tests import tiny
from tests.cli.short_runs import few_questions, leave_out_timings, short_orders


@pytest.fixture(scope="module", autouse=True)
def short():
    with short_orders():
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return few_questions(tmp_path_factory.mktemp("prune") / "data")


class FirstPrune(NamedTuple):
    run: Run
    printed: str


@pytest.fixture(scope="module")
def first_prune(data):
    """Its analysis has no findings, like those of releases before 0.5."""
    run = Run(data.parent / "run")
    arguments = ["--out", run.folder, "--data", data, "--limit", 2, "--studies", "states"]
    app(["analyze", *map(str, arguments)], standalone_mode=False)
    assert not run.read_analysis().cut_findings
    with redirect_stdout(io.StringIO()) as printed:
        status = app(["prune", str(run.folder), "--budget", "100"], standalone_mode=False)
    assert not status
    return FirstPrune(run, printed.getvalue())


def share(source, destination):
    """Links the journal's large files, which are never written in place."""
    (os.link if source.endswith(".safetensors") else shutil.copy2)(source, destination)


@pytest.fixture
def pruned(first_prune, tmp_path):
    """A copy of the pruned run. Its journal saves a later `prune` much of its work."""
    return Run(shutil.copytree(first_prune.run.folder, tmp_path / "run", copy_function=share))


@pytest.fixture
def untimed(monkeypatch):
    leave_out_timings(monkeypatch)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_prune_from_search_to_bundle(first_prune):
    run, printed = first_prune
    result = PruneResult.read(run.proof)
    assert printed.strip().startswith("The 100-point budget was met")
    assert "Nothing was pruned" not in printed
    assert Plan.read(run.plan).cuts
    (chosen,) = (rung for rung in result.ladder if rung.chosen)
    assert Plan.read(run.folder / chosen.plan_file) == Plan.read(run.plan)
    assert "attention heads" in {part.name for part in result.parts}
    assert result.focus.kept <= result.focus.tokens
    assert result.pruned_parameters < result.clean_parameters
    assert [system.questions for system in result.benchmark.systems] == [4, 4, 4]
    assert Translator(run.bundle).translate("How many books?", tiny.LIBRARY).endswith("from book")

    manifest = Manifest.of(run.bundle)
    assert (manifest.verdict, manifest.decoding.constrained) == (result.verdict, True)
    assert manifest.confidence and result.focus.change and not result.pruned_nothing
    for file in (*run.bundle.iterdir(), *run.folder.glob("[!.]*.*")):
        assert str(run.folder.parents[1]).encode() not in file.read_bytes()
        assert str(tiny.DEMO).encode() not in file.read_bytes()


def test_each_cut_is_exactly_what_its_evidence_measured(first_prune):
    analysis = first_prune.run.read_analysis()
    findings = {finding.id: finding for finding in analysis.cut_findings}
    assert len(findings) == len(analysis.cut_findings)
    assert set(analysis.studies) == {"states", "redundancy"}
    plan = Plan.read(first_prune.run.plan)
    assert plan.focus in [finding.focus for finding in findings.values()]
    for cut in plan.cuts:
        measured = merged(each for name in cut.evidence for each in findings[name].cuts)
        assert cut.model_copy(update={"evidence": None}) in measured
    for finding in findings.values():
        assert finding.alone.low <= finding.alone.value <= finding.alone.high


def test_analyze_says_what_can_go(pruned, compress):
    status, printed = compress(
        "analyze", "--out", pruned.folder, "--limit", 2, "--studies", "redundancy"
    )
    assert (status, "What can go" in printed, " heads: " in printed) == (0, True, True)


def test_the_held_out_gold_queries_change_neither_plan_nor_confidence(
    first_prune, data, tmp_path, compress
):
    subject = first_prune.run.read_analysis().subject
    relabelled = shutil.copytree(data, tmp_path / "data")
    rows = json.loads((relabelled / "dev.json").read_text())
    for database in subject.held_out_databases:
        first, second = (row for row in rows if row["db_id"] == database)
        first["query"], second["query"] = second["query"], first["query"]
    (relabelled / "dev.json").write_text(json.dumps(rows))

    run = Run(tmp_path / "run")
    arguments = ("--data", relabelled, "--limit", 2, "--studies", "redundancy")
    assert compress("analyze", "--out", run.folder, *arguments)[0] == 0
    assert run.read_analysis().cut_findings == first_prune.run.read_analysis().cut_findings
    assert run.read_analysis().subject.data_fingerprint != subject.data_fingerprint
    config = job.PruneConfig(
        plan=None,
        target="cpu",
        decoding=CONSTRAINED,
        runs_on="cpu",
        budget=100,
        healing_minutes=0,
        baselines=False,
    )
    prune_job = job.PruneJob(
        analyses.open_lab(data=relabelled, limit=2, work=run.work), run, config
    )
    choice = prune_job.choose()
    bundle = prune_job.export(choice)

    assert choice.plan == Plan.read(first_prune.run.plan)
    assert Manifest.of(bundle).confidence == Manifest.of(first_prune.run.bundle).confidence
    # So wide a budget takes any rung, so what a tighter one would go by is compared too.
    first_ladder = PruneResult.read(first_prune.run.proof).ladder
    for tried, rung in zip(choice.tried, first_ladder, strict=True):
        assert (tried.trial.change, tried.trial.divergence) == (rung.change, rung.divergence)


def test_a_result_is_only_replaced_by_another_that_was_checked(
    pruned, compress, monkeypatch, untimed
):
    weights = (pruned.bundle / "weights.bin").read_bytes()
    (pruned.bundle / "notes.txt").write_text("mine")
    costly = pruned.folder / PruneResult.read(pruned.proof).famous_cuts[-1].plan_file
    assert compress("prune", pruned.folder, "--budget", 100)[0] == 0
    assert not (pruned.folder / "earlier").exists()

    with monkeypatch.context() as patch:
        patch.setattr(job, "benchmark_held_out", full_disk)
        assert "No space left" in compress("prune", pruned.folder, "--plan", costly)[0]
    assert (pruned.bundle / "weights.bin").read_bytes() == weights

    status, printed = compress("prune", pruned.folder, "--plan", costly)
    result = PruneResult.read(pruned.proof)
    assert status == MISSED
    assert printed.strip().startswith("The 1-point budget was missed")
    assert all(answer.errors for answer in result.changed if not answer.fixed)
    assert (pruned.folder / "earlier/1/bundle/weights.bin").read_bytes() == weights
    assert (pruned.bundle / "notes.txt").read_text() == "mine"


def test_the_report_ties_each_cut_to_a_finding_and_its_commands_run(
    pruned, compress, monkeypatch, untimed
):
    contents = page.read(pruned)
    assert contents.plan and all(cut.removal.finding for cut in contents.cuts)
    assert (pruned.folder / "report.md").exists()
    monkeypatch.chdir(pruned.folder)
    printed = re.findall(r'data-command="compress (prune [^"]+)"', pruned.report.read_text())
    assert compress(*printed[0].split())[0] in (0, MISSED)


def test_prune_says_so_when_no_cut_fits_the_budget(pruned, compress, untimed):
    analysis = pruned.read_analysis()
    without_foci = tuple(finding for finding in analysis.cut_findings if not finding.focus)
    analysis.model_copy(update={"cut_findings": without_foci}).write(pruned.analysis)
    _, printed = compress("prune", pruned.folder, "--budget", 0)
    result = PruneResult.read(pruned.proof)
    assert result.pruned_parameters == result.clean_parameters
    assert "Nothing was pruned" in printed
    assert "Nothing was pruned" in pruned.report.read_text()


def test_a_gpu_plan_removes_whole_sublayers_and_no_cpu_time_is_called_a_gpus(
    pruned, compress, monkeypatch, untimed
):
    monkeypatch.setattr(sensitivity, "measure", full_disk)  # Nothing is ranked again.
    monkeypatch.setattr(cuda_backend, "_BATCH_SIZES", (1, 4))
    monkeypatch.setattr(cuda_backend.CudaBackend, "batch", 4)
    assert compress("prune", pruned.folder, "--target", "cuda", "--budget", 100)[0] == 0
    plan, result = Plan.read(pruned.plan), PruneResult.read(pruned.proof)
    assert (plan.target, plan.precision) == ("cuda", "fp16")
    assert {kept.for_question / kept.of for kept in result.kept} == {0, 1}
    assert result.benchmark.machine.startswith("CPU")


def test_healed_weights_serve_a_later_search(pruned, compress, monkeypatch, untimed):
    monkeypatch.setattr(healed_ladder, "STAGES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(job, "prove", full_disk)
        compress("prune", pruned.folder, "--heal", 0.03, "--budget", 100)
    assert compress("prune", pruned.folder, "--budget", 100, "--baselines")[0] == 0
    result = PruneResult.read(pruned.proof)
    assert (pruned.healed / f"{Plan.read(pruned.plan).healed}.safetensors").exists()
    assert [method.name for method in result.baselines] == ["magnitude", "Taylor", "layer dropping"]
    assert result.healed_baseline.pruned.questions == 4


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ('{"cuts": [', "not valid"),
        ('{"cuts": [{"module": "encoder.self", "layer": [0]}]}', "cuts.0.layer"),
        ('{"cuts": [{"module": "encoder.self", "layers": [6]}]}', "has layers 0 to 5"),
        ('{"cuts": [{"module": "decoder.ffn", "layers": [0], "heads": [1]}]}', "has no heads"),
        ('{"cuts": [{"module": "encoder.self", "layers": [1], "kind": "drop"}]}', "its tokens"),
        ('{"cuts": [], "healed": "../elsewhere"}', "healed"),
        ('{"cuts": [], "healed": "gone"}', "Cannot read the healed weights"),
        ('{"format_version": 7, "cuts": []}', "Upgrade compress"),
    ],
)
def test_a_damaged_plan_is_named(pruned, compress, tmp_path, plan, message):
    (tmp_path / "plan.json").write_text(plan)
    assert message in compress("prune", pruned.folder, "--plan", tmp_path / "plan.json")[0]
    assert not (pruned.folder / "earlier").exists()


def test_two_commands_never_work_in_one_run(first_prune, compress):
    with first_prune.run.locked():
        assert "Another command" in compress("prune", first_prune.run.folder)[0]
