"""Masked model = pruned model = ONNX, in fp32."""

import tempfile
from typing import get_args

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from compress.data.schema_cache import ABSENT
from compress.data.serialise import Serialiser
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from compress.export import kernels
from compress.model.inference.generation import generate
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.records.cuts import Cut
from tests import tiny
from tests.export.bundles import graphs_of, greedy_decoder, onnx_logits, stepper, torch_logits

KERNELS = get_args(kernels.Kernel)
TARGETS = ("cpu", "cuda")
HEADS_BY_LAYER = [
    Cut(module=module, layers=[layer], heads=heads)
    for module in ("encoder.self", "decoder.self", "decoder.cross")
    for layer, heads in enumerate([(0, 2), (1,), (0, 1, 3)])
]
FIRST_LAYERS_GONE = [Cut(module=module, layers=[0]) for module in ("encoder.self", "decoder.self")]
ROWS_EMPTIED = [
    Cut(module="encoder.self", layers=[1], heads=[2], queries="S", keys=keys) for keys in "TS"
]
PREFIX_CUTS = [
    Cut(module="encoder.self", layers=[0], queries="S", keys="T"),
    Cut(module="encoder.self", layers=[0], heads=[0], queries="S", keys="P"),
    Cut(module="encoder.self", layers=[1], heads=[1], queries="T", keys="P", scheme="weights"),
    *(Cut(module="decoder.cross", layers=[0], keys=keys) for keys in "TS"),
    Cut(module="decoder.cross", layers=[1], keys="P"),
]
PLAIN = {"kind": None}
NO_ENCODER = [Cut(module=module, layers=range(3)) for module in ("encoder.self", "encoder.ffn")]


@settings(max_examples=80)
@given(
    st.sampled_from(tiny.KINDS + tiny.PREFIXED),
    tiny.plans(kinds=True),
    tiny.prompts() | tiny.prompts(question_last=True),
)
@example("unifiedskg", PREFIX_CUTS, tiny.prompt(60, 6))
@example("1.0", HEADS_BY_LAYER, tiny.prompt(20, 6))
@example("1.1", FIRST_LAYERS_GONE, tiny.prompt(20, 6))
@example("1.0", ROWS_EMPTIED, tiny.prompt(20, 6))
@example("1.0", NO_ENCODER, tiny.prompt(20, 6))
@example("1.0", [Cut.caching(3), Cut.dropping(range(40), [1, 2])], tiny.prompt(40, 6))
@example("peft", [Cut.caching(1), *NO_ENCODER], tiny.prompt(20, 6))
@example("1.0", [Cut.caching(2), Cut.dropping(range(40), [2])], tiny.prompt(40, 6, 0, True))
@example("1.0", [], tiny.prompt(700, 150))
def test_masked_equals_pruned_equals_onnx(kind, cuts, prompt):
    model = tiny.with_constants(kind)
    pruned = prune(model, cuts)
    assume(pruned.cross_attention)
    expected = torch_logits(mask(model, cuts), prompt)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(torch_logits(pruned, prompt), expected, atol=2e-4)
    for target in ("cpu",) if any(cut.kind for cut in cuts) else TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            found = onnx_logits(graphs_of(pruned, folder, target=target), prompt)
        np.testing.assert_allclose(found, expected, atol=2e-4)


@settings(max_examples=20)
@given(st.sampled_from(tiny.KINDS), tiny.plans(), tiny.prompts(), st.sampled_from(KERNELS))
def test_int8_stays_close(kind, cuts, prompt, kernel):
    pruned = prune(tiny.model(kind), cuts)
    assume(pruned.cross_attention)
    expected = torch_logits(pruned, prompt)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "fastest_kernel", lambda *_: kernel)
        error = onnx_logits(graphs_of(pruned, folder, "int8"), prompt) - expected
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", tiny.KINDS + tiny.PREFIXED)
def test_long_answers_are_the_same_as_in_torch_alone_and_together(kind, target, tmp_path):
    model, prompts = tiny.model(kind), [tiny.prompt(n, 9, n) for n in (40, 12, 90)]
    graphs = graphs_of(model, tmp_path, target=target)
    expected = [answer for _, answer in sorted(generate(model, prompts))]
    for count in (3, 1):
        decoders = [greedy_decoder(prompt, 200) for prompt in prompts[:count]]
        graphs.decode(decoders)
        assert [decoder.answer for decoder in decoders] == expected[:count]


