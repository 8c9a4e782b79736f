"""What the GPU's graphs must be, as far as a CPU can show it."""

import shutil

import numpy as np
import onnx
import pytest
import torch

from compress.export.bundle import fp16
from compress.export.graph import WeightFile
from compress.model import forward
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import load_backend
from tests import tiny
from tests.export.bundles import CALIBRATION, graphs_of, greedy_decoder, onnx_logits, torch_logits

PROMPT = tiny.prompt(30, 8, 77)
CAPTURABLE = {
    *("Add", "Mul", "Relu", "Gelu", "Where", "Equal", "MatMul", "Gemm", "ArgMax", "Identity"),
    *(
        "Gather",
        "ScatterElements",
        "Expand",
        "Split",
        "Transpose",
        "Reshape",
        "Unsqueeze",
        "MultiHeadAttention",
    ),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
}


def loud(model):
    """As a trained T5 is: its channels and its stream pass fp16's largest number."""
    return model.map(lambda sub: sub if sub.attends else sub.rescaled(4e4, 5e4))


@pytest.mark.parametrize("kind", tiny.KINDS)
@torch.no_grad()
def test_half_precision_does_not_overflow(kind, tmp_path):
    model = loud(tiny.model(kind))
    expected = torch_logits(model, PROMPT)
    assert max(fp16.peaks(model, CALIBRATION).values()) > 65504
    small = fp16.prepare(model, CALIBRATION)
    assert max(fp16.peaks(small, CALIBRATION).values()) <= fp16.PEAK
    np.testing.assert_allclose(torch_logits(small, PROMPT), expected, atol=1e-4)
    found = onnx_logits(graphs_of(model, tmp_path, "fp16", "cuda"), PROMPT)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@torch.no_grad()
def test_the_demo_model_keeps_its_tokens_when_every_state_is_rounded_to_half(
    demo, calibration_data
):
    """onnxruntime's CPU provider keeps fp32 between nodes, so it cannot show an overflow."""
    (*calibration, batch) = calibration_data.batches(16, 0, None)

    def round_in_place(sub, *states):
        for tensor in states:
            tensor.copy_(tensor.half())

    def tokens(model, observe=None):
        scores = forward.logits(model, forward.force(model, *batch, observe))
        assert scores.half().isfinite().all()
        return scores.argmax(1)

    small = fp16.prepare(demo.model, calibration).to(torch.half).to(torch.float)
    assert (tokens(small, round_in_place) == tokens(demo.model)).float().mean() > 0.99


def test_no_node_needs_the_host_and_a_step_is_few_launches(tmp_path):
    graphs_of(tiny.model("1.0"), tmp_path, "fp16", "cuda")
    encoder, decoder = (
        [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
        for path in (tmp_path / "bundle/encoder.onnx", tmp_path / "bundle/decoder.onnx")
    )
    assert {*encoder, *decoder} <= CAPTURABLE
    assert len(decoder) - decoder.count("Identity") <= 16 * tiny.LAYERS + 14


def test_buffers_never_move_and_a_step_can_be_repeated(tmp_path):
    graphs = graphs_of(tiny.model("1.1"), tmp_path, target="cuda")
    graphs.decode([greedy_decoder(PROMPT, 9)])
    bucket = graphs.bucket([PROMPT])
    addresses = {name: buffer.data_ptr() for name, buffer in bucket.buffers.items()}
    graphs.decode([greedy_decoder(tiny.prompt(64, 5), 9)])
    assert graphs.bucket([tiny.prompt(64, 5)]) is bucket
    assert addresses == {name: buffer.data_ptr() for name, buffer in bucket.buffers.items()}
    assert bucket.step() == bucket.step()


def test_weights_past_two_gigabytes_load_after_a_move(tmp_path, monkeypatch):
    begin = WeightFile.__init__

    def after_a_hole(self, file):
        file.seek(2**31)
        begin(self, file)

    monkeypatch.setattr(WeightFile, "__init__", after_a_hole)
    model = tiny.model("1.0")
    graphs_of(model, tmp_path)
    moved = shutil.move(tmp_path / "bundle", tmp_path / "moved")
    found = onnx_logits(load_backend(BundleFiles(moved), 1, "cpu"), PROMPT)
    np.testing.assert_allclose(found, torch_logits(model, PROMPT), atol=2e-4)
