"""Self-node cuts, patches, tracing and attention weights, against transformers with hooks."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from compress.interventions.attention_maps import encoder_weights
from compress.interventions.causal_tracing import CausalTrace
from compress.interventions.sweep import Patch, Sweep
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.masks import mask
from compress.records.cuts import Cut
from tests import tiny
from tests.model.test_forward import first_attention

MODEL, ORIGINAL = tiny.model("1.0"), tiny.original("1.0")
TEXT, NODE, ANSWER = [0, 1, 2, 3], [7, 8], [5, 9, 33, 7]
PROMPT = replace(tiny.prompt(12, 4), node=tuple(NODE))
IDS = torch.tensor([PROMPT.ids])


def encodings(zeroed=()):
    embedded = ORIGINAL.shared(IDS)
    embedded[0, list(zeroed)] = 0
    return ORIGINAL.encoder(inputs_embeds=embedded).last_hidden_state


def decoded(encoded):
    return ORIGINAL(encoder_outputs=(encoded,), labels=torch.tensor([ANSWER])).logits[0]


@torch.no_grad()
def test_a_patch_takes_each_section_from_its_own_pass():
    expected = encodings(zeroed=TEXT)
    expected[0, TEXT], expected[0, NODE] = 0, encodings()[0, NODE]
    states = Sweep(MODEL, *teacher_forced_batch([PROMPT], [ANSWER], 0)).states(
        Patch("zero", "T", "clean")
    )
    torch.testing.assert_close(forward.logits(MODEL, states), decoded(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("scheme", ["weights", "logits"])
@torch.no_grad()
def test_a_self_node_cut_touches_only_its_own_rows(scheme):
    cut = Cut(module="encoder.self", layers=[0], queries="node", keys="context", scheme=scheme)
    normed, attended = first_attention(mask(MODEL, [cut]), PROMPT)
    weights = encoder_weights(MODEL, PROMPT)[0].clone()
    weights[:, 7:9, 4:7] = weights[:, 7:9, 9:] = 0
    weights = weights / weights.sum(2, keepdim=True) if scheme == "logits" else weights
    values = torch.einsum("nd,uwd->unw", normed, MODEL.sublayers[0].inputs[2])
    torch.testing.assert_close(attended, (weights @ values).transpose(0, 1).flatten(1))


@torch.no_grad()
def test_restoring_one_state_equals_a_hook():
    clean = ORIGINAL.encoder(IDS, output_hidden_states=True).hidden_states[2]

    def restore(block, inputs, outputs):
        (outputs[0] if isinstance(outputs, tuple) else outputs)[0, 7] = clean[0, 7]

    with ORIGINAL.encoder.block[1].register_forward_hook(restore):
        expected = decoded(encodings(zeroed=TEXT)).softmax(1)[[2, 3], ANSWER[2:]].min()
    probs = CausalTrace(MODEL, PROMPT, ANSWER, 2).restored_probs([3, 7])
    assert probs.shape == (2, tiny.LAYERS)
    np.testing.assert_allclose(probs[1, 1], expected, rtol=1e-3)
