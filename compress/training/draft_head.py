"""Training the draft head, on the encoder's states and the terms that follow from them."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from compress.data.prompt import Prompt
from compress.data.terms import Target
from compress.data.tokens import Vocabulary
from compress.decoding.literals.mentions import Mentions
from compress.decoding.speculative import head
from compress.decoding.speculative.head import Slot, SlotKind
from compress.linking.features import name_parts
from compress.records.draft_head import DraftHead
from compress.training.loop import Batches, Schedule, optimise

_MEMORY_WIDTH, _WIDTH = 192, 128
_EPOCHS, _BATCH_SIZE = 5, 48
_LEARNING_RATE, _WARMUP_STEPS, _WEIGHT_DECAY, _DROPOUT = 4e-3, 50, 0.1, 0.15
_MIN_TERM_COUNT = 5
_SCALE_QUESTIONS = 500
_NEVER = -1e4
"""The logit of padding."""


@dataclass(frozen=True)
class Lesson:
    prompt: Prompt
    states: np.ndarray
    """[L, D]: the encoder's last states, normalised, in half precision."""
    answer: Target


class _Term(NamedTuple):
    tokens: tuple[int, ...]
    is_syntax: bool
    """Whether it belongs to SQL itself, and so gives away nothing of the data."""
    is_table: bool = False


class _Sample(NamedTuple):
    states: Tensor  # [L, D]
    pool: Tensor  # [S, L]
    kinds: Tensor  # [S]
    written: Tensor  # [T]: the option before each term
    labels: Tensor  # [T, options]: true for all that spell the term, as columns of one name do


