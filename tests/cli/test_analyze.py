"""analyze's brief studies, on the demo model and a few questions."""

import json
import shutil

import pytest
from peft import PrefixTuningConfig, get_peft_model
from transformers import T5ForConditionalGeneration

import analyses
from compress import Translator
from compress.bench import backends
from compress.cli.main import app
from compress.interventions import lab
from compress.model.inference import generation
from compress.records.analysis import Analysis, Study
from compress.records.run import Run
from tests import tiny
from tests.cli.short_runs import few_questions, leave_out_timings


@pytest.fixture(scope="module", autouse=True)
def short_answers():
    """A corrupted model writes on to the limit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generation, "MAX_NEW_TOKENS", 48)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return few_questions(tmp_path_factory.mktemp("analyze") / "data")


@pytest.fixture(scope="module")
def analyzed(data):
    arguments = ["--out", data.parent / "run", "--data", data, "--limit", 4]
    with pytest.MonkeyPatch.context() as patch:  # test_prune.py runs that study.
        patch.setattr(analyses, "find_cuts", lambda _: (Study(), ()))
        app(["analyze", *map(str, arguments)], standalone_mode=False)
    return Run(data.parent / "run")


@pytest.fixture
def run(analyzed, tmp_path):
    return Run(shutil.copytree(analyzed.folder, tmp_path / "run"))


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


def test_a_prefix_tuned_model_is_analyzed_pruned_and_served(
    demo, data, tmp_path, compress, monkeypatch
):
    blocked_by_prefix = backends.blocked_by_prefix
    leave_out_timings(monkeypatch)
    monkeypatch.setattr(backends, "blocked_by_prefix", blocked_by_prefix)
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
    arguments = ("analyze", "--model", model, "--data", data, "--out", tmp_path / "run")
    assert "fits no known input layout" in compress(*arguments)[0]
    assert "every cut would look free" in compress(*arguments, "--input-format", "picard")[0]


def test_with_a_test_split_plans_are_chosen_on_all_of_dev(data, tmp_path):
    folder = shutil.copytree(data, tmp_path / "data")
    (folder / "test.json").write_text(
        json.dumps(json.loads((data / "train_spider.json").read_text()))
    )
    without, with_test = (analyses.open_lab(data=each) for each in (data, folder))
    assert (with_test.choosing, with_test.held_out) == ([*range(8)], [*range(8, 14)])
    assert with_test.sample() == with_test.choosing
    # A run of a release that left the test split out must still know its data.
    assert with_test.subject.data_fingerprint == without.subject.data_fingerprint
