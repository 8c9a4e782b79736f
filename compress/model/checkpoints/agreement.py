"""The check, at each load, that our forward pass computes what transformers and PEFT do."""

from typing import Any

import torch
from torch import Tensor

from compress.errors import CompressError
from compress.model import forward
from compress.model.batches import Tokens
from compress.model.t5 import T5

_SOURCE_TOKENS, _TARGET_TOKENS = 24, 8
_MAX_ERROR = 1e-3
"""As a share of the logits' spread. Rounding in fp32 gives about a hundredth of it."""


@torch.no_grad()
def library_logits(library_model: Any) -> Tensor:
    """The logits of a transformers or PEFT model on the check's input."""
    source, target = _token_ids(library_model.config.vocab_size)
    inputs = {
        "input_ids": torch.tensor([source]),
        "attention_mask": torch.ones(1, len(source), dtype=torch.long),
        "decoder_input_ids": torch.tensor([target]),
    }
    return library_model(**inputs).logits[0]


@torch.no_grad()
def check_agreement(name: str, model: T5, expected: Tensor) -> None:
    """Refuses a model whose logits are not the `library_logits` of its checkpoint."""
    source, target = _token_ids(len(model.embedding))
    states = forward.force(model, Tokens.pack([source]), Tokens.pack([target]))
    error = float((forward.logits(model, states) - expected).std() / expected.std())
    if not error <= _MAX_ERROR:  # NaN fails too.
        raise CompressError(
            f"compress cannot run {name} as transformers does: their logits differ by {error:.1%}. "
            "Its configuration or its adapter changes the model in a way that is not supported."
        )


def _token_ids(vocabulary_size: int) -> tuple[list[int], list[int]]:
    """A source and a target from all over the vocabulary."""
    ids = torch.linspace(0, vocabulary_size - 1, _SOURCE_TOKENS + _TARGET_TOKENS).long().tolist()
    return ids[_TARGET_TOKENS:], ids[:_TARGET_TOKENS]
