"""Confidence as the paper defines it (appendix B.2).

A term's probability is that of its least likely token, with teacher forcing. Confidence is its mean
over the terms that the clean model predicts correctly.
"""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import torch

from compress.data.serialise import Prompt
from compress.data.terms import Target
from compress.interventions.sweep import Intervention, Patch, Sweep
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.hardware.threads import map_in_threads
from compress.model.t5 import T5
from compress.records.analysis import TokenType
from compress.records.base import Record
from compress.records.cuts import Cut

_RIVALS = 2048
"""Under a cut of some layers, the softmax runs over this many tokens: those that the clean model
finds likeliest anywhere in the batch. The whole output layer would cost as much as the decoder."""


class Probabilities(Record):
    terms: list[tuple[int, TokenType, str]]
    """Each term's question, as its place in the batch, its type and its text."""
    by_condition: list[list[float]]
    right: list[list[bool]]


@torch.inference_mode()
def probabilities(
    model: T5,
    prompts: Sequence[Prompt],
    targets: Sequence[Target],
    conditions: Sequence[Intervention],
) -> Probabilities:
    sweep = Sweep(
        model, *teacher_forced_batch(prompts, [target.ids for target in targets], model.start)
    )
    terms, spans, offset = [], [], 0
    for question, target in enumerate(targets):
        for term in target.terms:
            if term.kind in get_args(TokenType):
                terms.append((question, term.kind, term.text))
                spans.append([offset + place for place in term.span])
        offset += len(target.ids)
    places = torch.tensor([place for span in spans for place in span])
    gold = torch.tensor([token for target in targets for token in target.ids])[places]
    starts = np.cumsum([0, *map(len, spans[:-1])])
    clean = forward.logits(model, sweep.clean[places]).log_softmax(1)
    likeliest = clean.amax(0).topk(min(_RIVALS, clean.shape[1])).indices
    rivals = torch.cat([likeliest, gold]).unique()
    shortlist = model.unembedding[rivals], torch.searchsorted(rivals, gold)

    def measure(own: Intervention) -> list[list[float]]:
        mild = own and not isinstance(own, Patch) and all(map(spares_some, own))
        rows, wanted = shortlist if mild else (None, gold)
        chances = forward.logits(model, sweep.states(own)[places], rows).softmax(1)
        found = chances.gather(1, wanted[:, None])[:, 0]
        both = torch.stack([found, found >= chances.amax(1)]).double().cpu().numpy()
        return np.minimum.reduceat(both, starts, axis=1).round(5).tolist()

    def spares_some(cut: Cut) -> bool:
        return len(cut.layers) < model.shape.layers(cut.module)

    by_condition, right = zip(*map_in_threads(measure, conditions), strict=True)
    return Probabilities(terms=terms, by_condition=by_condition, right=right)
