"""These need a GPU: `make test-gpu`."""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from compress import Translator
from compress.data.dataset import load_split
from compress.model.surgery import prune
from compress.records.prune_result import PruneResult
from tests import tiny
from tests.export.bundles import graphs_of, onnx_logits, torch_logits

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() and not os.environ.get("REQUIRE_GPU"), reason="there is no GPU"
)
QUESTIONS = [example.question for example in load_split(tiny.DEMO_DATA)[:20]]


def command(*arguments):
    """Runs a command in a new process, since `--device cuda` sets torch's default device."""
    start = [sys.executable, "-c", "from compress.cli.main import main; main()"]
    return subprocess.check_output([*start, *map(str, arguments), "--device", "cuda"], text=True)


@pytest.fixture(scope="module")
def half(export_demo):
    return export_demo("fp16", target="cuda")


@settings(max_examples=10)
@given(st.sampled_from(tiny.KINDS), tiny.plans(), tiny.prompts())
def test_any_plan_runs_on_the_device_and_stays_close(kind, cuts, prompt):
    pruned = prune(tiny.model(kind), cuts)
    assume(any(sub.module == "decoder.cross" for sub in pruned.sublayers))
    expected = torch_logits(pruned, prompt)
    with tempfile.TemporaryDirectory() as folder:
        error = onnx_logits(graphs_of(pruned, folder, "fp16", "cuda", "cuda"), prompt) - expected
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(expected)


def test_replays_threads_and_batches_agree_with_the_cpu(half):
    translator = Translator(half, device="cuda")
    first = [translator.translate(question, tiny.LIBRARY) for question in QUESTIONS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(translator.translate, QUESTIONS, [tiny.LIBRARY] * 20)) == first
    for batched in (translator, Translator(half)):
        others = batched.translate_many(QUESTIONS, tiny.LIBRARY)
        assert sum(a == b for a, b in zip(first, others, strict=True)) >= 18


def test_half_precision_keeps_the_accuracy(half):
    baseline = json.loads(command("evaluate", "--json"))
    in_fp16 = json.loads(command("evaluate", half, "--json"))
    assert in_fp16["execution"] >= baseline["execution"] - 1.5


def test_analyze_heal_and_prune_run_on_the_card_and_name_it(tmp_path):
    command("analyze", "--out", tmp_path, "--limit", 4)
    command("prune", tmp_path, "--budget", 100, "--heal", 0.1)
    assert (
        torch.cuda.get_device_name() in PruneResult.read(tmp_path / "prune.json").benchmark.machine
    )
