"""Magnitude and Taylor importance of each head and channel, as torch-pruning computes them."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torch_pruning as tp
from torch import Tensor, nn

from compress.model import device
from compress.model.batches import Batch, expected
from compress.model.checkpoints.conversion import linears
from compress.model.checkpoints.loading import Checkpoint
from compress.model.t5 import T5, Sublayer


@torch.enable_grad()
def library_importance(
    checkpoint: Checkpoint, batches: Sequence[Batch]
) -> dict[str, dict[str, Tensor]]:
    """By method and then sublayer name, one score for each head or feed-forward channel.

    The library's defaults apply, so the scores of each sublayer have a mean of 1. It sees the
    transformers model only, so the gradients of a prefix-tuned checkpoint are without its prefix.
    """
    model, hf_model = checkpoint.model, _frozen_copy(checkpoint.original)
    methods = {
        "magnitude": tp.importance.GroupMagnitudeImportance(),
        "Taylor": tp.importance.GroupTaylorImportance(),
    }
    scores: dict[str, dict[str, Tensor]] = {method: {} for method in methods}
    # One stack has gradients at a time, which halves the memory that they take.
    for stack, hf_stack in ((model.encoder, hf_model.encoder), (model.decoder, hf_model.decoder)):
        hf_stack.block.requires_grad_(True)
        _accumulate_gradients(hf_model, model, batches)
        hf_sublayers = [hf_sublayer for block in hf_stack.block for hf_sublayer in block.layer]
        for sublayer, hf_sublayer in zip(stack.sublayers, hf_sublayers, strict=True):
            group = _dependency_group(sublayer, hf_sublayer)
            for method, importance in methods.items():
                # As in the library's pruner, a head scores the mean of its channels.
                by_unit = importance(group).view(len(sublayer.units), -1)
                scores[method][sublayer.name] = by_unit.mean(dim=1)
        hf_stack.block.requires_grad_(False).zero_grad()
    return scores


def _frozen_copy(original: Any) -> Any:
    """Copies the model to the current device. On the CPU, it shares the original's memory."""
    parameters = {
        id(weight): nn.Parameter(weight.detach().to(device.current()), requires_grad=False)
        for weight in original.parameters()
    }
    return copy.deepcopy(original, memo=parameters)


def _accumulate_gradients(hf_model: Any, model: T5, batches: Sequence[Batch]) -> None:
    """Sums the gradients of the answers' cross-entropy, a question at a time to save memory."""
    for source, target in batches:
        prompts, decoder_inputs = source.split(source.ids), target.split(target.ids)
        answers = target.split(expected(model, (source, target)))
        positions = source.positions.expand(len(prompts), -1)
        for row, (decoder_input, answer) in enumerate(zip(decoder_inputs, answers, strict=True)):
            prompt = prompts[row][positions[row, : len(prompts[row])].argsort()]
            output = hf_model(prompt[None], decoder_input_ids=decoder_input[None], use_cache=False)
            F.cross_entropy(output.logits[0], answer, reduction="sum").backward()


def _dependency_group(sublayer: Sublayer, hf_sublayer: Any) -> Any:
    """Has the library trace which rows and columns belong to each of the sublayer's channels.

    The sublayer is traced alone and without the position bias. All layers share that bias, so
    the library would otherwise tie each head to the same head of every other layer.
    """
    states = torch.zeros(1, 2, len(sublayer.norm))
    inputs = {"hidden_states": states}
    if sublayer.attends:
        inputs["position_bias"] = torch.zeros(1, len(sublayer.units), 2, 2)
    if sublayer.module == "decoder.cross":
        inputs["key_value_states"] = states
    attention_or_ffn = next(hf_sublayer.children())
    graph = tp.DependencyGraph().build_dependency(
        attention_or_ffn,
        inputs,
        output_transform=lambda output: output[0] if sublayer.attends else output,
    )
    first = linears(hf_sublayer)[0]
    return graph.get_pruning_group(first, tp.prune_linear_out_channels, range(first.out_features))
