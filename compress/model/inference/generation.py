"""Batched greedy decoding in fp32, of the baseline model or of a masked one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from compress.data.prompt import Prompt
from compress.data.tokens import MAX_NEW_TOKENS
from compress.model import forward
from compress.model.batches import Tokens, batches
from compress.model.forward import Keys
from compress.model.inference.kv_cache import DecoderKVCache
from compress.model.masks import mask
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5
from compress.records.cuts import Cut

_BATCH_BYTES = 270e6
"""Of cross-attention keys and values. A step reads all weights once, so large batches pay."""
_MIN_ACTIVE_SHARE = 0.7
"""Dropping finished rows copies the cache, so it waits until only this share is unfinished."""


class Row(NamedTuple):
    """A model, masked or not, and its input. The rows of a batch have the same decoder."""

    model: T5
    prompt: Prompt


class Generation(NamedTuple):
    ids: list[int]
    """They end with `</s>`, unless the limit cut them off."""
    finals: Tensor
    """[ids, D]: the decoder's final state that each token was chosen from."""


def generate(
    model: T5, prompts: Sequence[Prompt], limit: int = MAX_NEW_TOKENS
) -> Iterator[tuple[int, list[int]]]:
    """Yields each prompt's index with its answer, in no fixed order.

    An answer ends with `</s>`, unless it was cut off at `limit` tokens.
    """
    for index, generation in generate_with_states(model, prompts, limit):
        yield index, generation.ids


def generate_with_states(
    model: T5, prompts: Sequence[Prompt], limit: int = MAX_NEW_TOKENS
) -> Iterator[tuple[int, Generation]]:
    """Like `generate`, with the decoder's final states too."""
    return _generate_rows([Row(model, prompt) for prompt in prompts], limit)


def generate_under_cuts(
    model: T5, conditions: Sequence[tuple[Cut, ...]], prompts: Sequence[Prompt]
) -> list[list[list[int]]]:
    """Returns the answers to the prompts under each set of cuts, as [condition][prompt].

    Conditions that cut only the encoder share their batches.
    """
    masked_models = [mask(model, cuts) for cuts in conditions]
    rows = [Row(masked, prompt) for masked in masked_models for prompt in prompts]
    generations = dict(_generate_rows(rows, MAX_NEW_TOKENS))
    answers = (generations[index].ids for index in range(len(rows)))
    return [list(islice(answers, len(prompts))) for _ in conditions]


def prefill(batch: Sequence[Row]) -> DecoderKVCache:
    """Encodes the prompts, and returns a cache that holds their cross-attention keys."""
    source = Tokens.of([row.prompt for row in batch])
    cross = forward.cross_keys(batch[0].model, source, _encode(batch))
    # Every step reads them, so one copy into the attention's layout pays.
    return DecoderKVCache(
        {name: Keys(k.pairs.contiguous(), k.bias, k.sections) for name, k in cross.items()}
    )


def decode_one_token(
    model: T5, kv_cache: DecoderKVCache, last_tokens: list[int], active: list[int]
) -> tuple[list[int], Tensor]:
    """Feeds each row of the cache a token. Returns the `active` rows' next tokens and states."""
    step = kv_cache.length
    key_positions = torch.arange(-model.decoder.prefix_positions, step + 1)
    bias = model.decoder.position_bias(torch.tensor([step]), key_positions)
    finals = kv_cache.feed(model, Tokens.pack([[token] for token in last_tokens]), bias)[active]
    logits = forward.logits(model, finals)
    # numpy's argmax is several times faster than torch's.
    next_tokens = (logits.numpy() if logits.is_cpu else logits).argmax(1).tolist()
    return next_tokens, finals


def generate_batch(batch: Sequence[Row], limit: int) -> list[Generation]:
    """Decodes one batch until every row has ended, or has `limit` tokens."""
    model, kv_cache = batch[0].model, prefill(batch)
    answers: list[list[int]] = [[] for _ in batch]
    finals: list[list[Tensor]] = [[] for _ in batch]
    rows = list(range(len(batch)))  # For each slot of the cache, the row of the batch in it.
    active = list(range(len(batch)))  # The slots whose answers have not ended.
    last_tokens = [model.start] * len(batch)
    for _ in range(limit):
        next_tokens, states = decode_one_token(model, kv_cache, last_tokens, active)
        for slot, token, state in zip(active, next_tokens, states, strict=True):
            last_tokens[slot] = token
            answers[rows[slot]].append(token)
            finals[rows[slot]].append(state)
        active = [slot for slot in active if last_tokens[slot] != model.end]
        if not active:
            break
        if len(active) <= _MIN_ACTIVE_SHARE * len(rows):
            kv_cache.keep_rows(active)
            rows = [rows[slot] for slot in active]
            last_tokens = [last_tokens[slot] for slot in active]
            active = list(range(len(rows)))
    return [Generation(ids, torch.stack(s)) for ids, s in zip(answers, finals, strict=True)]


def _generate_rows(rows: Sequence[Row], limit: int) -> Iterator[tuple[int, Generation]]:
    def run(indices: list[int]) -> list[Generation]:
        return generate_batch([rows[index] for index in indices], limit)

    groups = _group_into_batches(rows)
    for indices, generations in zip(groups, map_in_threads(run, groups), strict=True):
        yield from zip(indices, generations, strict=True)


def _group_into_batches(rows: Sequence[Row]) -> list[list[int]]:
    """Groups the indices of rows that have the same decoder and a similar length."""
    by_decoder: dict[object, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        by_decoder[row.model.decoder.sublayers, row.model.exits].append(index)
    groups = []
    for indices in by_decoder.values():
        model = rows[indices[0]].model
        # A key and a value in each layer, of four bytes a number.
        token_bytes = 2 * 4 * model.embedding.shape[1] * model.shape.decoder_layers
        prompts = [rows[index].prompt for index in indices]
        for batch in batches(prompts, int(_BATCH_BYTES / token_bytes)):
            groups.append([indices[position] for position in batch])
    return groups


def _encode(rows: Sequence[Row]) -> Tensor:
    """Encodes each row with its model, and returns the packed states in the rows' order."""
    by_model: dict[T5, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        by_model[row.model].append(index)
    encoded: dict[int, Tensor] = {}
    for model, indices in by_model.items():
        # The encoder is fastest on pieces that fit the processor's cache.
        for batch in batches([rows[index].prompt for index in indices]):
            piece = [indices[position] for position in batch]
            source = Tokens.of([rows[index].prompt for index in piece])
            states = source.split(forward.encode(model, source))
            encoded.update(zip(piece, states, strict=True))
    return torch.cat([encoded[index] for index in range(len(rows))])
