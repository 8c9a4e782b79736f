"""T5's forward pass, for unpruned, masked and pruned models alike.

States are packed, as in `batches`: N tokens of B sequences, the longest of which has L. K counts
an attention's keys. The other letters are those of `t5`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from compress.model.batches import Tokens
from compress.model.schema_cache import cached_batch
from compress.model.t5 import NODE, PREFIX, SCHEMA, T5, TEXT, Activation, Sublayer

SPARSE = 0.12
"""Below this share of non-zero activations, a sparse product is the faster one."""

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_GATES: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gated-gelu": partial(F.gelu, approximate="tanh"),
    "gated-exact-gelu": F.gelu,
    "gated-silu": F.silu,
    "gated-relu": F.relu,
}

Observer = Callable[[Sublayer, Tensor, Tensor, Tensor], None]
"""A hook, called with each sublayer, its input states, their norm and its units' activations."""


@dataclass(frozen=True)
class Keys:
    """What one attention sublayer's queries look at."""

    pairs: Tensor  # [2, B, U, K, W]: keys and values
    bias: Tensor  # broadcasts to [B, U, L, K]
    sections: Tensor  # [B, K]


KeySource = Callable[[Sublayer, Tensor], Keys]
"""Returns an attention sublayer's keys and values, given its normalised input."""


def _linear(states: Tensor, weight: Tensor) -> Tensor:
    """`F.linear`, through oneDNN where it can be, which is up to twice as fast.

    `torch.compile` uses the same kernel. It has no gradient.
    """
    fp32_on_cpu = states.is_cpu and states.dtype == weight.dtype == torch.float32
    supported = _HAS_ONEDNN and fp32_on_cpu and states.numel() > 0
    needs_gradient = torch.is_grad_enabled() and (states.requires_grad or weight.requires_grad)
    if supported and not needs_gradient and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(states, weight, None, "none", [], "")
    return F.linear(states, weight)


def _project(sub: Sublayer, normed: Tensor, parts: slice) -> Tensor:
    """Applies those parts of `sub.inputs` in one product, with any LoRA: [N, parts * U * W]."""
    projected = _linear(normed, sub.inputs[parts].flatten(0, 2))
    if sub.adapter is None:
        return projected
    factors = sub.adapter[:-1][parts]
    low_rank = torch.cat([F.linear(normed, down) for down, _ in factors], 1)
    ups = torch.block_diag(*(up.T for _, up in factors))
    return projected.addmm_(low_rank, ups.to(projected.dtype))


def project_pairs(sub: Sublayer, normed: Tensor, tokens: Tokens) -> Tensor:
    """Projects packed states to padded keys and values [2, B, U, L, W]."""
    pairs = tokens.pad(_project(sub, normed, slice(1, 3)))
    return pairs.unflatten(2, (2, *sub.inputs.shape[1:3])).permute(2, 0, 3, 1, 4)


def prefixed(sub: Sublayer, keys: Keys) -> Keys:
    """Puts the sublayer's learned prefix, if it has one, in front of the keys."""
    if sub.prefix is None:
        return keys
    batch_size = keys.pairs.shape[1]
    pairs = torch.cat([sub.prefix[:, None].expand(-1, batch_size, -1, -1, -1), keys.pairs], 3)
    # A prefix with positions is in the bias already. One without gets zeros.
    bias = F.pad(keys.bias, (pairs.shape[3] - keys.bias.shape[3], 0))
    return Keys(pairs, bias, F.pad(keys.sections, (sub.prefix_length, 0), value=PREFIX))


def present(model: T5, source: Tokens, layer: int) -> Tensor:
    """[N]: whether that layer of the encoder has each token. It lacks those that were dropped."""
    dropped = torch.tensor(model.dropped_by(layer), dtype=torch.long)
    return (source.sections == TEXT) | ~torch.isin(source.ids, dropped)


def _absence_bias(model: T5, source: Tokens, layer: int) -> Tensor:
    """Hides the padding, and the tokens that were dropped by that layer."""
    seen = source.valid & source.pad(present(model, source, layer))
    return torch.where(seen, 0.0, -torch.inf)[:, None, None]


def _self_keys(tokens: Tokens, bias: Tensor) -> KeySource:
    sections = tokens.pad(tokens.sections)

    def keys(sub: Sublayer, normed: Tensor) -> Keys:
        head_bias = bias if len(sub.units) == bias.shape[1] else bias[:, sub.units]
        return Keys(project_pairs(sub, normed, tokens), head_bias, sections)

    return keys


