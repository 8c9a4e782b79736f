"""analyze, prune and the report, on the demo model and a few questions."""

import errno
import io
import json
import shutil
from contextlib import contextmanager, redirect_stdout
from typing import NamedTuple, get_args

import pytest
from peft import PrefixTuningConfig, get_peft_model
from transformers import T5ForConditionalGeneration

import analyses
from compress import Translator
from compress.bench import backends
from compress.cli.main import app
from compress.cli.prune import MISSED
from compress.interventions import lab
from compress.pruning import job, plans
from compress.pruning.measuring.timing import Timer
from compress.pruning.ranking import costs
from compress.records.analysis import Analysis
from compress.records.cuts import CONSTRAINED, Module, Plan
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
    for name, keep in (
        ("dev", lambda index: index < 100 and index % 25 < 2),
        ("train_spider", lambda index: index % 12 == 0),
    ):
        path = folder / f"{name}.json"
        rows = json.loads(path.read_text())
        path.write_text(json.dumps([row for index, row in enumerate(rows) if keep(index)]))
    return folder


@pytest.fixture(scope="module")
def analyzed(data):
    arguments = ["--out", data.parent / "run", "--data", data, "--limit", 4]
    app(["analyze", *map(str, arguments)], standalone_mode=False)
    return Run(data.parent / "run")


@pytest.fixture
def run(analyzed, tmp_path):
    return Run(shutil.copytree(analyzed.folder, tmp_path / "run"))


def fixed_unit_times(shape, base, milliseconds):
    """Measured times differ between runs, and the plan with them."""
    return {module: 1 / (shape.layers(module) * shape.units(module)) for module in get_args(Module)}


