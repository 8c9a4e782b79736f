"""Masked model = pruned model = ONNX, in fp32."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from compress.errors import CompressError
from compress.export.bundle import export
from compress.export.encoder import cached_depth
from compress.model import forward
from compress.model.batches import fed
from compress.model.generation import generate
from compress.model.masks import mask
from compress.pruning.surgery import prune
from compress.records.cuts import Cut
from compress.records.manifest import Habits, Origin
from compress.runtime.decoding import Decoder, decode
from compress.runtime.graphs import Graphs
from tests import tiny

ANSWER = [5, 9, 33, 7, 7, 60, 12] * 4 + [1]
NO_TOKENIZER = SimpleNamespace(definition="{}")


def torch_logits(model, prompt, answer=ANSWER):
    with torch.no_grad():
        return forward.logits(model, forward.force(model, *fed([prompt], [answer], 0))).numpy()


def graphs_of(model, folder, precision="fp32"):
    calibration = [fed([tiny.prompt(30, 8, seed)], [ANSWER], 0) for seed in range(4)]
    export(
        model,
        Origin(model="", fingerprint=""),
        NO_TOKENIZER,
        Habits(),
        calibration,
        precision,
        Path(folder) / "bundle",
    )
    return Graphs(Path(folder) / "bundle", threads=1)


def onnx_logits(graphs, prompt):
    """In steps of several sizes, so that the key-value cache is used."""
    decoder, tokens, finals = Decoder(graphs, graphs.encode(prompt), None), [0, *ANSWER[:-1]], []
    for start, end in ((0, 1), (1, 5), (5, 6), (6, len(tokens))):
        finals.append(decoder.step(tokens[start:end], list(range(-1, end - start - 1)))[1])
        decoder.accept(list(range(end - start)))
    return graphs.logits(np.concatenate(finals))


HEADS_BY_LAYER = [
    Cut(module=module, layers=[layer], heads=heads)
    for module in ("encoder.self", "decoder.self", "decoder.cross")
    for layer, heads in enumerate([(0, 2), (1,), (0, 1, 3)])
]
FIRST_LAYERS_GONE = [Cut(module=module, layers=[0]) for module in ("encoder.self", "decoder.self")]
ROWS_EMPTIED = [
    Cut(module="encoder.self", layers=[1], heads=[2], queries="S", keys=keys) for keys in "TS"
]
NO_ENCODER = [Cut(module=module, layers=range(3)) for module in ("encoder.self", "encoder.ffn")]


@settings(max_examples=120)
@given(st.sampled_from(tiny.KINDS), tiny.plans(), tiny.prompts())
@example("1.0", HEADS_BY_LAYER, tiny.prompt(20, 6))
@example("1.1", FIRST_LAYERS_GONE, tiny.prompt(20, 6))
@example("1.0", ROWS_EMPTIED, tiny.prompt(20, 6))
@example("1.0", NO_ENCODER, tiny.prompt(20, 6))
@example("1.0", [], tiny.prompt(700, 150))
def test_masked_equals_pruned_equals_onnx(kind, cuts, prompt):
    pruned = prune(tiny.model(kind), cuts)
    assume(any(sub.module == "decoder.cross" for sub in pruned.sublayers))
    expected = torch_logits(mask(tiny.model(kind), cuts), prompt)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(torch_logits(pruned, prompt), expected, atol=2e-4)
    with tempfile.TemporaryDirectory() as folder:
        np.testing.assert_allclose(
            onnx_logits(graphs_of(pruned, folder), prompt), expected, atol=2e-4
        )


@settings(max_examples=15)
@given(st.sampled_from(tiny.KINDS), tiny.plans(), tiny.prompts())
def test_int8_stays_close(kind, cuts, prompt):
    pruned = prune(tiny.model(kind), cuts)
    assume(any(sub.module == "decoder.cross" for sub in pruned.sublayers))
    expected = torch_logits(pruned, prompt)
    with tempfile.TemporaryDirectory() as folder:
        error = onnx_logits(graphs_of(pruned, folder, "int8"), prompt) - expected
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_long_answer_is_the_same_as_in_torch(kind, tmp_path):
    model, prompt = tiny.model(kind), tiny.prompt(40, 9)
    graphs = graphs_of(model, tmp_path)
    ((_, expected),) = generate(model, [prompt])
    assert decode(graphs, Decoder(graphs, graphs.encode(prompt), None), None)[0] == expected


@settings(max_examples=10)
@given(st.lists(st.integers(0, 99), min_size=1, max_size=9))
def test_each_node_of_a_tree_sees_only_its_ancestors(choices):
    model, prompt = tiny.model("1.1"), tiny.prompt(20, 6)
    parents = [-1, *(choice % (node + 1) for node, choice in enumerate(choices))]
    tokens = [0, *range(10, 10 + len(choices))]
    path = [len(parents) - 1]
    while path[0]:
        path.insert(0, parents[path[0]])
    with tempfile.TemporaryDirectory() as folder:
        graphs = graphs_of(model, folder)
        decoder = Decoder(graphs, graphs.encode(prompt), None)
        final = decoder.step(tokens, parents)[1][path]
        decoder.accept(path)
        found = graphs.logits(np.concatenate([final, decoder.step([7], [-1])[1]]))
    expected = torch_logits(model, prompt, [*(tokens[node] for node in path[1:]), 7, 1])
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(("layers", "depth"), [([0], 2), ([0, 1, 2], 6), ([1], 0)])
def test_only_a_logits_cut_from_the_first_layer_caches_the_schema(layers, depth):
    cut = Cut(module="encoder.self", layers=layers, queries="S", keys="T")
    assert cached_depth(prune(tiny.model("1.0"), [cut])) == depth
    by_weights = cut.model_copy(update={"scheme": "weights"})
    assert cached_depth(prune(tiny.model("1.0"), [by_weights])) == 0


def test_the_cached_schema_serves_a_question_of_another_length(tmp_path):
    model = prune(
        tiny.model("1.0"), [Cut(module="encoder.self", layers=[0], queries="S", keys="T")]
    )
    graphs, long = graphs_of(model, tmp_path), tiny.prompt(40, 15)
    short = type(long)("", long.schema, long.ids[11:], 4, {})
    for prompt in (long, short):
        np.testing.assert_allclose(
            onnx_logits(graphs, prompt), torch_logits(model, prompt), atol=2e-4
        )
    assert graphs.cached_schema.cache_info()[:2] == (1, 1)


def test_a_plan_without_cross_attention_is_refused(tmp_path):
    with pytest.raises(CompressError, match="all cross-attention"):
        graphs_of(
            prune(tiny.model("1.0"), [Cut(module="decoder.cross", layers=range(3))]), tmp_path
        )