def encoder_keys(model: T5, source: Tokens) -> KeySource:
    """The keys of the encoder's self-attention, after any cached layers."""
    positions = source.positions
    position_bias = model.encoder.bias_at(positions[:, None] - positions[..., None]).transpose(0, 1)

    @cache
    def keys_from(first_layer: int) -> KeySource:
        return _self_keys(source, position_bias + _absence_bias(model, source, first_layer))

    def keys(sub: Sublayer, normed: Tensor) -> Keys:
        last_exit = max((layer for _, layer in model.exits if layer <= sub.layer), default=0)
        return keys_from(last_exit)(sub, normed)

    return keys


def causal_keys(model: T5, target: Tokens) -> KeySource:
    """The keys of the decoder's self-attention under teacher forcing."""
    queries = torch.arange(target.valid.shape[1])
    keys = torch.arange(-model.decoder.prefix_positions, len(queries))
    bias = model.decoder.position_bias(queries, keys)
    return _self_keys(target, bias.masked_fill(keys > queries[:, None], -torch.inf)[None])


def cross_keys(model: T5, source: Tokens, states: Tensor) -> dict[str, Keys]:
    """Each cross-attention sublayer's keys, from the states after the encoder's last sublayer."""
    return memory_keys(model, source, model.normalise(states, model.encoder.norm))


def memory_keys(
    model: T5, source: Tokens, memory: Tensor, sublayers: list[Sublayer] | None = None
) -> dict[str, Keys]:
    """Like `cross_keys`, from the memory: the encoder's output after its final norm."""
    bias = _absence_bias(model, source, model.shape.encoder_layers)
    sections = source.pad(source.sections)
    return {
        sub.name: Keys(project_pairs(sub, memory, source), bias, sections)
        for sub in sublayers or model.cross_attention
    }


def decoder_keys(self_keys: KeySource, cross: dict[str, Keys]) -> KeySource:
    """Joins the keys of the decoder's self-attention and cross-attention into one source."""
    return lambda sub, normed: cross.get(sub.name) or self_keys(sub, normed)


def run(
    model: T5,
    sublayers: tuple[Sublayer, ...],
    states: Tensor,
    tokens: Tokens,
    keys: KeySource,
    observe: Observer | None = None,
) -> Tensor:
    """Runs packed states [N, D] through the sublayers."""
    for sub in sublayers:
        normed = model.normalise(states, sub.norm)
        before = states
        if sub.bias is not None:
            states = states + sub.bias
        if sub.attends:
            activations = _attend(sub, normed, tokens, prefixed(sub, keys(sub, normed)))
        elif not sub.zeroed.any():
            activations = _feed_forward(model, sub, normed)
        elif observe:
            served = sub.serves.T[tokens.sections.clamp(max=SCHEMA)]
            activations = _feed_forward(model, sub, normed) * served
        else:
            # With no activations to show, the masked channels need not be computed.
            states = _add_feed_forward_by_section(model, sub, states, normed, tokens)
            continue
        if observe:
            observe(sub, before, normed, activations)
        states = _add_output(model, sub, states, activations)
    return states


def encode(model: T5, source: Tokens, observe: Observer | None = None) -> Tensor:
    """Runs the encoder, and returns its states [N, D] before the final norm."""
    states = run_cached_layers(model, source, observe)
    others = tuple(sub for sub in model.encoder.sublayers if sub.layer >= model.cached_layers)
    return run(model, others, states, source, encoder_keys(model, source), observe)


def run_cached_layers(model: T5, source: Tokens, observe: Observer | None = None) -> Tensor:
    """Embeds the source, and runs the layers that read the whole schema, if there are any.

    The observer is shown copies, of the source's tokens alone.
    """
    sublayers = tuple(sub for sub in model.encoder.sublayers if sub.layer < model.cached_layers)
    if not sublayers:
        return model.embedding[source.ids]
    tokens, bias, rows = cached_batch(model.encoder, source)

    def observe_rows(sub: Sublayer, *tensors: Tensor) -> None:
        if observe:
            observe(sub, *(tensor[rows] for tensor in tensors))

    keys = _self_keys(tokens, bias)
    states = model.embedding[tokens.ids]
    return run(model, sublayers, states, tokens, keys, observe_rows if observe else None)[rows]


def decode(
    model: T5, source: Tokens, encoded: Tensor, target: Tokens, observe: Observer | None = None
) -> Tensor:
    """Runs the decoder on `target`, and returns its states [N, D] before the final norm."""
    return decode_with_cross_keys(model, cross_keys(model, source, encoded), target, observe)


def decode_with_cross_keys(
    model: T5, cross: dict[str, Keys], target: Tokens, observe: Observer | None = None
) -> Tensor:
    """Like `decode`, given the cross-attention's keys."""
    keys = decoder_keys(causal_keys(model, target), cross)
    return run(model, model.decoder.sublayers, model.embedding[target.ids], target, keys, observe)


