"""The distillation loss, with which a pruned student learns from the unpruned teacher (healing)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch, Tokens, expected
from compress.model.t5 import T5, Stack
from compress.model.vocabulary_subset import VocabularySubset

_GOLD_SHARE = 0.5
"""The gold query's share of the target. The rest is the teacher's distribution."""
_HIDDEN_LOSS_WEIGHT = 4.0
_NEGATIVE_SAMPLES = 512


def loss(teacher: T5, common: Tensor, student: T5, step: tuple[Batch, bool]) -> Tensor:
    """Cross-entropy against gold and soft labels, plus the hidden states' relative squared error.

    `step` is a batch and whether the teacher takes part. If not, only the gold labels count. The
    softmax runs over the `common` tokens of SQL itself, the batch's own, and a few random ones.
    """
    batch, with_teacher = step
    source, _ = batch
    gold = expected(student, batch)
    negatives = torch.randint(len(student.unembedding), (_NEGATIVE_SAMPLES,))
    subset = VocabularySubset.of(common, source.ids, gold, negatives)
    labels = subset.positions(gold)
    if not with_teacher:
        return F.cross_entropy(subset.logits(student, forward.force(student, *batch)), labels)

    with torch.no_grad():
        teacher_layers, teacher_output = _hidden_states(teacher, teacher, student, batch)
        teacher_probs = subset.logits(teacher, teacher_output).softmax(1)
        one_hot = F.one_hot(labels, len(subset.tokens))
        soft_labels = _GOLD_SHARE * one_hot + (1 - _GOLD_SHARE) * teacher_probs
    student_layers, student_output = _hidden_states(student, teacher, student, batch)
    errors = [
        ((states - reference).square().sum(1) / reference.square().sum(1)).mean()
        for states, reference in zip(student_layers, teacher_layers, strict=True)
    ]
    hidden_loss = _HIDDEN_LOSS_WEIGHT * torch.stack(errors).mean()
    return F.cross_entropy(subset.logits(student, student_output), soft_labels) + hidden_loss


def _hidden_states(
    model: T5, teacher: T5, student: T5, batch: Batch
) -> tuple[list[Tensor], Tensor]:
    """One of the two models' states after each layer, and its decoder's raw output.

    The states are as the teacher's next norm sees them. They leave out the layers that the student
    caches, and the tokens that it has dropped.
    """
    source, target = batch
    after_each_layer = []

    def run(
        stack: Stack, teacher_stack: Stack, states: Tensor, tokens: Tokens, keys: forward.KeySource
    ) -> Tensor:
        in_encoder = stack is model.encoder
        input_norms = [sub.norm for sub in teacher_stack.sublayers if sub.module.endswith(".self")]
        for layer, next_norm in enumerate([*input_norms[1:], teacher_stack.norm]):
            if in_encoder and layer < model.cached_layers:
                continue
            sublayers = tuple(sub for sub in stack.sublayers if sub.layer == layer)
            states = forward.run(model, sublayers, states, tokens, keys)
            if in_encoder and layer < student.cached_layers:
                continue
            normed = model.normalise(states, next_norm)
            if in_encoder and student.exits:
                normed = normed[forward.present(student, tokens, layer)]
            after_each_layer.append(normed)
        return states

    states = forward.run_cached_layers(model, source)
    keys = forward.encoder_keys(model, source)
    encoded = run(model.encoder, teacher.encoder, states, source, keys)
    cross = forward.cross_keys(model, source, encoded)
    keys = forward.decoder_keys(forward.causal_keys(model, target), cross)
    output = run(model.decoder, teacher.decoder, model.embedding[target.ids], target, keys)
    return after_each_layer, output
