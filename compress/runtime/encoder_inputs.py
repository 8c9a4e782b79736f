"""What the CPU's encoder graph is told of its tokens: their positions, and which of them stay."""

from typing import NamedTuple

import numpy as np

from compress.data.prompt import Prompt
from compress.data.schema_cache import ABSENT, cache_layout
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.sessions import Arrays


class EncoderInputs(NamedTuple):
    ids: list[int]
    """The tokens that the encoder graph begins with."""
    cached_ids: tuple[int, ...]
    """Those that the schema graph reads."""
    arrays: Arrays
    remaining: np.ndarray
    """The indices of the prompt's tokens that reach the encoder's end."""


def encoder_inputs(contents: BundleFiles, prompt: Prompt, caches_schemas: bool) -> EncoderInputs:
    ids, text_length = prompt.ids, prompt.text_length
    in_prompt = rows = np.arange(len(ids))
    read_at = prompt.positions
    first_ids, cached_ids = ids, tuple[int, ...]()
    if contents.caches_whole_schema:
        layout = cache_layout(ids, text_length, prompt.cached, prompt.question_last)
        first_ids, cached_ids, positions, rows = layout
        arrays = position_inputs(contents, positions, len(first_ids), queries=len(first_ids))
        arrays["bias"][..., positions == ABSENT] = -np.inf
    else:
        arrays = position_inputs(contents, read_at, text_length)
        if caches_schemas:
            first_ids, cached_ids = ids[:text_length], tuple(ids[text_length:])

    for layer, dropped in contents.stages.items():
        stays = np.array([ids[position] not in dropped for position in in_prompt.tolist()])
        stays[:text_length] = True
        in_prompt = in_prompt[stays]
        arrays[f"kept.{layer}"] = rows[stays]
        for name, array in position_inputs(contents, read_at[in_prompt], text_length).items():
            arrays[f"{name}.{layer}"] = array
        rows = np.arange(len(in_prompt))
    return EncoderInputs(first_ids, cached_ids, arrays, in_prompt)


def position_inputs(
    contents: BundleFiles, positions: np.ndarray, text_length: int, queries: int | None = None
) -> Arrays:
    """The relative position bias for the first `queries` of the tokens, and each one's section."""
    table = contents.positions
    offsets = positions - positions[:queries, None] + table.shape[1] // 2
    return {
        "bias": table.take(offsets, axis=1, mode="clip")[None],
        "sections": (np.arange(len(positions)) >= text_length).astype(np.int64),
        "text_length": np.array([text_length], np.int64),
    }
