"""T5's forward pass, for clean, masked and pruned models alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model.batches import Tokens
from compress.model.t5 import NODE, PREFIX, SCHEMA, T5, TEXT, Sublayer

SPARSE = 0.12
"""Below this share of non-zero activations, a sparse product is the faster one."""

_HAS_ONEDNN = torch.backends.mkldnn.is_available()

Observer = Callable[[Sublayer, Tensor, Tensor, Tensor], None]
"""Shown each sublayer with its input states, the same normalised, and its units' activations."""


@dataclass(frozen=True)
class Keys:
    """What one attention sublayer's queries look at."""

    pairs: Tensor  # [2, B, U, K, W]: keys and values
    bias: Tensor  # broadcasts to [B, U, L, K]
    sections: Tensor  # [B, K]


KeySource = Callable[[Sublayer, Tensor], Keys]
"""The keys of a sublayer, given its normalised input."""


def _linear(states: Tensor, weight: Tensor) -> Tensor:
    """oneDNN's product, which `torch.compile` uses too, is up to twice as fast as the default one.
    It has no gradient."""
    plain = states.is_cpu and states.dtype == weight.dtype == torch.float32 and states.numel() > 0
    needs_gradient = torch.is_grad_enabled() and (states.requires_grad or weight.requires_grad)
    if _HAS_ONEDNN and plain and not needs_gradient and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(states, weight, None, "none", [], "")
    return F.linear(states, weight)


def _project(sub: Sublayer, normed: Tensor, parts: slice) -> Tensor:
    """[N, parts * U * W]"""
    found = _linear(normed, sub.inputs[parts].flatten(0, 2))
    if sub.adapter is None:
        return found
    pairs = sub.adapter[:-1][parts]
    narrow = torch.cat([F.linear(normed, down) for down, _ in pairs], 1)
    return found.addmm_(narrow, torch.block_diag(*(up.T for _, up in pairs)).to(found.dtype))


def project_pairs(sub: Sublayer, normed: Tensor, tokens: Tokens) -> Tensor:
    pairs = tokens.pad(_project(sub, normed, slice(1, 3)))
    return pairs.unflatten(2, (2, *sub.inputs.shape[1:3])).permute(2, 0, 3, 1, 4)


def prefixed(sub: Sublayer, keys: Keys) -> Keys:
    if sub.prefix is None:
        return keys
    pairs = torch.cat(
        [sub.prefix[:, None].expand(-1, keys.pairs.shape[1], -1, -1, -1), keys.pairs], 3
    )
    bias = F.pad(keys.bias, (pairs.shape[3] - keys.bias.shape[3], 0))
    return Keys(pairs, bias, F.pad(keys.sections, (sub.prefix_length, 0), value=PREFIX))


def padding_bias(tokens: Tokens) -> Tensor:
    return torch.where(tokens.valid, 0.0, -torch.inf)[:, None, None]


def self_keys(tokens: Tokens, bias: Tensor) -> KeySource:
    sections = tokens.pad(tokens.sections)

    def keys(sub: Sublayer, normed: Tensor) -> Keys:
        own = bias if len(sub.units) == bias.shape[1] else bias[:, sub.units]
        return Keys(project_pairs(sub, normed, tokens), own, sections)

    return keys


def encoder_keys(model: T5, source: Tokens) -> KeySource:
    places = torch.arange(source.valid.shape[1])
    return self_keys(source, model.encoder.position_bias(places, places) + padding_bias(source))


def causal_keys(model: T5, target: Tokens) -> KeySource:
    places = torch.arange(target.valid.shape[1])
    keys = torch.arange(-model.decoder.placed, len(places))
    bias = model.decoder.position_bias(places, keys)
    return self_keys(target, bias.masked_fill(keys > places[:, None], -torch.inf)[None])


def cross_keys(model: T5, source: Tokens, states: Tensor) -> dict[str, Keys]:
    """Each cross-attention sublayer's keys, from the states after the encoder's last sublayer."""
    return memory_keys(model, source, model.normalise(states, model.encoder.norm))


def memory_keys(model: T5, source: Tokens, memory: Tensor) -> dict[str, Keys]:
    bias, sections = padding_bias(source), source.pad(source.sections)
    return {
        sub.name: Keys(project_pairs(sub, memory, source), bias, sections)
        for sub in model.decoder.sublayers
        if sub.module == "decoder.cross"
    }


def decoder_keys(own: KeySource, cross: dict[str, Keys]) -> KeySource:
    return lambda sub, normed: cross.get(sub.name) or own(sub, normed)