def fit_draft_head(lessons: Sequence[Lesson], vocabulary: Vocabulary) -> DraftHead:
    terms = _syntax(lessons, vocabulary)
    options = {tokens: option for option, tokens in enumerate(terms)}
    samples = [_sample(lesson, options, vocabulary) for lesson in lessons]
    # T5's channels differ in size by orders of magnitude.
    some_states = torch.cat([sample.states for sample in samples[:_SCALE_QUESTIONS]]).float()
    mean, scale = some_states.mean(0), some_states.std(0).clamp(min=1e-4)
    steps = _EPOCHS * math.ceil(len(samples) / _BATCH_SIZE)
    schedule = Schedule(
        Batches(steps),
        "Fitting the draft head",
        learning_rate=_LEARNING_RATE,
        warmup_steps=_WARMUP_STEPS,
        data_parallel=False,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = _initial_weights(len(mean), len(terms))
        optimiser = torch.optim.AdamW(
            weights.values(), betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True
        )
        loss = partial(_loss, weights, mean, scale)
        optimise(optimiser, loss, _batches(samples), schedule, max_grad_norm=5)
    weights = _for_raw_states(weights, mean, 1 / scale)
    arrays = {name: weight.detach().numpy() for name, weight in weights.items()}
    return DraftHead(list(map(list, terms)), arrays)


def _terms(answer: Target) -> list[_Term]:
    """The answer's terms, through its end token. A fixed lead is left out: the drafter knows it."""
    terms = []
    for term in answer.terms:
        is_syntax = term.is_generic and term.kind not in ("string", "column", "table")
        tokens = tuple(answer.ids[term.span.start : term.span.stop])
        if term.text:
            terms.append(_Term(tokens, is_syntax, term.kind == "table"))
    return [*terms, _Term((answer.ids[-1],), is_syntax=True)]


def _syntax(lessons: Sequence[Lesson], vocabulary: Vocabulary) -> list[tuple[int, ...]]:
    """The tokens of `UNKNOWN`, of `START`, and of SQL's own frequent terms."""
    counts = Counter(
        term.tokens for lesson in lessons for term in _terms(lesson.answer) if term.is_syntax
    )
    frequent = [tokens for tokens, count in counts.items() if count >= _MIN_TERM_COUNT]
    return list(dict.fromkeys([(), (vocabulary.end,), *frequent]))


def _slots(prompt: Prompt, vocabulary: Vocabulary) -> list[Slot]:
    """As a bundle would find them. The cells that the prompt shows stand in for its value index."""
    names = [prompt.schema.name(*place) for place in prompt.schema.places]
    name_words = {part.removesuffix("s") for name in names for part in name_parts(name)}
    mentions = Mentions(prompt.question, (), name_words, vocabulary)
    cells = [cell for shown in prompt.values.values() for cell in shown]
    return head.slots(prompt, [*cells, *mentions.strings], mentions.numbers, vocabulary)


def _sample(lesson: Lesson, syntax: dict[tuple[int, ...], int], vocabulary: Vocabulary) -> _Sample:
    answer, slots = lesson.answer, _slots(lesson.prompt, vocabulary)
    slot_options = [
        (slot, tuple(tokens)) for slot in slots for tokens in vocabulary.spellings(slot.text)
    ]
    tables = {"", *(term.text for term in answer.terms if term.kind == "table")}
    terms = _terms(answer)
    labels = torch.zeros(len(terms), len(syntax) + len(slot_options), dtype=torch.bool)
    written = [head.START]
    for row, term in enumerate(terms):
        right = [syntax[term.tokens]] if term.is_syntax and term.tokens in syntax else []
        meant = right.copy()
        for option, (slot, spelling) in enumerate(slot_options, len(syntax)):
            if spelling == term.tokens:
                right.append(option)
                if (slot.kind == SlotKind.TABLE) == term.is_table and slot.table in tables:
                    meant.append(option)
        labels[row, right or [head.UNKNOWN]] = True
        written.append([*meant, *right, head.UNKNOWN][0])
    return _Sample(
        torch.from_numpy(lesson.states),
        torch.from_numpy(head.pooling(slots, len(lesson.states))),
        torch.tensor([slot.kind for slot in slots], dtype=torch.long),
        torch.tensor(written[:-1]),
        labels,
    )


def _batches(samples: list[_Sample]) -> Iterator[tuple[_Sample, ...]]:
    """Endless batches, each of answers of roughly one length."""
    rng = random.Random(0)
    while True:
        by_length = sorted(samples, key=lambda each: len(each.written) * rng.uniform(0.75, 1.33))
        epoch = list(batched(by_length, _BATCH_SIZE))
        yield from rng.sample(epoch, len(epoch))


def _initial_weights(model_width: int, terms: int) -> dict[str, Tensor]:
    def matrix(rows: int, columns: int, gain: float = 0.6) -> Tensor:
        return torch.randn(rows, columns) * gain / rows**0.5

    weights = {
        "memory": matrix(model_width, _MEMORY_WIDTH),
        "memory bias": torch.zeros(_MEMORY_WIDTH),
        "keys": matrix(_MEMORY_WIDTH, _WIDTH, 0.25),
        "values": matrix(_MEMORY_WIDTH, _WIDTH),
        "slots": matrix(_MEMORY_WIDTH, 2 * _WIDTH),
        "kinds": torch.randn(len(SlotKind), 2, 2 * _WIDTH) * 0.1,
        "terms": torch.randn(terms, 2 * _WIDTH) * 0.1,
        "gates": matrix(2 * _WIDTH, 2 * _WIDTH, 1),
        "gate bias": torch.zeros(2 * _WIDTH),
        "query": matrix(_WIDTH, _WIDTH, 0.25),
        "mix": matrix(2 * _WIDTH, _WIDTH),
        "mix bias": torch.zeros(_WIDTH),
    }
    return {name: weight.requires_grad_() for name, weight in weights.items()}


def _for_raw_states(weights: dict[str, Tensor], mean: Tensor, gain: Tensor) -> dict[str, Tensor]:
    """Folds `(states - mean) * gain` into the first layer."""
    memory = weights["memory"] * gain[:, None]
    return weights | {"memory": memory, "memory bias": weights["memory bias"] - mean @ memory}


def _padded(tensors: Sequence[Tensor]) -> Tensor:
    """Stacks matrices of different sizes, with zeros after their rows and columns."""
    columns = max(tensor.shape[1] for tensor in tensors)
    return pad_sequence([F.pad(each, (0, columns - each.shape[1])) for each in tensors], True)


def _loss(
    weights: dict[str, Tensor], mean: Tensor, scale: Tensor, batch: Sequence[_Sample]
) -> Tensor:
    """The answers' mean negative log-likelihood."""
    states, pools, kinds, written, labels = zip(*batch, strict=True)
    lengths = torch.tensor([len(each) for each in states])
    is_token = torch.arange(int(lengths.max())) < lengths[:, None]
    # The whole batch loses the same channels of the encoder, which takes no pass over its states.
    projection = _for_raw_states(weights, mean, F.dropout(1 / scale, _DROPOUT))
    packed = F.dropout(head.project(projection, torch.cat(states).float()), _DROPOUT)
    memory = packed.new_zeros(*is_token.shape, _MEMORY_WIDTH).index_put((is_token,), packed)
    reading = head.read(torch, weights, memory, _padded(pools), pad_sequence(list(kinds), True))

    inputs = reading.inputs.take_along_dim(pad_sequence(list(written), True)[..., None], 1)
    hidden = torch.zeros(len(batch), _WIDTH)
    steps = []
    for step_inputs in inputs.unbind(1):
        hidden = head.recur(torch, weights, hidden, step_inputs)
        steps.append(hidden)
    logits = head.option_logits(
        torch, weights, reading, torch.stack(steps, 1), is_token[:, None, None]
    )

    is_right = _padded(labels)
    option_counts = torch.tensor([each.shape[1] for each in labels])
    is_padding = torch.arange(logits.shape[2]) >= option_counts[:, None, None]
    log_probs = logits.masked_fill(is_padding, _NEVER).log_softmax(2)
    of_terms = log_probs.masked_fill(~is_right, _NEVER).logsumexp(2)
    return -of_terms[is_right.any(2)].sum() / len(batch)
