"""transformers' T5, in our layout."""

from typing import Any

import torch
from transformers.models.t5.modeling_t5 import T5Attention

from compress.errors import CompressError
from compress.model.t5 import PREFIX, T5, Stack, Sublayer
from compress.records.cuts import Module, Shape

_LINEARS = ("q", "k", "v", "o", "wi", "wi_0", "wi_1", "wo")


@torch.no_grad()
def convert(original: Any) -> T5:
    config = original.config
    if config.feed_forward_proj not in ("relu", "gated-gelu"):
        raise CompressError(
            f"The model's feed-forward layers are {config.feed_forward_proj}. "
            "Only relu and gated-gelu are supported."
        )
    embedding, unembedding = original.shared.weight.detach(), original.lm_head.weight.detach()
    output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
    return T5(
        Shape(
            encoder_layers=config.num_layers,
            decoder_layers=config.num_decoder_layers,
            heads=config.num_heads,
            channels=config.d_ff,
        ),
        embedding,
        embedding if torch.equal(embedding, unembedding) else unembedding,
        _stack(original.encoder, ("encoder.self", "encoder.ffn"), 1.0),
        _stack(original.decoder, ("decoder.self", "decoder.cross", "decoder.ffn"), output_scale),
        config.feed_forward_proj,
        config.layer_norm_epsilon,
        start=getattr(config, "decoder_start_token_id", None) or config.pad_token_id,
        end=config.eos_token_id,
    )


def _stack(stack: Any, modules: tuple[Module, ...], scale: float) -> Stack:
    sublayers = tuple(
        _sublayer(module, layer, part)
        for layer, block in enumerate(stack.block)
        for module, part in zip(modules, block.layer, strict=True)
    )
    first = stack.block[0].layer[0].SelfAttention
    reach = first.relative_attention_max_distance
    buckets = T5Attention._relative_position_bucket(
        torch.arange(-reach, reach + 1),
        bidirectional=not first.is_decoder,
        num_buckets=first.relative_attention_num_buckets,
        max_distance=reach,
    )
    positions = first.relative_attention_bias(buckets).T.contiguous()
    return Stack(sublayers, stack.final_layer_norm.weight * scale, positions)


def linears(part: Any) -> list[Any]:
    """Of one of transformers' sublayers, in the order of `Sublayer.matrices`."""
    inner = next(part.children())
    return [getattr(inner, name) for name in _LINEARS if hasattr(inner, name)]


def _sublayer(module: Module, layer: int, part: Any) -> Sublayer:
    *inputs, output = linears(part)
    width = getattr(next(part.children()), "key_value_proj_dim", 1)
    units = output.in_features // width
    uncut = torch.zeros(units, PREFIX, PREFIX + 1, dtype=torch.bool)
    return Sublayer(
        module,
        layer,
        part.layer_norm.weight.detach(),
        torch.stack([linear.weight for linear in inputs]).unflatten(1, (units, width)),
        output.weight.T.contiguous().unflatten(0, (units, width)),
        torch.arange(units),
        blocked=uncut,
        zeroed=uncut,
    )
