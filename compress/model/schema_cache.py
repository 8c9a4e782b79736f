"""A batch as the encoder's cached layers read it. `compress.data.schema_cache` has the layout."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from compress.data.schema_cache import ABSENT, cache_layout
from compress.model.batches import Tokens
from compress.model.t5 import TEXT, Stack


class CachedBatch(NamedTuple):
    tokens: Tokens
    """The fresh tokens, in the section TEXT, and then the whole schema's."""
    bias: Tensor  # [B, H, L, L]
    rows: Tensor
    """For each of the source's packed tokens, its index among these."""


def cached_batch(encoder: Stack, source: Tokens) -> CachedBatch:
    text_lengths = [int((part == TEXT).sum()) for part in source.split(source.sections.cpu())]
    layouts = [
        cache_layout(ids.tolist(), text_length, cached, source.question_last)
        for ids, text_length, cached in zip(
            source.split(source.ids.cpu()), text_lengths, source.cached, strict=True
        )
    ]
    tokens = Tokens.pack(
        [[*layout.fresh_ids, *layout.cached_ids] for layout in layouts],
        [len(layout.fresh_ids) for layout in layouts],
    )
    rows, start = [], 0
    for layout in layouts:
        rows += (start + layout.rows).tolist()
        start += len(layout.positions)

    # A fresh token sees the prompt: what was kept of the schema, at its distances there. A cached
    # token sees the whole schema.
    in_prompt = pad_sequence(
        [torch.tensor(layout.positions) for layout in layouts], True, padding_value=ABSENT
    )
    indices = torch.arange(in_prompt.shape[1])
    is_fresh = (tokens.pad(tokens.sections) == TEXT)[:, :, None]
    offsets = torch.where(
        is_fresh, in_prompt[:, None] - in_prompt[:, :, None], indices - indices[:, None]
    )
    seen = torch.where(is_fresh, (in_prompt != ABSENT)[:, None], tokens.valid[:, None])
    bias = encoder.bias_at(offsets).masked_fill(~seen, -torch.inf).transpose(0, 1)
    return CachedBatch(tokens, bias, torch.tensor(rows))
