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
PLACED = "prefix.placed"
_SUFFIXES: dict[Module, str] = {"decoder.self": "", "decoder.cross": "_dec", "encoder.self": "_enc"}


def from_unifiedskg(model: T5, state: Mapping[str, Tensor]) -> T5:
    """Each kind of attention has a table of embeddings, and an MLP that expands them."""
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
    """As PEFT hands them to the model, which for T5 is not the order that it stores them in."""
    layers = tuned.get_prompt(1).self_attention_cache.layers
    pairs = torch.stack([torch.cat([layer.keys, layer.values]) for layer in layers])
    return pairs.detach().permute(3, 0, 1, 2, 4).flatten(1)


def from_peft(model: T5, entries: Tensor) -> T5:
    """PEFT puts them in the decoder's cache, so they take the positions before the first token."""
    prefixed = _attach(model, {"decoder.self": entries.float()})
    return replace(prefixed, decoder=replace(prefixed.decoder, placed=len(entries)))


def stored(model: T5, backbone: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The T5 is under UnifiedSKG's name too, so that transformers cannot load it without its prefix
    and say nothing."""
    state = {BACKBONE + name: weight.detach() for name, weight in backbone.items()}
    for module in model.shape.prefixed:
        own = [
            sub.prefix for sub in model.sublayers if sub.module == module and sub.prefix is not None
        ]
        state[f"prefix.{module}"] = torch.stack(own).permute(3, 0, 1, 2, 4).flatten(1).contiguous()
    return state | {PLACED: torch.tensor(model.decoder.placed)}


def from_stored(model: T5, state: Mapping[str, Tensor]) -> T5:
    entries = {own: state[f"prefix.{own}"] for own in _SUFFIXES if f"prefix.{own}" in state}
    prefixed = _attach(model, entries)
    return replace(prefixed, decoder=replace(prefixed.decoder, placed=int(state[PLACED])))


def _attach(model: T5, entries: dict[Module, Tensor]) -> T5:
    """Each tensor is [P, layers * 2 * H * W]."""

    def attach(sub: Sublayer) -> Sublayer:
        if sub.module not in entries:
            return sub
        own, layout = (
            entries[sub.module],
            (model.shape.layers(sub.module), 2, *sub.output.shape[:2]),
        )
        if own.shape[1] != torch.Size(layout).numel():
            raise CompressError(f"The prefix of {sub.module} does not fit the model's heads.")
        return replace(sub, prefix=own.unflatten(1, layout)[:, sub.layer].permute(1, 2, 0, 3))

    return replace(
        model.map(attach), shape=model.shape.model_copy(update={"prefixed": (*entries,)})
    )
