import copy

import pytest
import torch

from compress.model.batches import teacher_forced_batches
from compress.model.checkpoints.conversion import convert
from compress.model.checkpoints.loading import Checkpoint
from compress.pruning.comparisons.importance import library_importance
from tests import tiny

PAIRS = [
    (tiny.prompt(12, 4, seed=1), [5, 9, 7, 1]),
    (tiny.prompt(9, 3, seed=2), [8, 1]),
    (tiny.prompt(30, 6, seed=3), [4, 4, 6, 2, 1]),
]


def importance(kind, original):
    model = tiny.model(kind)
    checkpoint = Checkpoint("tiny", model, tiny.vocabulary(), original, tokenizer=None)
    with torch.no_grad():
        return library_importance(checkpoint, teacher_forced_batches(PAIRS, model.start, 30))


def gradients(original):
    """A model in our layout whose weights are the gradients of transformers' own loss."""
    reference = copy.deepcopy(original).requires_grad_()
    reference.zero_grad()
    for prompt, answer in PAIRS:
        loss = reference(torch.tensor([prompt.ids]), labels=torch.tensor([answer])).loss
        (loss * len(answer)).backward()
    for weight in reference.parameters():
        weight.data = weight.grad
    return convert(reference)


def by_unit(inputs, output):
    totals = inputs.sum((0, 2, 3)) + output.sum((1, 2))
    return totals / totals.mean()


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_each_unit_is_scored_by_all_its_weights_and_no_others(kind):
    scores = importance(kind, tiny.original(kind))
    magnitude, taylor = {}, {}
    sublayers = zip(
        tiny.model(kind).sublayers, gradients(tiny.original(kind)).sublayers, strict=True
    )
    for weights, gradient in sublayers:
        magnitude[weights.name] = by_unit(weights.inputs.square(), weights.output.square())
        taylor[weights.name] = by_unit(
            (weights.inputs * gradient.inputs).abs(), (weights.output * gradient.output).abs()
        )
    expected = {"magnitude": magnitude, "Taylor": taylor}
    torch.testing.assert_close(scores, expected, rtol=1e-3, atol=1e-5)


def test_the_original_is_left_as_it_was():
    original = copy.deepcopy(tiny.original("1.0")).requires_grad_(False)
    hooks = [len(module._forward_hooks) for module in original.modules()]
    importance("1.0", original)
    torch.testing.assert_close(
        original.state_dict(), tiny.original("1.0").state_dict(), rtol=0, atol=0
    )
    assert not any(weight.requires_grad for weight in original.parameters())
    assert all(weight.grad is None for weight in original.parameters())
    assert [len(module._forward_hooks) for module in original.modules()] == hooks
