"""Attention weights, which the fused attention kernel of the forward pass never returns."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.data.prompt import Node, Prompt, nodes
from compress.interventions.cases import uniquely_named
from compress.model import forward
from compress.model.batches import Tokens, teacher_forced_batch
from compress.model.parallel.threads import map_in_threads
from compress.model.t5 import T5, Sublayer

_INPUT_SECTIONS = ("text", "self", "context", "others")
"""As in Table 6. The context is the other nodes, and the others are separators and values."""
_TEXT, _SELF_NODE, _CONTEXT, _OTHERS = range(len(_INPUT_SECTIONS))


class ColumnAttention(NamedTuple):
    """How much each column of one input attends to each section."""

    nodes: list[Node]
    attention: np.ndarray
    """[column, layer, head, section], averaged over the column's tokens."""


@torch.inference_mode()
def encoder_weights(model: T5, prompt: Prompt) -> list[Tensor]:
    """The self-attention weights [head, query, key] of each encoder layer."""
    source = Tokens.of([prompt])
    keys = forward.encoder_keys(model, source)
    by_layer = []

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor) -> None:
        if sub.attends:
            by_layer.append(_attention_weights(sub, normed, keys(sub, normed)))

    forward.encode(model, source, observe)
    return by_layer


@torch.inference_mode()
def head_weights(model: T5, prompt: Prompt, answer: list[int]) -> dict[str, Tensor]:
    """The weights [head, query, input token] of each sublayer that attends to the input."""
    source, target = teacher_forced_batch([prompt], [answer], model.start)
    by_name = {}

    def observe(
        keys: forward.KeySource, sub: Sublayer, _: Tensor, normed: Tensor, __: Tensor
    ) -> None:
        if sub.module in ("encoder.self", "decoder.cross"):
            weights = _attention_weights(sub, normed, keys(sub, normed))
            by_name[sub.name] = weights[..., -len(prompt.ids) :]  # Without a prefix's keys.

    encodings = forward.encode(model, source, partial(observe, forward.encoder_keys(model, source)))
    cross = forward.cross_keys(model, source, encodings)
    forward.decode_with_cross_keys(
        model, cross, target, partial(observe, lambda sub, _: cross[sub.name])
    )
    return by_name


def cross_weights(model: T5, prompt: Prompt, answer: list[int]) -> Tensor:
    """The cross-attention weights [answer token, input token], averaged over layers and heads."""
    weights = head_weights(model, prompt, answer)
    return torch.stack([weights[sub.name].mean(0) for sub in model.cross_attention]).mean(0)


def section_names(model: T5) -> list[str]:
    """The sections of `ColumnAttention`, in order. Each entry of a learned prefix is one."""
    prefix = [f"prefix {entry}" for entry in range(model.sublayers[0].prefix_length)]
    return [*prefix, *_INPUT_SECTIONS]


def column_attention(model: T5, prompts: Sequence[Prompt]) -> list[ColumnAttention]:
    """Sums the encoder's attention from each column over each section (section 6.2.2).

    A column whose name the input holds twice is left out (appendix B.2).
    """
    prefix_length = model.sublayers[0].prefix_length

    def measure(prompt: Prompt) -> ColumnAttention:
        all_nodes = nodes(prompt)
        columns = [
            node for node in uniquely_named(all_nodes) if node.column is not None and node.span
        ]
        token_sections = _token_sections(prompt, all_nodes, columns)
        mean_over_column = F.normalize((token_sections == _SELF_NODE).float(), p=1)
        prefix_sections = torch.arange(prefix_length).expand(len(columns), -1)
        key_sections = torch.cat([prefix_sections, token_sections + prefix_length], 1)
        in_section = F.one_hot(key_sections, prefix_length + len(_INPUT_SECTIONS)).float()
        by_layer = [
            # h is the head, c the column, k the key and s the section.
            torch.einsum("hck,cks->chs", mean_over_column @ weights, in_section)
            for weights in encoder_weights(model, prompt)
        ]
        return ColumnAttention(columns, torch.stack(by_layer, 1).cpu().numpy())

    return list(map_in_threads(measure, prompts))


def _token_sections(prompt: Prompt, all_nodes: list[Node], columns: list[Node]) -> Tensor:
    """[column, token]: each token's section, when that column is the self-node."""
    sections = torch.full((len(columns), len(prompt.ids)), _OTHERS)
    sections[:, : prompt.text_length] = _TEXT
    sections[:, [position for node in all_nodes for position in node.span]] = _CONTEXT
    for row, column in enumerate(columns):
        sections[row, column.span.start : column.span.stop] = _SELF_NODE
    return sections


def _attention_weights(sub: Sublayer, normed: Tensor, keys: forward.Keys) -> Tensor:
    """[head, query, key] of one sequence, without cuts. A prefix's keys come first."""
    keys = forward.prefixed(sub, keys)
    queries = torch.einsum("nd,uwd->unw", normed, sub.inputs[0])
    return (queries @ keys.pairs[0, 0].mT + keys.bias[0]).softmax(-1)