@settings(max_examples=20)
@given(st.lists(st.integers(0, 99), min_size=1, max_size=9), st.sampled_from(TARGETS))
def test_each_node_of_a_tree_sees_only_its_ancestors(choices, target):
    model, prompt = tiny.model("1.1"), tiny.prompt(20, 6)
    parents = [-1, *(choice % (node + 1) for node, choice in enumerate(choices))]
    tokens = [0, *range(10, 10 + len(choices))]
    path = [len(parents) - 1]
    while path[0]:
        path.insert(0, parents[path[0]])
    with tempfile.TemporaryDirectory() as folder:
        step = stepper(graphs_of(model, folder, target=target), prompt)
        found = np.concatenate([step(tokens, parents, path), step([7], [-1], [0])])
    expected = torch_logits(model, prompt, [*(tokens[node] for node in path[1:]), 7, 1])
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(("layers", "depth"), [([0], 2), ([0, 1, 2], 6), ([1], 0)])
def test_only_a_logits_cut_from_the_first_layer_caches_the_schema(layers, depth):
    cut = Cut(module="encoder.self", layers=layers, queries="S", keys="T")
    assert prune(tiny.model("1.0"), [cut]).cached_depth == depth
    by_weights = cut.model_copy(update={"scheme": "weights"})
    assert prune(tiny.model("1.0"), [by_weights]).cached_depth == 0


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


def test_one_cached_schema_serves_any_values_and_any_filtering(tmp_path):
    model = prune(tiny.model("1.0", tiny.ALL_TOKENS), [Cut.caching(2)])
    tables = Table("book", ("id", "title", "year")), Table("author", ("id", "name"))
    serialiser = Serialiser(Schema("library", tables), None, tiny.vocabulary())
    plain = serialiser.prompt("How many books?")
    with_value = serialiser.prompt("Who wrote Emma?", {(0, 1): ("Emma",)})
    graphs = graphs_of(model, tmp_path)
    for prompt in (plain, with_value, serialiser.narrow(with_value, {0: [1, 2]})):
        schema_ids = prompt.ids[prompt.text_length :]
        for token, source in zip(schema_ids, prompt.cached.sources, strict=True):
            assert source == ABSENT or prompt.cached.ids[source] == token
        np.testing.assert_allclose(
            onnx_logits(graphs, prompt), torch_logits(model, prompt), atol=2e-4
        )
    assert graphs.cached_schema.cache_info()[:2] == (2, 1)

    # With nothing filtered and no value, it is the plain cut of S→T.
    masked = mask(tiny.model("1.0", tiny.ALL_TOKENS), [Cut.caching(2).model_copy(update=PLAIN)])
    np.testing.assert_allclose(torch_logits(model, plain), torch_logits(masked, plain), atol=2e-4)


def test_dropped_tokens_leave_the_decoders_memory(tmp_path):
    prompt = tiny.prompt(40, 6)
    dropped = set(prompt.ids[::3])
    graphs = graphs_of(prune(tiny.model("1.0"), [Cut.dropping(dropped, [2])]), tmp_path)
    left = 6 + sum(token not in dropped for token in prompt.ids[6:])
    assert graphs.encode(prompt)[0]["cross.0.keys"].shape[2] == left < 30


def test_a_plan_without_cross_attention_is_refused(tmp_path):
    with pytest.raises(CompressError, match="all cross-attention"):
        graphs_of(
            prune(tiny.model("1.0"), [Cut(module="decoder.cross", layers=range(3))]), tmp_path
        )
