"""The probabilities of one batch's gold terms, as the paper defines them (appendix B.2).

A term is a name or a syntax token of the gold query. Its probability is that of its least likely
token, with teacher forcing.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast, get_args

import numpy as np
import torch

from compress.data.prompt import Prompt
from compress.data.terms import Target
from compress.interventions.sweep import Intervention, Patch, Sweep
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5
from compress.model.vocabulary_subset import VocabularySubset, likeliest_anywhere
from compress.records.analysis import TokenType
from compress.records.base import Record

_SUBSET_SIZE = 2048
"""Under a cut of only some layers, the softmax runs over the gold tokens and this many others:
those that the clean model finds likeliest anywhere in the batch."""


class Probabilities(Record):
    terms: list[tuple[int, TokenType, str]]
    """For each term: its question's index in the batch, its type and its text."""
    by_condition: list[list[float]]
    """[condition, term]: the term's probability."""
    right: list[list[bool]]
    """[condition, term]: whether each of the term's tokens is the likeliest."""


class _GoldTerms(NamedTuple):
    labels: list[tuple[int, TokenType, str]]
    """As in `Probabilities.terms`."""
    positions: list[int]
    """Of the terms' tokens, among the packed tokens of all the targets."""
    starts: list[int]
    """Where each term begins in `positions`."""


@torch.inference_mode()
def probabilities(
    model: T5,
    prompts: Sequence[Prompt],
    targets: Sequence[Target],
    conditions: Sequence[Intervention],
) -> Probabilities:
    """Measures every gold term of the batch under each of the conditions."""
    answers = [target.ids for target in targets]
    sweep = Sweep(model, *teacher_forced_batch(prompts, answers, model.start))
    terms = _gold_terms(targets)
    positions = torch.tensor(terms.positions)
    gold = torch.tensor([token for answer in answers for token in answer])[positions]
    clean_log_probs = forward.logits(model, sweep.clean_states[positions]).log_softmax(1)
    subset = VocabularySubset.of(likeliest_anywhere(clean_log_probs, _SUBSET_SIZE), gold)
    gold_in_subset = subset.positions(gold)

    def measure(intervention: Intervention) -> tuple[list[float], list[float]]:
        states = sweep.states(intervention)[positions]
        if _spares_some_layers(model, intervention):
            logits, gold_columns = subset.logits(model, states), gold_in_subset
        else:
            logits, gold_columns = forward.logits(model, states), gold
        probs = logits.softmax(1)
        gold_probs = probs.gather(1, gold_columns[:, None])[:, 0]
        is_likeliest = gold_probs >= probs.amax(1)
        # Stacked, so that one copy brings both from the device.
        by_token = torch.stack([gold_probs, is_likeliest]).double().cpu().numpy()
        term_probs, right = np.minimum.reduceat(by_token, terms.starts, axis=1).round(5).tolist()
        return term_probs, right

    by_condition, right = zip(*map_in_threads(measure, conditions), strict=True)
    return Probabilities(terms=terms.labels, by_condition=by_condition, right=right)


def _gold_terms(targets: Sequence[Target]) -> _GoldTerms:
    """Locates the terms that have a token type, which literals do not."""
    terms = _GoldTerms(labels=[], positions=[], starts=[])
    offset = 0
    for question, target in enumerate(targets):
        for term in target.terms:
            if term.kind in get_args(TokenType):
                terms.labels.append((question, cast(TokenType, term.kind), term.text))
                terms.starts.append(len(terms.positions))
                terms.positions.extend(offset + position for position in term.span)
        offset += len(target.ids)
    return terms


def _spares_some_layers(model: T5, intervention: Intervention) -> bool:
    """Whether it is a set of cuts, each of which leaves some layers of its module alone."""
    if isinstance(intervention, Patch) or not intervention:
        return False
    return all(len(cut.layers) < model.shape.layers(cut.module) for cut in intervention)
