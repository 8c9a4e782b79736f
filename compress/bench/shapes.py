"""Larger T5s with random weights, which take as long as trained ones over as many tokens."""

from dataclasses import replace

import torch
from transformers import T5Config, T5ForConditionalGeneration

from compress.bench.process import Backend
from compress.model import device
from compress.model.checkpoints.conversion import convert
from compress.model.checkpoints.loading import Checkpoint

SHAPES = {
    "t5-small": {"d_model": 512, "d_ff": 2048, "num_layers": 6, "num_heads": 8},
    "t5-base": {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12},
    "t5-large": {"d_model": 1024, "d_ff": 4096, "num_layers": 24, "num_heads": 16},
}
_ANSWER_TOKENS = 35
"""The length of a typical answer."""


def random_checkpoint(like: Checkpoint, shape: str) -> Checkpoint:
    """A T5 of the named shape with `like`'s tokenizer, and random weights that never stop."""
    vocab_size = like.original.config.vocab_size
    with torch.device("cpu"), torch.no_grad():
        torch.manual_seed(0)
        config = T5Config(vocab_size=vocab_size, decoder_start_token_id=0, **SHAPES[shape])
        original = T5ForConditionalGeneration(config).eval()
        # The EOS logit is then 0, and some other token's is always higher.
        original.shared.weight[config.eos_token_id] = 0
        model = convert(original)
    return replace(like, name=shape, model=model.to(device.current()), original=original)


def with_typical_length(backend: Backend) -> Backend:
    """Limits a random model's answers, so that each is exactly as long as a typical one."""
    return replace(backend, options=backend.options | {"limit": _ANSWER_TOKENS})


def describe(shape: str, questions: int) -> str:
    return (
        f"{questions:,} questions, with random weights in the shape of {shape} and "
        f"{_ANSWER_TOKENS} tokens in each answer "
        "(no cuts, no drafts, and no meaning in the accuracy)"
    )
