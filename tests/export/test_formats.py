"""Folders for optimum and for transformers, on tiny models and through the real libraries."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from transformers import T5ForConditionalGeneration

from compress.export.optimum import writer as optimum
from compress.export.stock import writer as stock
from compress.model.checkpoints.loading import load
from compress.model.surgery import prune
from compress.records.cuts import Cut
from tests import tiny
from tests.export.bundles import ANSWER, CALIBRATION, torch_logits

PROMPTS = [tiny.prompt(30, 8, seed=1), tiny.prompt(17, 5, seed=2)]
UNEVEN = [
    Cut(module="encoder.self", layers=[0], heads=[0, 2]),
    Cut(module="encoder.ffn", layers=[1], channels=range(9)),
    Cut(module="decoder.self", layers=[0, 1]),
    Cut(module="decoder.cross", layers=[2], heads=[1]),
]
IN_OTHER_LIBRARIES = """
import json, sys
sys.modules["openvino_telemetry"] = None
import openvino, torch
from optimum.onnxruntime import ORTModelForSeq2SeqLM

folder, int8_folder, inputs, answer = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])
longest = max(map(len, inputs))
ids = torch.tensor([row + [0] * (longest - len(row)) for row in inputs])
batch = {"input_ids": ids, "attention_mask": (ids != 0).long()}
model = ORTModelForSeq2SeqLM.from_pretrained(folder)
results = {
    "greedy": model.generate(**batch, max_new_tokens=25).tolist(),
    "beams": model.generate(ids[:1], max_new_tokens=8, num_beams=3).tolist(),
    "int8": ORTModelForSeq2SeqLM.from_pretrained(int8_folder).generate(**batch).tolist(),
}

def run(name, inputs):
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    graph = openvino.Core().compile_model(f"{folder}/{name}_model.onnx", "CPU", settings)
    outputs = graph(inputs)
    return {alias: outputs[port] for port in graph.outputs for alias in port.get_names()}

ids, fed = ids[:1].numpy(), torch.tensor([answer]).numpy()
mask = {"encoder_attention_mask": ids * 0 + 1}
states = run("encoder", {"input_ids": ids, "attention_mask": ids * 0 + 1})["last_hidden_state"]
first = run("decoder", {"input_ids": fed[:, :-1], "encoder_hidden_states": states, **mask})
past = {k.replace("present", "past_key_values"): v for k, v in first.items() if "present" in k}
last = run("decoder_with_past", {"input_ids": fed[:, -1:], **past, **mask})
results["openvino"] = first["logits"][0].tolist() + last["logits"][0].tolist()
print(json.dumps(results))
"""


@pytest.fixture(scope="module", params=tiny.KINDS)
def checkpoint(request, tmp_path_factory):
    return load(str(tiny.saved(request.param, tmp_path_factory.mktemp("tiny"))))


def removals():
    return st.lists(
        tiny.cuts().map(lambda cut: cut.model_copy(update={"queries": "all", "keys": "all"})),
        max_size=6,
    )


@given(cuts=removals())
@example(cuts=UNEVEN)
@settings(max_examples=5)
def test_the_stock_class_computes_what_the_pruned_model_does(checkpoint, cuts):
    pruned, prompt = prune(checkpoint.model, cuts), PROMPTS[0]
    assume(pruned.cross_attention)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        stock.export(pruned, checkpoint, Path(folder))
        opened = T5ForConditionalGeneration.from_pretrained(folder)
        logits = opened(torch.tensor([prompt.ids]), labels=torch.tensor([ANSWER])).logits[0]
    np.testing.assert_allclose(logits, torch_logits(pruned, prompt), atol=2e-3)


def test_the_stock_class_loses_layers_channels_and_heads(checkpoint, tmp_path):
    layers = range(tiny.LAYERS)
    cuts = [
        *(Cut(module=module, layers=[0]) for module in ("encoder.self", "encoder.ffn")),
        *(Cut(module="encoder.ffn", layers=[n], channels=range(n, 2 * n + 4)) for n in layers),
        *(Cut(module="decoder.ffn", layers=[n], channels=range(n, n + 7)) for n in layers),
        *(Cut(module="decoder.cross", layers=[n], heads=[n, 3]) for n in layers),
        Cut(module="encoder.self", layers=layers, heads=[1]),
        Cut(module="decoder.self", layers=layers, heads=[2]),
    ]
    pruned = prune(checkpoint.model, cuts)
    stock.export(pruned, checkpoint, tmp_path)
    reopened = load(str(tmp_path))
    shape = reopened.model.shape
    assert (shape.encoder_layers, shape.decoder_layers, shape.heads, shape.channels) == (
        2,
        3,
        3,
        19,
    )
    assert reopened.knows_layout
    expected = torch_logits(pruned, PROMPTS[0])
    np.testing.assert_allclose(torch_logits(reopened.model, PROMPTS[0]), expected, atol=2e-3)


def test_optimum_and_openvino_run_the_graphs(checkpoint, peers_python, tmp_path):
    # The stock class holds the same function with masks, and has `generate` to compare with.
    pruned, fp32, int8 = prune(checkpoint.model, UNEVEN), tmp_path / "fp32", tmp_path / "int8"
    stock.export(pruned, checkpoint, tmp_path)
    masked = T5ForConditionalGeneration.from_pretrained(tmp_path)
    optimum.export(pruned, checkpoint, "fp32", [], fp32)
    optimum.export(pruned, checkpoint, "int8", CALIBRATION, int8)
    for path in fp32.glob("*.onnx"):
        assert {node.domain for node in onnx.load(path).graph.node} == {""}

    fed = [0, *ANSWER[:2]]
    arguments = [fp32, int8, json.dumps([prompt.ids for prompt in PROMPTS]), json.dumps(fed)]
    command = [peers_python, "-c", IN_OTHER_LIBRARIES, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    results = json.loads(finished.stdout.splitlines()[-1])
    inputs = [torch.tensor([prompt.ids]) for prompt in PROMPTS]
    assert results["greedy"] == [masked.generate(x, max_new_tokens=25)[0].tolist() for x in inputs]
    assert results["beams"] == masked.generate(inputs[0], max_new_tokens=8, num_beams=3).tolist()
    assert len(results["int8"]) == len(PROMPTS)
    expected = torch_logits(pruned, PROMPTS[0], ANSWER[:3])
    np.testing.assert_allclose(results["openvino"], expected, atol=2e-3)
