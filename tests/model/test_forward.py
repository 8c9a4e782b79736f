"""Our forward pass against transformers', and cuts against their definitions."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from compress.errors import CompressError
from compress.interventions.sweep import Sweep
from compress.model import forward
from compress.model.batches import Tokens, teacher_forced_batch
from compress.model.inference.generation import generate
from compress.model.masks import mask
from compress.model.surgery import prune
from compress.records.cuts import Cut
from tests import tiny

ANSWER = [5, 9, 33, 7, 60, 12] * 5 + [1]


@torch.no_grad()
def logits(model, prompts, answers):
    return forward.logits(model, forward.force(model, *teacher_forced_batch(prompts, answers, 0)))


@settings(max_examples=10)
@given(st.sampled_from(tiny.KINDS), tiny.prompts())
def test_logits_equal_transformers(kind, prompt):
    expected = tiny.original(kind)(torch.tensor([prompt.ids]), labels=torch.tensor([ANSWER])).logits
    torch.testing.assert_close(
        logits(tiny.model(kind), [prompt], [ANSWER]), expected[0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_answers_equal_transformers(kind):
    prompt = tiny.prompt(30, 8)
    expected = tiny.original(kind).generate(torch.tensor([prompt.ids]), max_new_tokens=40)
    assert dict(generate(tiny.model(kind), [prompt], 40))[0] == expected[0, 1:].tolist()


@settings(max_examples=25)
@given(st.sampled_from(tiny.KINDS), tiny.plans(), st.lists(tiny.prompts(), min_size=2, max_size=4))
def test_a_question_is_the_same_alone_and_in_a_padded_batch(kind, cuts, prompts):
    model = mask(tiny.model(kind), cuts)
    answers = [ANSWER[: 3 + 7 * place] for place in range(len(prompts))]
    alone = [logits(model, [p], [answer]) for p, answer in zip(prompts, answers, strict=True)]
    torch.testing.assert_close(logits(model, prompts, answers), torch.cat(alone), atol=1e-4, rtol=0)
    together = dict(generate(model, prompts, 20))
    assert all(dict(generate(model, [p], 20))[0] == together[i] for i, p in enumerate(prompts))


@settings(max_examples=25)
@given(tiny.plans(), st.lists(tiny.prompts(), min_size=1, max_size=3))
def test_resuming_from_baseline_states_equals_a_whole_pass(cuts, prompts):
    model, batch = tiny.model("1.0"), teacher_forced_batch(prompts, [ANSWER] * len(prompts), 0)
    masked = mask(model, cuts)
    with torch.no_grad():
        torch.testing.assert_close(
            Sweep(model, *batch).states(tuple(cuts)), forward.force(masked, *batch)
        )


def first_attention(model, prompt):
    seen = []
    forward.encode(model, Tokens.of([prompt]), lambda *shown: seen.append(shown))
    return seen[0][2], seen[0][3]


@pytest.mark.parametrize("scheme", ["weights", "logits"])
def test_a_cut_is_what_the_paper_defines(scheme):
    """Weights are set to 0 after the softmax, or logits to minus infinity before it."""
    model, prompt = tiny.model("1.0"), tiny.prompt(12, 4)
    cut = Cut(module="encoder.self", layers=[0], heads=[1], queries="S", keys="T", scheme=scheme)
    normed, found = first_attention(mask(model, [cut]), prompt)
    query, key, value = torch.einsum("nd,puwd->punw", normed, model.sublayers[0].inputs)
    scores = query @ key.mT + model.encoder.position_bias(torch.arange(12), torch.arange(12))
    if scheme == "logits":
        scores[1, 4:, :4] = -torch.inf
    weights = scores.softmax(-1)
    weights[1, 4:, :4] = 0
    torch.testing.assert_close(found, (weights @ value).transpose(0, 1).flatten(1))


def test_a_logits_cut_of_a_whole_row_gives_zeros():
    cuts = [Cut(module="encoder.self", layers=[0], queries="S", keys=keys) for keys in "TS"]
    _, found = first_attention(mask(tiny.model("1.0"), cuts), tiny.prompt(12, 4))
    assert found[:4].all()
    assert not found[4:].any()


def test_sparse_activations_give_the_dense_product():
    model = tiny.model("1.0")
    quiet = torch.arange(tiny.CHANNELS)[:, None, None] < 3
    model = model.map(lambda sub: sub if sub.attends else replace(sub, inputs=sub.inputs * quiet))
    dense = forward.force(model, *teacher_forced_batch([tiny.prompt(30, 8)], [ANSWER], 0))
    torch.testing.assert_close(
        logits(model, [tiny.prompt(30, 8)], [ANSWER]), forward.logits(model, dense)
    )


def test_surgery_removes_weights_and_sublayers():
    model = tiny.model("1.0")
    cuts = [Cut(module="decoder.self", layers=[0]), Cut.removing("encoder.ffn", [1], range(10))]
    pruned = prune(model, cuts)
    assert "decoder.self.0" not in [sub.name for sub in pruned.sublayers]
    assert model.parameters - pruned.parameters == 4 * tiny.HEADS * 12 * 32 + 2 * 10 * 32


def test_a_cut_outside_the_model_is_named():
    with pytest.raises(
        CompressError, match=r"Cut 1 names head 9, but decoder.cross has heads 0 to 3"
    ):
        mask(tiny.model("1.0"), [Cut(module="decoder.cross", layers=[0], heads=[9])])
