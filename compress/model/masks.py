"""The one intervention: cuts applied as masks."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from compress.model.t5 import NODE, PREFIX, SCHEMA, T5, TEXT, Sublayer
from compress.records.cuts import Cut, Section, check

SECTIONS: dict[Section, slice] = {
    "T": slice(TEXT, SCHEMA),
    "S": slice(SCHEMA, PREFIX),
    "context": slice(SCHEMA, NODE),
    "node": slice(NODE, PREFIX),
    "P": slice(PREFIX, None),
    "all": slice(None),
}
"""What a cut's section names select, along a section axis of `blocked` or `zeroed`."""


def mask(model: T5, cuts: Sequence[Cut]) -> T5:
    """Applies the cuts as masks. The result shares weights and uncut sublayers with `model`."""
    check(cuts, model.shape)
    masks = [cut for cut in cuts if cut.kind != "drop"]
    masked = model.map(lambda sub: _mask_sublayer(sub, masks))

    depths = [len(cut.layers) for cut in cuts if cut.kind == "cache"]
    cached_layers = max([model.cached_layers, *depths])
    exits = dict(model.exits)
    for cut in cuts:
        # The end token stays, so that no schema is left empty.
        for token in set(cut.tokens or ()) - {model.end}:
            exits[token] = min(*cut.layers, exits.get(token, model.shape.encoder_layers))
    # A token costs nothing in the cached layers, so it stays until their end.
    after_cache = sorted((token, max(layer, cached_layers)) for token, layer in exits.items())
    return replace(masked, cached_layers=cached_layers, exits=tuple(after_cache))


def _mask_sublayer(sub: Sublayer, all_cuts: Sequence[Cut]) -> Sublayer:
    cuts = [cut for cut in all_cuts if cut.module == sub.module and sub.layer in cut.layers]
    if not cuts:
        return sub
    blocked, zeroed = sub.blocked.clone(), sub.zeroed.clone()
    for cut in cuts:
        units = sub.units if cut.units is None else torch.tensor(cut.units, dtype=torch.long)
        table = blocked if cut.scheme == "logits" else zeroed
        table[torch.isin(sub.units, units), SECTIONS[cut.queries], SECTIONS[cut.keys]] = True
    # A row with nothing left is zeros by either scheme. A softmax over it would be NaN.
    key_sections = PREFIX + 1 if sub.prefix_length else PREFIX
    empty = (blocked | zeroed)[..., :key_sections].all(-1, keepdim=True)
    masked = replace(sub, blocked=blocked & ~empty, zeroed=(zeroed & ~blocked) | empty)
    if sub.bias is not None and not masked.serves.any():
        return replace(masked, bias=None)
    return masked
