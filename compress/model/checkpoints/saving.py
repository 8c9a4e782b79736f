"""A tuned model, written as a folder that `loading.load` reads."""

import copy
import os
import re
import shutil
from collections.abc import Sequence
from itertools import chain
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
"""The files that make a folder a model."""


def save(start: Checkpoint, tuned: T5, tokens: Sequence[int], folder: Path) -> None:
    """Writes a model that was tuned from `start`, and its tokenizer. `tokens` are the added ids.

    A write that the system refuses is an `OSError`, whichever library made it.
    """
    try:
        _save_weights(start, tuned, tokens, folder)
    except SafetensorError as error:
        if match := re.search(r"os error (\d+)", str(error)):
            errno = int(match[1])
            raise OSError(errno, os.strerror(errno), str(folder)) from error
        raise CompressError(f"Cannot write the model to {folder}: {error}") from error
    tokenizer_file = save_tokenizer(start.tokenizer, folder)
    # safetensors makes files that only their owner can read. Python's have the umask's mode.
    for weights_file in folder.glob("*.safetensors"):
        shutil.copymode(tokenizer_file, weights_file)


@torch.no_grad()
def _save_weights(start: Checkpoint, tuned: T5, tokens: Sequence[int], folder: Path) -> None:
    """Writes LoRA as a PEFT adapter where `start` can be its base, and all else as a full model."""
    model, original = tuned.to("cpu"), copy.deepcopy(start.original)
    # PEFT takes every T5's tables for tied, and would load added tokens into the wrong one.
    tied = original.lm_head.weight is original.shared.weight
    can_be_base = start.plain and (not tokens or tied)
    with torch.device("cpu"):
        if model.sublayers[0].adapter and can_be_base:
            peft_model = _to_peft(original, model, tokens)
            peft_model.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink()  # PEFT's blank model card.
        elif model.shape.prefixed:
            _merge_into(original, model).config.save_pretrained(folder)
            state = prefixes.to_state_dict(model, dict(original.named_parameters()))
            safetensors.torch.save_file(state, folder / "model.safetensors", {"format": "pt"})
        else:
            _merge_into(original, model).save_pretrained(folder)


def save_tokenizer(tokenizer: Any, folder: Path) -> Path:
    """Writes the tokenizer, and returns the path of its `tokenizer.json`.

    tokenizers reports a full disk as a bare `Exception`, so Python writes that file instead, and
    transformers only the configuration.
    """
    configuration = copy.copy(tokenizer)
    configuration._save_pretrained = lambda file_names, **_: file_names
    configuration.save_pretrained(folder)
    path = folder / "tokenizer.json"
    path.write_text(tokenizer.backend_tokenizer.to_str(pretty=True), encoding="utf-8")
    return path


def _merge_into(original: Any, model: T5) -> Any:
    """Copies the weights into the transformers model, with any LoRA merged, and returns it."""
    original.shared.weight.copy_(model.embedding)
    original.lm_head.weight.copy_(model.unembedding)
    for sub, layers in zip(model.sublayers, _linears_by_sublayer(original), strict=True):
        for number, (linear, matrix) in enumerate(zip(layers, sub.matrices, strict=True)):
            linear.weight.copy_(matrix)
            if sub.adapter:
                down, up = sub.adapter[number]
                linear.weight.addmm_(up, down)
    return original


def _to_peft(original: Any, model: T5, tokens: Sequence[int]) -> Any:
    """Wraps the transformers model in a PEFT model with our LoRA factors and added tokens."""
    from peft import LoraConfig, get_peft_model

    factors = [pair for sub in model.sublayers for pair in sub.adapter or ()]
    first_down, _ = factors[0]
    rank = len(first_down)
    feed_forward_inputs = ["wi"] if model.activation == "relu" else ["wi_0", "wi_1"]
    config = LoraConfig(
        task_type="SEQ_2_SEQ_LM",
        r=rank,
        lora_alpha=rank,
        target_modules=["q", "k", "v", "o", "wo", *feed_forward_inputs],
        trainable_token_indices={"shared": list(tokens)} if tokens else None,
    )
    peft_model = get_peft_model(original, config)
    lora_layers = chain.from_iterable(_linears_by_sublayer(original))
    for linear, (down, up) in zip(lora_layers, factors, strict=True):
        linear.lora_A["default"].weight.copy_(down)
        linear.lora_B["default"].weight.copy_(up)
    if tokens:
        rows = original.shared.token_adapter.trainable_tokens_delta["default"]
        rows.copy_(model.embedding[list(tokens)])
    return peft_model


def _linears_by_sublayer(original: Any) -> list[list[Any]]:
    """Lists a transformers model's linear layers, in the order of `T5.sublayers`."""
    blocks = [*original.encoder.block, *original.decoder.block]
    return [linears(sublayer) for block in blocks for sublayer in block.layer]
