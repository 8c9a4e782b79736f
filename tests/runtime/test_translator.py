import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from onnxruntime import InferenceSession, SessionOptions, get_available_providers

from compress import CompressError, CompressWarning, Translator
from compress.data.dataset import load_split
from compress.data.sampling import sample
from compress.db.database import Database
from compress.decoding.pipeline import EngineOptions
from compress.model.inference.backend import checkpoint_pipeline
from compress.model.surgery import prune
from compress.records.cuts import Cut
from compress.records.manifest import DECODER_GRAPH
from compress.runtime import cores, cpu
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import Engine
from compress.runtime.sessions import Session, nodes_elsewhere
from tests import tiny

ALL_EXAMPLES = load_split(tiny.DEMO_DATA)
EXAMPLES = [ALL_EXAMPLES[index] for index in sample(ALL_EXAMPLES, 18)]
QUESTIONS = [example.question for example in ALL_EXAMPLES[:8]]


@pytest.fixture(scope="module")
def translator(bundle):
    return Translator(bundle)


@pytest.fixture(scope="module")
def fp32_bundle(export_demo):
    return export_demo("fp32")


@pytest.fixture(scope="module")
def baseline_answers(demo):
    pipeline = checkpoint_pipeline(demo, EngineOptions(literals=True))
    requests = [(example.question, example.database, None) for example in EXAMPLES]
    return [outcome.sql for outcome in pipeline.answer_many(requests, 1)]


def answers(folder, **options):
    engine = Engine(folder, 1, EngineOptions(**options))
    return [engine.answer(example.question, example.database).sql for example in EXAMPLES]


def create(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def test_drafts_never_change_the_greedy_answer_in_fp32(fp32_bundle, baseline_answers):
    assert answers(fp32_bundle, shortlist=False) == baseline_answers


def test_int8_keeps_most_answers_despite_t5s_outliers(bundle, baseline_answers):
    same = sum(
        a == b for a, b in zip(answers(bundle, shortlist=False), baseline_answers, strict=True)
    )
    assert same >= 2 / 3 * len(EXAMPLES)


def test_drafts_save_steps(bundle, monkeypatch):
    engine, steps = Engine(bundle, 1), []
    run = engine.graphs.decoder.run
    monkeypatch.setattr(engine.graphs.decoder, "run", lambda inputs: steps.append(1) or run(inputs))
    tokens = sum(
        len(engine.vocabulary.encode(engine.answer(e.question, e.database).sql)) for e in EXAMPLES
    )
    assert len(steps) < tokens / 2


@pytest.mark.parametrize(
    "question",
    [
        "How many singers are French?",
        "List the names of singers from the United States.",
        "Show line 1 and line 2 of every singer.",
    ],
)
def test_the_shortlist_holds_for_tokens_that_the_input_lacks(fp32_bundle, question, tmp_path):
    path = create(tmp_path / "music.sqlite", "CREATE TABLE singer (name, country, line_1, line_2)")
    whole = Engine(fp32_bundle, 1, EngineOptions(shortlist=False)).answer(question, path).sql
    assert Translator(fp32_bundle).translate(question, path) == whole


@pytest.mark.parametrize(("words", "operator"), [("fewer than", " < "), ("at most", " <= ")])
def test_less_than_appears_in_the_sql(translator, words, operator):
    sql = translator.translate(f"List the titles of books with {words} 200 pages.", tiny.LIBRARY)
    assert f"pages{operator}200" in sql


def test_threads_and_batches_give_the_same_answers(translator):
    alone = [translator.translate(question, tiny.LIBRARY) for question in QUESTIONS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(translator.translate, QUESTIONS, [tiny.LIBRARY] * 8)) == alone
    assert translator.translate_many(QUESTIONS, str(tiny.LIBRARY)) == alone


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_caches_follow_the_databases_content(translator, tmp_path, mode):
    question = "What is the average age?"
    first = create(tmp_path / "a" / "x.db", f"PRAGMA journal_mode = {mode}; CREATE TABLE dog (age)")
    second = create(tmp_path / "b" / "x.db", "CREATE TABLE horse (age)")
    with closing(sqlite3.connect(first)) as writer:
        assert "dog" in translator.translate(question, first)
        assert "horse" in translator.translate(question, second)
        writer.executescript("ALTER TABLE dog RENAME TO cat")
        assert "cat" in translator.translate(question, first)


def test_the_schema_cache_is_bounded_and_changes_no_answer(demo, export_demo, monkeypatch):
    cut = Cut(module="encoder.self", layers=[0, 1], queries="S", keys="T")
    folder = export_demo("int8", prune(demo.model, [cut]))
    expected = answers(folder)
    monkeypatch.setattr(cpu, "SCHEMA_CACHE_BYTES", 2**20)
    engine = Engine(folder, 1)
    assert [engine.answer(e.question, e.database).sql for e in EXAMPLES[::-1]] == expected[::-1]
    assert 0 < engine.graphs.cached_schema.cache_info().currsize <= 2**20


def test_an_answer_that_never_ends_is_cut_off_and_flagged(demo, export_demo):
    # No token has this row of the output layer, so it is never chosen.
    endless = export_demo("int8", replace(demo.model, end=32127))
    with pytest.warns(CompressWarning, match=r"cut off at \d+ tokens"):
        Translator(endless).translate(QUESTIONS[0], tiny.LIBRARY)


def test_a_long_schema_keeps_the_tables_that_matter_and_says_so(translator, tmp_path):
    others = "".join(f"CREATE TABLE log_{n} (entry_id, written_at, payload);" for n in range(60))
    path = create(tmp_path / "long.db", others + "CREATE TABLE dog (name, age)")
    with pytest.warns(CompressWarning, match="over 512 tokens.*log_"):
        assert (
            translator.translate("What is the average age of dogs?", path)
            == "select avg(age) from dog"
        )


def test_odd_names_and_values_give_sql_that_runs(translator, tmp_path):
    path = create(
        tmp_path / "shop.db",
        """CREATE TABLE "order" (city, "group");
        INSERT INTO "order" VALUES ('Łódź', 'a'), ('Oslo', 'b')""",
    )
    sql = translator.translate("What is the group of the order in the city Łódź?", path)
    assert Database(path).run(sql).rows == [("a",)]


def test_a_mistyped_database_is_an_error_and_no_file(translator, tmp_path):
    with pytest.raises(CompressError, match="no database file"):
        translator.translate("How many?", tmp_path / "typo.sqlite")
    assert not list(tmp_path.iterdir())


def test_a_moved_bundle_answers_without_torch(bundle, tmp_path):
    moved = shutil.copytree(bundle, tmp_path / "moved bundle")
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, onnx=None, jinja2=None);"
        "from compress.cli.main import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "ask",
        moved,
        "--db",
        tiny.LIBRARY,
        QUESTIONS[0],
        "--run",
    ]
    sql, header, count = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()
    assert (sql, header, count.isdigit()) == ("select count(*) from book", "count(*)", True)