@contextmanager
def short_focused_search():
    """One rung, with a focus. The same data always gives the same plan."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "SAVINGS", {"cpu": (0.12,)})
        patch.setattr(plans, "MIN_QUESTIONS_TO_FOCUS", 1)
        patch.setattr(costs, "unit_times", fixed_unit_times)
        yield


class FirstPrune(NamedTuple):
    run: Run
    printed: str


@pytest.fixture(scope="module")
def first_prune(analyzed):
    run = Run(shutil.copytree(analyzed.folder, analyzed.folder.with_name("pruned")))
    with short_focused_search(), redirect_stdout(io.StringIO()) as printed:
        status = app(["prune", str(run.folder), "--budget", "60"], standalone_mode=False)
    assert not status
    return FirstPrune(run, printed.getvalue())


@pytest.fixture
def pruned(first_prune, tmp_path):
    """A copy of the pruned run. Its journal saves a later `prune` much of its work."""
    return Run(shutil.copytree(first_prune.run.folder, tmp_path / "run"))


@pytest.fixture
def untimed(monkeypatch):
    """Leaves out the slowest timings: plans side by side, and transformers."""
    monkeypatch.setattr(Timer, "milliseconds", lambda self, plans: [1.0] * len(plans))
    monkeypatch.setattr(backends, "blocked_by_prefix", lambda _: {"transformers": "It is slow."})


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
    generate, calls = lab.generate_under_cuts, []

    def interrupted(model, conditions, prompts):
        calls.append(len(conditions))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return generate(model, conditions, prompts)

    monkeypatch.setattr(lab, "generate_under_cuts", interrupted)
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


def test_prune_from_search_to_bundle(first_prune):
    run, printed = first_prune
    result = PruneResult.read(run.proof)
    assert printed.strip().startswith("The 60-point budget was met")
    assert "Nothing was pruned" not in printed
    assert Plan.read(run.plan).cuts
    assert [rung.name for rung in result.ladder if rung.chosen] == ["12% cut, focused"]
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


def test_the_report_escapes_the_data_and_can_leave_it_out(pruned, compress):
    changed = Changed(
        question=HOSTILE, database=HOSTILE, gold="", clean="", pruned=HOSTILE, fixed=False
    )
    result = PruneResult.read(pruned.proof).model_copy(update={"changed": (changed,)})
    page = render(pruned.read_analysis(), result)
    assert HOSTILE not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "http://" not in page and "https://" not in page
    order = [
        "budget was met",
        "each attention path",
        "The plan</h2>",
        "paper's cuts",
        "The baseline beside the bundle",
        "against the share answered",
    ]
    assert sorted(order, key=page.index) == order

    assert "quotes the data" in pruned.report.read_text()
    result.write(pruned.proof)
    assert compress("report", pruned.folder, "--no-text")[0] == 0
    assert not any(text in pruned.report.read_text() for text in ("alert(1)", "library", "book"))


def test_the_held_out_gold_queries_change_neither_plan_nor_confidence(
    first_prune, data, tmp_path, compress, monkeypatch
):
    subject = first_prune.run.read_analysis().subject
    relabelled = shutil.copytree(data, tmp_path / "data")
    rows = json.loads((relabelled / "dev.json").read_text())
    for database in subject.held_out_databases:
        first, second = (row for row in rows if row["db_id"] == database)
        first["query"], second["query"] = second["query"], first["query"]
    (relabelled / "dev.json").write_text(json.dumps(rows))

    run = Run(tmp_path / "run")
    monkeypatch.setattr(analyses, "BRIEF", ("attention", "heads"))  # All that the search reads.
    assert compress("analyze", "--out", run.folder, "--data", relabelled, "--limit", 4)[0] == 0
    assert run.read_analysis().subject.data_fingerprint != subject.data_fingerprint
    config = job.PruneConfig(
        plan=None,
        target="cpu",
        decoding=CONSTRAINED,
        runs_on="cpu",
        budget=60,
        healing_minutes=0,
        baselines=False,
    )
    prune_job = job.PruneJob(
        analyses.open_lab(data=relabelled, limit=4, work=run.work), run, config
    )
    with short_focused_search():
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
    with short_focused_search():
        assert compress("prune", pruned.folder, "--budget", 60)[0] == 0
    assert not (pruned.folder / "earlier").exists()

    costly = pruned.folder / PruneResult.read(pruned.proof).famous_cuts[-1].plan_file
    with monkeypatch.context() as patch:
        patch.setattr(job, "benchmark_held_out", full_disk)
        assert "No space left" in compress("prune", pruned.folder, "--plan", costly)[0]
    assert (pruned.bundle / "weights.bin").read_bytes() == weights

    status, printed = compress("prune", pruned.folder, "--plan", costly)
    result = PruneResult.read(pruned.proof)
    assert status == MISSED
    assert printed.strip().startswith("The 1-point budget was missed")
    assert all(answer.errors for answer in result.changed if not answer.fixed)
    assert all(cut.taken for cut in result.famous_cuts)
    assert (pruned.folder / "earlier/1/bundle/weights.bin").read_bytes() == weights
    assert (pruned.bundle / "notes.txt").read_text() == "mine"


def test_prune_says_so_when_no_cut_fits_the_budget(pruned, compress, monkeypatch, untimed):
    monkeypatch.setattr(plans, "SAVINGS", {"cpu": (0.12,)})
    _, printed = compress("prune", pruned.folder, "--budget", 0)
    result = PruneResult.read(pruned.proof)
    assert [rung.name for rung in result.ladder] == ["no cuts", "12% cut"]
    assert result.pruned_parameters == result.clean_parameters
    assert "Nothing was pruned" in printed
    assert "Nothing was pruned" in pruned.report.read_text()


def test_a_gpu_plan_removes_whole_sublayers_and_no_cpu_time_is_called_a_gpus(
    pruned, compress, monkeypatch, untimed
):
    monkeypatch.setattr(plans, "SAVINGS", {"cuda": (0.03,)})
    assert compress("prune", pruned.folder, "--target", "cuda", "--budget", 100)[0] == 0
    plan, result = Plan.read(pruned.plan), PruneResult.read(pruned.proof)
    assert (plan.target, plan.precision) == ("cuda", "fp16")
    assert {kept.for_question / kept.of for kept in result.kept} == {0, 1}
    assert result.benchmark.machine.startswith("CPU")


def test_healed_weights_serve_a_later_search(pruned, compress, monkeypatch, untimed):
    monkeypatch.setattr(plans, "HEALED_SAVINGS", {"cpu": {0.2: 1}})
    with monkeypatch.context() as patch:
        patch.setattr(job, "prove", full_disk)
        compress("prune", pruned.folder, "--heal", 0.03, "--budget", 100)
    assert compress("prune", pruned.folder, "--budget", 100, "--baselines")[0] == 0
    result = PruneResult.read(pruned.proof)
    assert (pruned.healed / f"{Plan.read(pruned.plan).healed}.safetensors").exists()
    assert [method.name for method in result.baselines] == ["magnitude", "random", "layer dropping"]
    assert result.healed_baseline.pruned.questions == 4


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
