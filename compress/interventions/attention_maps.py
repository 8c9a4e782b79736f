"""Attention weights, which the fused forward pass never shows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.data.serialise import Node, Prompt, nodes
from compress.data.tokens import Vocabulary
from compress.model import forward
from compress.model.batches import Tokens, teacher_forced_batch
from compress.model.hardware.threads import map_in_threads
from compress.model.t5 import T5, Sublayer


class Columns(NamedTuple):
    nodes: list[Node]
    attention: np.ndarray
    """[column, layer, head, section], averaged over the column's tokens."""


def weights(sub: Sublayer, normed: Tensor, keys: forward.Keys) -> Tensor:
    """[U, queries, keys] of one uncut sequence. A prefix's keys come first."""
    keys, query = forward.prefixed(sub, keys), torch.einsum("nd,uwd->unw", normed, sub.inputs[0])
    return (query @ keys.pairs[0, 0].mT + keys.bias[0]).softmax(-1)


@torch.inference_mode()
def encoder_weights(model: T5, prompt: Prompt) -> list[Tensor]:
    source, found = Tokens.of([prompt]), []
    keys = forward.encoder_keys(model, source)

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        if sub.attends:
            found.append(weights(sub, normed, keys(sub, normed)))

    forward.encode(model, source, observe)
    return found


@torch.inference_mode()
def cross_weights(model: T5, prompt: Prompt, answer: list[int]) -> Tensor:
    """[answer's tokens, input's tokens], averaged over layers and heads."""
    (source, target), found = teacher_forced_batch([prompt], [answer], model.start), []
    encoded = forward.encode(model, source)
    cross = forward.cross_keys(model, source, encoded)

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, active: Tensor) -> None:
        if sub.name in cross:
            found.append(weights(sub, normed, cross[sub.name]).mean(0)[:, -len(prompt.ids) :])

    forward.decode(model, source, encoded, target, observe)
    return torch.stack(found).mean(0)


def section_names(model: T5) -> list[str]:
    """Context is the other names, and others are the separators and values."""
    prefix = [f"prefix {entry}" for entry in range(model.sublayers[0].prefix_length)]
    return [*prefix, "text", "self", "context", "others"]


def column_attention(model: T5, prompts: Sequence[Prompt], vocabulary: Vocabulary) -> list[Columns]:
    """A column whose name the input holds twice is left out (appendix B.2)."""
    prefix = model.sublayers[0].prefix_length

    def measure(prompt: Prompt) -> Columns:
        every = nodes(prompt, vocabulary)
        repeats = Counter(node.name for node in every)
        columns = [n for n in every if n.column is not None and repeats[n.name] == 1 and n.span]
        sections = torch.full((len(columns), len(prompt.ids)), 3)
        sections[:, : prompt.text_length] = 0
        sections[:, [place for node in every for place in node.span]] = 2
        for row, column in enumerate(columns):
            sections[row, column.span.start : column.span.stop] = 1
        own, before = F.normalize((sections == 1).float(), 1), torch.arange(prefix)
        sections = torch.cat([before.expand(len(columns), -1), sections + prefix], 1)
        members = F.one_hot(sections, prefix + 4).float()
        layers = [
            torch.einsum("uck,cks->cus", own @ layer, members)
            for layer in encoder_weights(model, prompt)
        ]
        return Columns(columns, torch.stack(layers, 1).cpu().numpy())

    return list(map_in_threads(measure, prompts))
