"""Weight conversion, from transformers' T5 to the layout of `compress.model.t5`."""

from typing import Any

import torch
from transformers.models.t5.modeling_t5 import T5Attention

from compress.errors import CompressError
from compress.model.t5 import PREFIX, T5, Activation, Stack, Sublayer
from compress.records.cuts import STACK_MODULES, Module, Shape

_LINEARS = ("q", "k", "v", "o", "wi", "wi_0", "wi_1", "wo")
_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gated-gelu_new": "gated-gelu",
    "gated-gelu_pytorch_tanh": "gated-gelu",
    "gated-gelu": "gated-exact-gelu",
    "gated-silu": "gated-silu",
    "gated-relu": "gated-relu",
}


@torch.no_grad()
def convert(original: Any) -> T5:
    """Converts a `T5ForConditionalGeneration`."""
    config = original.config
    embedding, unembedding = original.shared.weight.detach(), original.lm_head.weight.detach()
    # T5 1.0 scales the decoder's output. The factor is folded into the final norm.
    output_scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
    return T5(
        shape=Shape(
            encoder_layers=config.num_layers,
            decoder_layers=config.num_decoder_layers,
            heads=config.num_heads,
            channels=config.d_ff,
        ),
        embedding=embedding,
        unembedding=embedding if torch.equal(embedding, unembedding) else unembedding,
        encoder=_convert_stack(original.encoder, STACK_MODULES["encoder"], 1.0),
        decoder=_convert_stack(original.decoder, STACK_MODULES["decoder"], output_scale),
        activation=_activation(config),
        epsilon=config.layer_norm_epsilon,
        start=getattr(config, "decoder_start_token_id", None) or config.pad_token_id,
        end=config.eos_token_id,
    )


def _activation(config: Any) -> Activation:
    """Goes by the two entries that transformers does, which may override `feed_forward_proj`."""
    name = f"{'gated-' if config.is_gated_act else ''}{config.dense_act_fn}"
    if name not in _ACTIVATIONS:
        raise CompressError(
            f"The model's feed-forward layers are {name}. These are supported: "
            f"{', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[name]


def _convert_stack(stack: Any, modules: tuple[Module, ...], scale: float) -> Stack:
    sublayers = tuple(
        _convert_sublayer(module, layer, hf_sublayer)
        for layer, block in enumerate(stack.block)
        for module, hf_sublayer in zip(modules, block.layer, strict=True)
    )
    # Only the first layer has the position bias. Its buckets are expanded to one entry a distance.
    first = stack.block[0].layer[0].SelfAttention
    max_distance = first.relative_attention_max_distance
    buckets = T5Attention._relative_position_bucket(
        torch.arange(-max_distance, max_distance + 1),
        bidirectional=not first.is_decoder,
        num_buckets=first.relative_attention_num_buckets,
        max_distance=max_distance,
    )
    positions = first.relative_attention_bias(buckets).T.contiguous()
    return Stack(sublayers, stack.final_layer_norm.weight * scale, positions)


def linears(hf_sublayer: Any) -> list[Any]:
    """Lists the linear layers of a transformers sublayer, in the order of `Sublayer.matrices`."""
    inner = next(hf_sublayer.children())
    return [getattr(inner, name) for name in _LINEARS if hasattr(inner, name)]


def _convert_sublayer(module: Module, layer: int, hf_sublayer: Any) -> Sublayer:
    *inputs, output = linears(hf_sublayer)
    width = getattr(next(hf_sublayer.children()), "key_value_proj_dim", 1)
    units = output.in_features // width
    uncut = torch.zeros(units, PREFIX, PREFIX + 1, dtype=torch.bool)
    return Sublayer(
        module,
        layer,
        norm=hf_sublayer.layer_norm.weight.detach(),
        inputs=torch.stack([linear.weight for linear in inputs]).unflatten(1, (units, width)),
        output=output.weight.T.contiguous().unflatten(0, (units, width)),
        units=torch.arange(units),
        blocked=uncut,
        zeroed=uncut,
    )
