"""A tuned model, written as a folder that `checkpoint.load` reads."""

import copy
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from compress.errors import CompressError
from compress.model.checkpoints import prefixes
from compress.model.checkpoints.conversion import linears
from compress.model.checkpoints.loading import Checkpoint
from compress.model.t5 import T5

CONFIGS = ("config.json", "adapter_config.json")


def save(start: Checkpoint, tuned: T5, tokens: Sequence[int], folder: Path) -> None:
    """Writes the model and its tokenizer. `tokens` were added to the vocabulary.

    A write that the system refuses is an `OSError`, whichever library made it.
    """
    try:
        _save_weights(start, tuned, tokens, folder)
    except SafetensorError as error:
        if found := re.search(r"os error (\d+)", str(error)):
            number = int(found[1])
            raise OSError(number, os.strerror(number), str(folder)) from error
        raise CompressError(f"Cannot write the model to {folder}: {error}") from error
    tokenizer_file = _save_tokenizer(start.tokenizer, folder)
    # safetensors makes files that only their owner can read. Python's have the umask's mode.
    for weights_file in folder.glob("*.safetensors"):
        shutil.copymode(tokenizer_file, weights_file)


@torch.no_grad()
def _save_weights(start: Checkpoint, tuned: T5, tokens: Sequence[int], folder: Path) -> None:
    """LoRA is a PEFT adapter where `start` can be its base."""
    model, original = tuned.to("cpu"), copy.deepcopy(start.original)
    # PEFT takes every T5's tables for tied, and would load added tokens into the wrong one.
    fits = start.plain and (not tokens or original.lm_head.weight is original.shared.weight)
    with torch.device("cpu"):
        if model.sublayers[0].adapter and fits:
            _adapter(original, model, tokens).save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink()  # PEFT's blank model card.
        elif model.shape.prefixed:
            _merged(original, model).config.save_pretrained(folder)
            state = prefixes.stored(model, dict(original.named_parameters()))
            safetensors.torch.save_file(state, folder / "model.safetensors", {"format": "pt"})
        else:
            _merged(original, model).save_pretrained(folder)


def _save_tokenizer(tokenizer: Any, folder: Path) -> Path:
    """tokenizers reports a full disk as a bare `Exception`, so Python writes its file instead, and
    transformers only the configuration."""
    configuration = copy.copy(tokenizer)
    configuration._save_pretrained = lambda file_names, **_: file_names
    configuration.save_pretrained(folder)
    path = folder / "tokenizer.json"
    path.write_text(tokenizer.backend_tokenizer.to_str(pretty=True), encoding="utf-8")
    return path


def _merged(original: Any, model: T5) -> Any:
    original.shared.weight.copy_(model.embedding)
    original.lm_head.weight.copy_(model.unembedding)
    for sub, own in zip(model.sublayers, _every(original), strict=True):
        for number, (linear, matrix) in enumerate(zip(own, sub.matrices, strict=True)):
            linear.weight.copy_(matrix)
            if sub.adapter:
                down, up = sub.adapter[number]
                linear.weight.addmm_(up, down)
    return original


def _adapter(original: Any, model: T5, tokens: Sequence[int]) -> Any:
    from peft import LoraConfig, get_peft_model

    pairs = [pair for sub in model.sublayers for pair in sub.adapter or ()]
    rank, gated = len(pairs[0][0]), model.activation != "relu"
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM",
        r=rank,
        lora_alpha=rank,
        target_modules=[*"qkvo", "wo", *(("wi_0", "wi_1") if gated else ("wi",))],
        trainable_token_indices={"shared": [*tokens]} if tokens else None,
    )
    adapted = get_peft_model(original, config)
    every = [linear for own in _every(original) for linear in own]
    for linear, (down, up) in zip(every, pairs, strict=True):
        linear.lora_A["default"].weight.copy_(down)
        linear.lora_B["default"].weight.copy_(up)
    if tokens:
        rows = original.shared.token_adapter.trainable_tokens_delta["default"]
        rows.copy_(model.embedding[[*tokens]])
    return adapted


def _every(original: Any) -> list[list[Any]]:
    blocks = [*original.encoder.block, *original.decoder.block]
    return [linears(part) for block in blocks for part in block.layer]
