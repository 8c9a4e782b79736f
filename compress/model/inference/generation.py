"""Greedy decoding in batches, in fp32: the clean model's answers, and those under a mask."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, product
from operator import itemgetter

import torch
from torch import Tensor

from compress.data.serialise import Prompt
from compress.data.tokens import MAX_NEW_TOKENS
from compress.model import forward
from compress.model.batches import Tokens, batches
from compress.model.forward import Keys
from compress.model.hardware.threads import map_in_threads
from compress.model.masks import mask
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Cut

_BATCH_BYTES = 270e6
"""Of cross-attention keys and values. A step reads all weights once, so large batches pay."""


Row = tuple[T5, Prompt]
"""A model, masked or not, and its input. The rows of a batch have the same decoder."""


def generate(
    model: T5, prompts: Sequence[Prompt], limit: int = MAX_NEW_TOKENS
) -> Iterator[tuple[int, list[int]]]:
    """Each prompt's index with its answer, which ends with `</s>` unless it was cut off."""
    return ((index, ids) for index, ids, _ in generate_with_states(model, prompts, limit))


def generate_with_states(
    model: T5, prompts: Sequence[Prompt], limit: int = MAX_NEW_TOKENS
) -> Iterator[tuple[int, list[int], Tensor]]:
    """And the decoder's final state that each token was chosen from."""
    return _generate([(model, prompt) for prompt in prompts], limit)


def generate_under(
    model: T5, conditions: Sequence[tuple[Cut, ...]], prompts: Sequence[Prompt]
) -> list[list[list[int]]]:
    """The answers under each condition. Those that cut only the encoder share their batches."""
    rows = list(product([mask(model, cuts) for cuts in conditions], prompts))
    answers = (ids for _, ids, _ in sorted(_generate(rows, MAX_NEW_TOKENS), key=itemgetter(0)))
    return [list(islice(answers, len(prompts))) for _ in conditions]


def _generate(rows: Sequence[Row], limit: int) -> Iterator[tuple[int, list[int], Tensor]]:
    by_decoder, groups = defaultdict(list), []
    for index, (model, _) in enumerate(rows):
        by_decoder[model.decoder.sublayers].append(index)
    for indices in by_decoder.values():
        token_bytes = 8 * model.embedding.shape[1] * model.shape.decoder_layers
        parts = batches([rows[i][1] for i in indices], int(_BATCH_BYTES / token_bytes))
        groups += [[indices[place] for place in part] for part in parts]
    answers = map_in_threads(lambda own: _decode([rows[i] for i in own], limit), groups)
    for group, (ids, finals) in zip(groups, answers, strict=True):
        yield from zip(group, ids, finals, strict=True)


def _encode(rows: Sequence[Row]) -> Tensor:
    encoded: dict[int, Tensor] = {}
    for model in {model for model, _ in rows}:
        own = [index for index, row in enumerate(rows) if row[0] is model]
        # The encoder is fastest on pieces that fit the cache.
        for piece in batches([rows[index][1] for index in own]):
            source = Tokens.of([rows[own[place]][1] for place in piece])
            states = source.split(forward.encode(model, source))
            encoded.update(zip([own[place] for place in piece], states, strict=True))
    return torch.cat([encoded[index] for index in range(len(rows))])


def _decode(batch: Sequence[Row], limit: int) -> tuple[list[list[int]], list[Tensor]]:
    model, prompts = batch[0][0], [prompt for _, prompt in batch]
    cross = forward.cross_keys(model, Tokens.of(prompts), _encode(batch))
    cross = {name: Keys(k.pairs.contiguous(), k.bias, k.sections) for name, k in cross.items()}
    answers: list[list[int]] = [[] for _ in prompts]
    finals: dict[int, list[Tensor]] = {id(answer): [] for answer in answers}
    past: dict[str, Tensor] = {}
    live, rows = answers, list(range(len(prompts)))

    def own_keys(sub: Sublayer, normed: Tensor) -> Keys:
        new = forward.project_pairs(sub, normed, tokens)
        if step % 16 == 0:
            room = new.new_empty((*new.shape[:3], 16, new.shape[4]))
            past[sub.name] = torch.cat([past[sub.name], room], 3) if step else room
        pairs = past[sub.name][:, :, :, : step + 1]
        pairs[:, :, :, step:] = new
        return Keys(pairs, bias[None, sub.units], tokens.sections[:, None].expand(-1, step + 1))

    for step in range(limit):
        tokens = Tokens.pack([answer[-1:] or [model.start] for answer in live])
        bias = model.decoder.position_bias(
            torch.tensor([step]), torch.arange(-model.decoder.placed, step + 1)
        )
        keys = forward.decoder_keys(own_keys, cross)
        states = model.embedding[tokens.ids]
        states = forward.run(model, model.decoder.sublayers, states, tokens, keys)
        scores = forward.logits(model, states[rows])
        # numpy's argmax is several times faster than torch's.
        chosen = (scores.numpy() if scores.is_cpu else scores).argmax(1).tolist()
        for row, token in zip(rows, chosen, strict=True):
            live[row].append(token)
            finals[id(live[row])].append(states[row])
        rows = [row for row in rows if live[row][-1] != model.end]
        if not rows:
            break
        # Dropping finished rows copies the caches, so it waits until enough have finished.
        if len(rows) <= 0.7 * len(live):
            past.update({name: pairs[:, rows] for name, pairs in past.items()})
            cross = {
                name: Keys(k.pairs[:, rows], k.bias[rows], k.sections[rows])
                for name, k in cross.items()
            }
            live, rows = [live[row] for row in rows], list(range(len(rows)))
    return answers, [torch.stack(states) for states in finals.values()]
