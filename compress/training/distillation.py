"""The loss that healing lowers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model import forward
from compress.model.batches import Batch, Tokens, expected
from compress.model.t5 import T5, Stack

_GOLD = 0.5
"""The gold query's share of the target. The rest is the clean model's distribution."""
_STATES = 4.0
_STRANGERS = 512


def loss(teacher: T5, common: Tensor, student: T5, lesson: tuple[Batch, bool]) -> Tensor:
    """`common` are the tokens of SQL itself. The softmax runs over them, the batch's own tokens
    and a few random ones, since the whole output layer would cost as much as the decoder.

    A lesson says whether the teacher takes part.
    """
    batch, with_teacher = lesson
    source, gold = batch[0], expected(student, batch)
    strangers = torch.randint(len(student.unembedding), (_STRANGERS,))
    rivals = torch.cat([common, source.ids, gold, strangers]).unique()
    rows, labels = student.unembedding[rivals], torch.searchsorted(rivals, gold)
    if not with_teacher:
        return F.cross_entropy(
            forward.logits(student, forward.force(student, *batch), rows), labels
        )
    with torch.no_grad():
        *wanted, last = _layer_states(teacher, teacher, batch)
        taught = forward.logits(teacher, last, rows).softmax(1)
        soft = _GOLD * F.one_hot(labels, len(rivals)) + (1 - _GOLD) * taught
    *found, last = _layer_states(student, teacher, batch)
    errors = [
        ((own - other).square().sum(1) / other.square().sum(1)).mean()
        for own, other in zip(found, wanted, strict=True)
    ]
    states = _STATES * torch.stack(errors).mean()
    return F.cross_entropy(forward.logits(student, last, rows), soft) + states


def _layer_states(model: T5, teacher: T5, batch: Batch) -> list[Tensor]:
    """The states after each layer as the teacher's next norm sees them, then the last ones raw."""
    source, target = batch
    seen = []

    def run(own: Stack, clean: Stack, tokens: Tokens, keys: forward.KeySource) -> Tensor:
        states = model.embedding[tokens.ids]
        norms = [sub.norm for sub in clean.sublayers if sub.module.endswith(".self")]
        for layer, norm in enumerate([*norms[1:], clean.norm]):
            sublayers = tuple(sub for sub in own.sublayers if sub.layer == layer)
            states = forward.run(model, sublayers, states, tokens, keys)
            seen.append(model.normalise(states, norm))
        return states

    encoded = run(model.encoder, teacher.encoder, source, forward.encoder_keys(model, source))
    cross = forward.cross_keys(model, source, encoded)
    keys = forward.decoder_keys(forward.causal_keys(model, target), cross)
    last = run(model.decoder, teacher.decoder, target, keys)
    return [*seen, last]