def run(
    model: T5,
    sublayers: tuple[Sublayer, ...],
    states: Tensor,
    tokens: Tokens,
    keys: KeySource,
    observe: Observer | None = None,
) -> Tensor:
    """Packed states [N, D] after the sublayers."""
    for sub in sublayers:
        normed = model.normalise(states, sub.norm)
        if sub.attends:
            active = _attend(sub, normed, tokens, prefixed(sub, keys(sub, normed)))
        elif not sub.zeroed.any():
            active = _feed_forward(model, sub, normed)
        elif observe:
            active = (
                _feed_forward(model, sub, normed) * sub.serves.T[tokens.sections.clamp(max=SCHEMA)]
            )
        else:
            # With no activations to show, each section computes only the channels that serve it.
            for section, served in enumerate(sub.serves.T):
                own, rows = (
                    sub.select(served),
                    (tokens.sections.clamp(max=SCHEMA) == section).nonzero()[:, 0],
                )
                active = _feed_forward(model, own, normed[rows])
                states = states.index_add(0, rows, (active @ own.output[:, 0]).float())
            continue
        if observe:
            observe(sub, states, normed, active)
        states = _add_output(model, sub, states, active)
    return states


def encode(model: T5, source: Tokens, observe: Observer | None = None) -> Tensor:
    states, keys = model.embedding[source.ids], encoder_keys(model, source)
    return run(model, model.encoder.sublayers, states, source, keys, observe)


def decode(
    model: T5, source: Tokens, encoded: Tensor, target: Tokens, observe: Observer | None = None
) -> Tensor:
    """The decoder's last states [N, D] when it is fed `target`."""
    return decode_with(model, cross_keys(model, source, encoded), target, observe)


def decode_with(
    model: T5, cross: dict[str, Keys], target: Tokens, observe: Observer | None = None
) -> Tensor:
    keys = decoder_keys(causal_keys(model, target), cross)
    return run(model, model.decoder.sublayers, model.embedding[target.ids], target, keys, observe)


def force(model: T5, source: Tokens, target: Tokens, observe: Observer | None = None) -> Tensor:
    return decode(model, source, encode(model, source, observe), target, observe)


def logits(model: T5, states: Tensor, rows: Tensor | None = None) -> Tensor:
    """Over the whole vocabulary, or over `rows` of the output layer."""
    normed = model.normalise(states, model.decoder.norm)
    return _linear(normed, model.unembedding if rows is None else rows)


def _attend(sub: Sublayer, normed: Tensor, tokens: Tokens, keys: Keys) -> Tensor:
    query = tokens.pad(_project(sub, normed, slice(1)))
    query = query.unflatten(2, sub.inputs.shape[1:3]).transpose(1, 2)
    key, value = keys.pairs
    rows = tokens.pad(tokens.sections)

    def by_key(entries: Tensor, section: int) -> Tensor:
        return entries[:, section, keys.sections].transpose(0, 1)  # [B, U, K]

    def attend(section: int, end: int | None = None) -> Tensor:
        bias, kept = keys.bias[:, :, :end], value
        if sub.blocked[:, section].any():
            bias = torch.where(by_key(sub.blocked, section)[:, :, None], -torch.inf, bias)
        if sub.zeroed[:, section].any():
            # Zeroing a key's weight is zeroing its value, and leaves the fused kernel usable.
            kept = value * ~by_key(sub.zeroed, section)[..., None]
        mixed = F.scaled_dot_product_attention(query[:, :, :end], key, kept, bias, scale=1.0)
        return mixed.transpose(1, 2).flatten(2)

    def apart(section: int) -> bool:
        cuts = (sub.blocked, sub.zeroed)
        return any(not torch.equal(entries[:, section], entries[:, SCHEMA]) for entries in cuts)

    mixed = attend(SCHEMA)
    if apart(NODE):
        mixed = torch.where(rows[..., None] == NODE, attend(NODE), mixed)
    if apart(TEXT):
        end = int((rows == TEXT).sum(1).max())
        text = torch.where(rows[:, :end, None] == TEXT, attend(TEXT, end), mixed[:, :end])
        mixed = torch.cat([text, mixed[:, end:]], 1)
    return tokens.unpad(mixed)


def _feed_forward(model: T5, sub: Sublayer, normed: Tensor) -> Tensor:
    active = _project(sub, normed, slice(1))
    if model.activation == "relu":
        return active.relu_()
    return F.gelu(active, approximate="tanh") * _project(sub, normed, slice(1, 2))


def _add_output(model: T5, sub: Sublayer, states: Tensor, active: Tensor) -> Tensor:
    output = sub.output.flatten(0, 1)
    if sub.adapter:
        down, up = sub.adapter[-1]
        states = states + F.linear(F.linear(active, down), up)
    if (
        model.activation == "relu"
        and not sub.attends
        and (sub.adapter or not torch.is_grad_enabled())
        and active.is_cpu
        and active.dtype == states.dtype == torch.float32
    ):
        # In a trained T5, a token fires a few channels in a hundred. Summing their rows gives
        # the same product in a third of the time.
        fired = torch.from_numpy(np.flatnonzero(active.detach().numpy() > 0))
        if len(fired) < SPARSE * active.numel():
            starts = torch.searchsorted(fired, torch.arange(len(active)) * len(output))
            strengths = active.flatten().index_select(0, fired)
            return states + F.embedding_bag(
                fired % len(output), output, starts, mode="sum", per_sample_weights=strengths
            )
    return states + _linear(active, output.T)
