"""Prefix tuning's learned keys and values, as PEFT, UnifiedSKG and `finetune` store them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.errors import CompressError
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Module

BACKBONE = "pretrain_model."
"""UnifiedSKG keeps the T5 itself under this name."""
POSITIONS_KEY = "prefix.placed"
"""Where `finetune` stores `Stack.prefix_positions`. Its checkpoints are known by this key."""
_SUFFIXES: dict[Module, str] = {"decoder.self": "", "decoder.cross": "_dec", "encoder.self": "_enc"}
"""How UnifiedSKG's weight names end, for each kind of attention."""


def from_unifiedskg(model: T5, state: Mapping[str, Tensor]) -> T5:
    """Attaches the prefixes of a UnifiedSKG state dict.

    Each kind of attention has a table of embeddings, and an MLP that expands them.
    """
    if any(name.startswith("knowledge_trans") for name in state):
        raise CompressError("UnifiedSKG checkpoints with 'separate' knowledge are not supported.")

    def expand(suffix: str) -> Tensor:
        def layer(number: int, values: Tensor) -> Tensor:
            name = f"control_trans{suffix}.{number}"
            return F.linear(values, state[f"{name}.weight"].float(), state[f"{name}.bias"].float())

        return layer(2, torch.tanh(layer(0, state[f"wte{suffix}.weight"].float())))

    try:
        return _attach(model, {module: expand(suffix) for module, suffix in _SUFFIXES.items()})
    except KeyError as error:
        raise CompressError(f"The UnifiedSKG checkpoint lacks {error.args[0]}.") from error


def peft_entries(tuned: Any) -> Tensor:
    """Reads the prefix of a PEFT model.

    It is read as PEFT hands it to the model, which for T5 is not the order that it is stored in.
    """
    layers = tuned.get_prompt(1).self_attention_cache.layers
    return _flatten([torch.cat([layer.keys, layer.values]) for layer in layers]).detach()


def from_peft(model: T5, entries: Tensor) -> T5:
    """Attaches a PEFT prefix.

    PEFT puts it in the decoder's cache, so it takes the positions before the first token.
    """
    return _with_positions(_attach(model, {"decoder.self": entries.float()}), len(entries))


def to_state_dict(model: T5, backbone: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Builds the state dict that `finetune` writes for a prefix-tuned model.

    The T5 is under UnifiedSKG's name too, so that transformers cannot silently load it without
    its prefix.
    """
    state = {BACKBONE + name: weight.detach() for name, weight in backbone.items()}
    for module in model.shape.prefixed:
        by_layer = [
            sub.prefix for sub in model.sublayers if sub.module == module and sub.prefix is not None
        ]
        state[f"prefix.{module}"] = _flatten(by_layer).contiguous()
    return state | {POSITIONS_KEY: torch.tensor(model.decoder.prefix_positions)}


def from_state_dict(model: T5, state: Mapping[str, Tensor]) -> T5:
    """Attaches the prefixes that `to_state_dict` stored."""
    entries = {
        module: state[f"prefix.{module}"] for module in _SUFFIXES if f"prefix.{module}" in state
    }
    return _with_positions(_attach(model, entries), int(state[POSITIONS_KEY]))


def _flatten(by_layer: list[Tensor]) -> Tensor:
    """Joins each layer's prefix [2, H, P, W] into one tensor [P, layers * 2 * H * W]."""
    return torch.stack(by_layer).permute(3, 0, 1, 2, 4).flatten(1)


def _with_positions(model: T5, count: int) -> T5:
    return replace(model, decoder=replace(model.decoder, prefix_positions=count))


def _attach(model: T5, entries: dict[Module, Tensor]) -> T5:
    """Gives each sublayer its slice of its module's tensor [P, layers * 2 * H * W]."""

    def attach(sub: Sublayer) -> Sublayer:
        if sub.module not in entries:
            return sub
        flat = entries[sub.module]
        heads, head_width = sub.output.shape[:2]
        layout = torch.Size([model.shape.layers(sub.module), 2, heads, head_width])
        if flat.shape[1] != layout.numel():
            raise CompressError(f"The prefix of {sub.module} does not fit the model's heads.")
        return replace(sub, prefix=flat.unflatten(1, layout)[:, sub.layer].permute(1, 2, 0, 3))

    shape = model.shape.model_copy(update={"prefixed": tuple(entries)})
    return replace(model.map(attach), shape=shape)