def force(model: T5, source: Tokens, target: Tokens, observe: Observer | None = None) -> Tensor:
    """Runs the whole model with teacher forcing, and returns the decoder's final states."""
    return decode(model, source, encode(model, source, observe), target, observe)


def logits(model: T5, states: Tensor, rows: Tensor | None = None) -> Tensor:
    """Applies the final norm and the output layer, or only those `rows` of its weight."""
    normed = model.normalise(states, model.decoder.norm)
    return _linear(normed, model.unembedding if rows is None else rows)


def _attend(sub: Sublayer, normed: Tensor, tokens: Tokens, keys: Keys) -> Tensor:
    """Returns the heads' outputs [N, U * W].

    All queries attend under the schema's cuts. A section that is cut otherwise is then redone.
    """
    query = tokens.pad(_project(sub, normed, slice(1)))
    query = query.unflatten(2, sub.inputs.shape[1:3]).transpose(1, 2)
    key, value = keys.pairs
    query_sections = tokens.pad(tokens.sections)

    def cut_keys(table: Tensor, section: int) -> Tensor:
        """[B, U, K]: whether `table` cuts each key from that section's queries."""
        return table[:, section, keys.sections].transpose(0, 1)

    def attend_as(section: int, end: int | None = None) -> Tensor:
        """Attends with the first `end` queries, as if they were all in that section."""
        bias, kept = keys.bias[:, :, :end], value
        if sub.blocked[:, section].any():
            bias = torch.where(cut_keys(sub.blocked, section)[:, :, None], -torch.inf, bias)
        if sub.zeroed[:, section].any():
            # Zeroing a key's weight is zeroing its value, and leaves the fused kernel usable.
            kept = value * ~cut_keys(sub.zeroed, section)[..., None]
        heads = F.scaled_dot_product_attention(query[:, :, :end], key, kept, bias, scale=1.0)
        return heads.transpose(1, 2).flatten(2)

    attended = attend_as(SCHEMA)
    if not sub.cuts_alike(NODE, SCHEMA):
        attended = torch.where(query_sections[..., None] == NODE, attend_as(NODE), attended)
    if not sub.cuts_alike(TEXT, SCHEMA):
        # The question is packed first, so only the first queries need redoing.
        end = int((query_sections == TEXT).sum(1).max())
        is_text = query_sections[:, :end, None] == TEXT
        front = torch.where(is_text, attend_as(TEXT, end), attended[:, :end])
        attended = torch.cat([front, attended[:, end:]], 1)
    return tokens.unpad(attended)


def _feed_forward(model: T5, sub: Sublayer, normed: Tensor) -> Tensor:
    """Returns the channels' activations [N, U]."""
    hidden = _project(sub, normed, slice(1))
    if model.activation == "relu":
        return hidden.relu_()
    return _GATES[model.activation](hidden) * _project(sub, normed, slice(1, 2))


def _add_feed_forward_by_section(
    model: T5, sub: Sublayer, states: Tensor, normed: Tensor, tokens: Tokens
) -> Tensor:
    """Adds the sublayer's output, computing for each section only the channels that serve it."""
    token_sections = tokens.sections.clamp(max=SCHEMA)
    for section, served in enumerate(sub.serves.T):
        channels = sub.select(served)
        rows = (token_sections == section).nonzero()[:, 0]
        activations = _feed_forward(model, channels, normed[rows])
        states = states.index_add(0, rows, (activations @ channels.output[:, 0]).float())
    return states


def _add_output(model: T5, sub: Sublayer, states: Tensor, activations: Tensor) -> Tensor:
    """Applies the output matrix to the activations, and adds the result to the residual stream."""
    output = sub.output.flatten(0, 1)
    if sub.adapter:
        down, up = sub.adapter[-1]
        states = states + F.linear(F.linear(activations, down), up)
    if (
        model.activation == "relu"
        and not sub.attends
        and (sub.adapter or not torch.is_grad_enabled())
        and activations.is_cpu
        and activations.dtype == states.dtype == torch.float32
    ):
        # In a trained T5, a token fires a few channels in a hundred. Summing their rows gives
        # the same product in a third of the time.
        fired = torch.from_numpy(np.flatnonzero(activations.detach().numpy() > 0))
        if len(fired) < SPARSE * activations.numel():
            return states + _sparse_product(activations, fired, output)
    return states + _linear(activations, output.T)


def _sparse_product(activations: Tensor, fired: Tensor, output: Tensor) -> Tensor:
    """Computes `activations @ output`, given the flat indices of the non-zero activations."""
    channels = len(output)
    token_starts = torch.searchsorted(fired, torch.arange(len(activations)) * channels)
    strengths = activations.flatten().index_select(0, fired)
    return F.embedding_bag(
        fired % channels, output, token_starts, mode="sum", per_sample_weights=strengths
    )
