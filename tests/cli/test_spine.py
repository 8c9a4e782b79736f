"""analyze, prune and the report, on the demo model and a few questions."""

import errno
import json
import shutil

import pytest
from peft import PrefixTuningConfig, get_peft_model
from transformers import T5ForConditionalGeneration

from compress import Translator
from compress.cli.main import app
from compress.cli.prune import MISSED
from compress.interventions import lab
from compress.pruning import ladder, search
from compress.pruning import verdict as proof
from compress.records.analysis import Analysis
from compress.records.cuts import Plan
from compress.records.manifest import Manifest
from compress.records.prune_result import Changed, PruneResult
from compress.records.run import Run
from compress.report.page import render
from tests import tiny

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The first two questions on each of four databases, and six to train on."""
    folder = shutil.copytree(tiny.DEMO_DATA, tmp_path_factory.mktemp("spine") / "data")
    for name, kept in (
        ("dev", lambda i: i < 100 and i % 25 < 2),
        ("train_spider", lambda i: i % 12 == 0),
    ):
        path = folder / f"{name}.json"
        path.write_text(
            json.dumps([q for i, q in enumerate(json.loads(path.read_text())) if kept(i)])
        )
    return folder


@pytest.fixture(scope="module")
def analyzed(data):
    arguments = ["--out", data.parent / "run", "--data", data, "--limit", 4]
    app(["analyze", *map(str, arguments)], standalone_mode=False)
    return Run(data.parent / "run")


@pytest.fixture
def run(analyzed, tmp_path):
    return Run(shutil.copytree(analyzed.folder, tmp_path / "run"))


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_analyze_covers_every_path_layer_and_head(analyzed):
    analysis = Analysis.read(analyzed.analysis)
    rows = analysis.studies["attention"].rows
    assert {cut.module for row in rows for cut in row.cuts} == {
        "encoder.self",
        "decoder.self",
        "decoder.cross",
    }
    assert {row.scope for row in rows} == {
        "low",
        "middle",
        "high",
        "all",
        *(f"layer {n}" for n in range(6)),
    }
    assert len(analysis.studies["heads"].rows) == 1 + 3 * 6 * 8
    assert all(row.choosing.questions + row.held_out.questions == 4 for row in rows)
    assert len(analysis.findings) == 2
    assert "not yet pruned" in analyzed.report.read_text()


def test_an_interrupted_analysis_keeps_and_resumes_its_work(data, tmp_path, monkeypatch, compress):
    arguments = ("analyze", "--data", data, "--out", tmp_path, "--limit", 4, "--studies", "fusion")
    generate, calls = lab.generate_under, []

    def interrupted(model, conditions, prompts):
        calls.append(len(conditions))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return generate(model, conditions, prompts)

    monkeypatch.setattr(lab, "generate_under", interrupted)
    assert compress(*arguments)[0] == 130
    assert compress(*arguments)[0] == 0
    assert calls == [1, 3, 3]


def test_other_settings_never_reuse_results(run, data, compress):
    before = run.analysis.read_bytes()
    assert (
        "The data differs" in compress("analyze", "--out", run.folder, "--data", tiny.DEMO_DATA)[0]
    )
    assert run.analysis.read_bytes() == before
    compress("analyze", "--out", run.folder, "--data", data, "--limit", 2, "--studies", "fusion")
    studies = Analysis.read(run.analysis).studies
    assert [studies[name].rows[0].whole.questions for name in ("fusion", "heads")] == [2, 4]


def test_a_prefix_tuned_model_is_analyzed_pruned_and_served(demo, data, tmp_path, compress):
    backbone = tmp_path / "backbone"
    demo.original.save_pretrained(backbone)
    demo.tokenizer.save_pretrained(backbone)
    config = PrefixTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=1)
    tuned = get_peft_model(T5ForConditionalGeneration.from_pretrained(backbone), config)
    tuned.prompt_encoder["default"].embedding.weight.data.mul_(0.01)
    tuned.save_pretrained(tmp_path / "prefix")
    arguments = ("--data", data, "--out", tmp_path / "run", "--limit", 2, "--studies", "fusion")
    assert compress("analyze", "--model", tmp_path / "prefix", *arguments)[0] == 0
    (tmp_path / "plan.json").write_text(
        '{"cuts": [{"module": "decoder.self", "layers": [5], "heads": [0]}]}'
    )
    status, printed = compress(
        "prune", tmp_path / "run", "--plan", tmp_path / "plan.json", "--budget", 99
    )
    assert (status, "learned prefix" in " ".join(printed.split())) == (0, True)
    assert "book" in Translator(tmp_path / "run/bundle").translate("How many books?", tiny.LIBRARY)


def test_a_model_never_tuned_for_sql_is_stopped(data, tmp_path, compress):
    model = tiny.saved("1.0", tmp_path)
    status, _ = compress("analyze", "--model", model, "--data", data, "--out", tmp_path / "run")
    assert "every cut would look free" in status


def test_prune_from_search_to_report(run, compress, monkeypatch):
    monkeypatch.setattr(ladder, "SAVINGS", {"cpu": (0.12,)})
    monkeypatch.setattr(search, "FOCUS_QUESTIONS", 1)
    status, printed = compress("prune", run.folder, "--budget", 60)
    first, plan = PruneResult.read(run.proof), Plan.read(run.plan)
    assert status == 0
    assert printed.strip().startswith("The 60-point budget was met")
    assert plan.cuts
    assert first.focus.kept <= first.focus.tokens
    assert first.pruned_parameters < first.clean_parameters
    assert [system.questions for system in first.benchmark.systems] == [4, 4, 4]
    assert Translator(run.bundle).translate("How many books?", tiny.LIBRARY).endswith("from book")
    weights = (run.bundle / "weights.bin").read_bytes()

    changed = Changed(
        question=HOSTILE, database=HOSTILE, gold="", clean="", pruned=HOSTILE, fixed=False
    )
    page = render(run.read_analysis(), first.model_copy(update={"changed": (changed,)}))
    assert HOSTILE not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "http://" not in page and "https://" not in page
    order = [
        "budget was met",
        "each attention path",
        "The plan",
        "paper's cuts",
        "The baseline beside the bundle",
        "against the share answered",
    ]
    assert sorted(order, key=page.index) == order

    manifest = Manifest.of(run.bundle)
    assert (manifest.verdict, manifest.decoding.constrained) == (first.verdict, True)
    assert manifest.confidence and first.focus.change and not first.pruned_nothing
    for file in (*run.bundle.iterdir(), *run.folder.glob("[!.]*.*")):
        assert str(run.folder.parents[1]).encode() not in file.read_bytes()
        assert str(tiny.DEMO).encode() not in file.read_bytes()
    assert "quotes the data" in run.report.read_text()
    first.model_copy(update={"changed": (changed,)}).write(run.proof)
    assert compress("report", run.folder, "--no-text")[0] == 0
    assert not any(text in run.report.read_text() for text in ("alert(1)", "library", "book"))

    (run.bundle / "notes.txt").write_text("mine")
    assert compress("prune", run.folder, "--budget", 60)[0] == 0
    assert not (run.folder / "earlier").exists()

    costly = run.folder / first.famous_cuts[-1].plan_file
    with monkeypatch.context() as patch:
        patch.setattr(proof, "_race", full_disk)
        assert "No space left" in compress("prune", run.folder, "--plan", costly)[0]
    assert (run.bundle / "weights.bin").read_bytes() == weights

    status, printed = compress("prune", run.folder, "--plan", costly)
    assert status == MISSED
    assert printed.strip().startswith("The 1-point budget was missed")
    assert all(own.errors for own in PruneResult.read(run.proof).changed if not own.fixed)
    assert all(cut.taken for cut in PruneResult.read(run.proof).famous_cuts)
    assert (run.folder / "earlier/1/bundle/weights.bin").read_bytes() == weights
    assert (run.bundle / "notes.txt").read_text() == "mine"


def test_a_gpu_plan_removes_whole_sublayers_and_no_cpu_time_is_called_a_gpus(
    run, compress, monkeypatch
):
    monkeypatch.setattr(ladder, "SAVINGS", {"cuda": (0.03,)})
    assert compress("prune", run.folder, "--target", "cuda", "--budget", 100)[0] == 0
    plan, result = Plan.read(run.plan), PruneResult.read(run.proof)
    assert (plan.target, plan.precision) == ("cuda", "fp16")
    assert {kept.for_question / kept.of for kept in result.kept} == {0, 1}
    assert result.benchmark.machine.startswith("CPU")


def test_healed_weights_serve_a_later_search(run, compress, monkeypatch):
    monkeypatch.setattr(ladder, "HEALED_SAVINGS", {"cpu": {0.2: 1}})
    with monkeypatch.context() as patch:
        patch.setattr("compress.pruning.job.prove", full_disk)
        compress("prune", run.folder, "--heal", 0.03, "--budget", 100)
    assert compress("prune", run.folder, "--budget", 100, "--baselines")[0] == 0
    assert (run.healed / f"{Plan.read(run.plan).healed}.safetensors").exists()
    assert [own.name for own in PruneResult.read(run.proof).baselines] == [
        "magnitude",
        "random",
        "layer dropping",
    ]
    assert PruneResult.read(run.proof).healed_baseline.pruned.questions == 4


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ('{"cuts": [', "not valid"),
        ('{"cuts": [{"module": "encoder.self", "layer": [0]}]}', "cuts.0.layer"),
        ('{"cuts": [{"module": "encoder.self", "layers": [6]}]}', "has layers 0 to 5"),
        ('{"cuts": [{"module": "decoder.ffn", "layers": [0], "heads": [1]}]}', "has no heads"),
        ('{"cuts": [], "healed": "../elsewhere"}', "healed"),
        ('{"cuts": [], "healed": "gone"}', "Cannot read the healed weights"),
        ('{"format_version": 7, "cuts": []}', "Upgrade compress"),
    ],
)
def test_a_damaged_plan_is_named(run, compress, tmp_path, plan, message):
    (tmp_path / "plan.json").write_text(plan)
    assert message in compress("prune", run.folder, "--plan", tmp_path / "plan.json")[0]
    assert not run.bundle.exists()


def test_two_commands_never_work_in_one_run(run, compress):
    with run.locked():
        assert "Another command" in compress("prune", run.folder)[0]