def _flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def _replace(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.bin", _flip_a_byte, "weights.bin has changed"),
        ("decoder.onnx", lambda path: path.unlink(), "decoder.onnx is missing"),
        ("manifest.json", lambda path: path.unlink(), "not a bundle"),
        ("manifest.json", lambda path: path.write_text("{"), "not valid"),
        ("manifest.json", lambda path: _replace(path, '_version": 1', '_version": 2'), "Upgrade"),
    ],
)
def test_a_damaged_bundle_is_named(bundle, tmp_path, file, damage, message):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    damage(copy / file)
    with pytest.raises(CompressError, match=message):
        Translator(copy)


def test_a_gpu_bundle_gives_the_baseline_answers_alone_and_in_a_batch(
    export_demo, baseline_answers
):
    engine = Engine(export_demo("fp32", target="cuda"), 1)
    requests = [(example.question, example.database, None) for example in EXAMPLES[:7]]
    assert [answer.sql for answer in engine.answer_many(requests, 1)] == baseline_answers[:7]
    assert engine.answer(*requests[0]).sql == baseline_answers[0]


@pytest.mark.skipif("CUDAExecutionProvider" in get_available_providers(), reason="CUDA may work")
def test_cuda_that_is_not_usable_is_an_error_and_never_the_cpu(bundle):
    with pytest.raises(CompressError, match=r"CPU build of onnxruntime.*gpu extra"):
        Translator(bundle, device="cuda")
    with pytest.raises(CompressError, match="'cpu' or 'cuda', not 'gpu'"):
        Translator(bundle, device="gpu")


def test_nodes_that_are_not_on_the_provider_are_named(bundle):
    options = SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = InferenceSession(bundle / "output.onnx", options, ["CPUExecutionProvider"])
    assert nodes_elsewhere(session, "CUDAExecutionProvider") == ["output/MatMulNBits.0"]
    assert not nodes_elsewhere(session, "CPUExecutionProvider")


def test_a_session_never_has_more_threads_than_cores(bundle):
    session = Session(BundleFiles(bundle), DECODER_GRAPH, threads=512).session
    assert session.get_session_options().intra_op_num_threads == cores.usable_cpus()


@pytest.mark.parametrize(("quota", "most"), [("max", 512), ("50000", 1), ("150000", 2)])
def test_a_container_has_no_more_threads_than_its_quota(tmp_path, monkeypatch, quota, most):
    monkeypatch.setattr(cores, "_CGROUP_QUOTA", tmp_path / "cpu.max")
    unlimited = cores.usable_cpus()
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    assert cores.usable_cpus() == min(unlimited, most)
