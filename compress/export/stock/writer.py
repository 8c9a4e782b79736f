"""A pruned model in, a folder for `T5ForConditionalGeneration.from_pretrained` out.

That class has one feed-forward width and one number of heads for all its layers. So it loses whole
layers, and as many channels and heads as every layer can spare. Other cut units stay, as zeros.
"""

import copy
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch_pruning as tp
from torch import nn

from compress.errors import CompressError
from compress.export.stock.files import save_model
from compress.model.checkpoints.conversion import linears
from compress.model.checkpoints.loading import Checkpoint
from compress.model.t5 import T5, Stack, Sublayer
from compress.records.cuts import STACK_MODULES


class _Part(NamedTuple):
    """A transformers sublayer, with what is left of it."""

    hf_sublayer: Any
    module: str
    left: Sublayer | None

    @property
    def units(self) -> set[int]:
        return set(self.left.units.tolist()) if self.left else set()


@torch.no_grad()
def export(model: T5, source: Checkpoint, folder: Path) -> None:
    """`model` is the checkpoint's after its cuts, each of which removes heads or channels."""
    if any(sub.bias is not None for sub in model.sublayers):
        raise CompressError(
            "The plan's healed weights add a constant to some sublayers, for which transformers' "
            "T5 has no place. Heal it with --format transformers."
        )
    model, hf_model = model.to("cpu"), copy.deepcopy(source.original)
    with torch.device("cpu"):
        encoder = _drop_layers(hf_model.encoder, model.encoder, "encoder")
        decoder = _drop_layers(hf_model.decoder, model.decoder, "decoder")
        for part in encoder + decoder:
            _copy_weights(part)
        config = hf_model.config
        config.num_layers = len(hf_model.encoder.block)
        config.num_decoder_layers = len(hf_model.decoder.block)
        config.d_ff = _narrow_feed_forward(encoder + decoder, model.shape.channels)
        config.num_heads = _narrow_attention(encoder + decoder, model.shape.heads)
    save_model(hf_model, source, folder)


def _drop_layers(hf_stack: Any, stack: Stack, name: str) -> list[_Part]:
    """Removes the layers that have nothing left, and returns the others' sublayers."""
    left = {(sub.module, sub.layer): sub for sub in stack.sublayers}
    layers = sorted({layer for _, layer in left}) or [0]
    position_bias = hf_stack.block[0].layer[0].SelfAttention.relative_attention_bias
    hf_stack.block = nn.ModuleList(hf_stack.block[layer] for layer in layers)
    hf_stack.block[0].layer[0].SelfAttention.relative_attention_bias = position_bias
    return [
        _Part(hf_sublayer, module, left.get((module, layer)))
        for layer, block in zip(layers, hf_stack.block, strict=True)
        for module, hf_sublayer in zip(STACK_MODULES[name], block.layer, strict=True)
    ]


def _copy_weights(part: _Part) -> None:
    """Puts each unit that is left in its old place, and zeros in the others'."""
    *inputs, output = linears(part.hf_sublayer)
    for linear in (*inputs, output):
        linear.weight.zero_()
    if part.left:
        by_unit = (-1, part.left.output.shape[1])
        for linear, weight in zip(inputs, part.left.inputs, strict=True):
            linear.weight.unflatten(0, by_unit)[part.left.units] = weight
        output.weight.T.unflatten(0, by_unit)[part.left.units] = part.left.output


def _narrow_feed_forward(parts: list[_Part], channels: int) -> int:
    feed_forward = [part for part in parts if part.module.endswith(".ffn")]
    width = max(1, *(len(part.units) for part in feed_forward))
    for part in feed_forward:
        _remove_units(part, _spare(part.units, channels, width), channels)
    return width


def _narrow_attention(parts: list[_Part], heads: int) -> int:
    """A stack's self-attention layers share one position bias, so they must lose the same heads."""
    groups = [
        [part for part in parts if part.module == module]
        for module in ("encoder.self", "decoder.self")
    ]
    groups += [[part] for part in parts if part.module == "decoder.cross"]
    in_use = [set[int]().union(*(part.units for part in group)) for group in groups]
    count = max(1, *map(len, in_use))
    for group, used in zip(groups, in_use, strict=True):
        spare = _spare(used, heads, count)
        for part in group:
            _remove_units(part, spare, heads)
        attention = next(group[0].hf_sublayer.children())
        if spare and hasattr(attention, "relative_attention_bias"):
            tp.prune_embedding_out_channels(attention.relative_attention_bias, spare)
    return count


def _spare(used: set[int], total: int, wanted: int) -> list[int]:
    """As many unused units as must go to leave the wanted number."""
    return sorted(set(range(total)) - used)[: total - wanted]


def _remove_units(part: _Part, units: list[int], total: int) -> None:
    *inputs, output = linears(part.hf_sublayer)
    width = output.in_features // total
    if channels := [unit * width + offset for unit in units for offset in range(width)]:
        for linear in inputs:
            tp.prune_linear_out_channels(linear, channels)
        tp.prune_linear_in_channels(output, channels)
