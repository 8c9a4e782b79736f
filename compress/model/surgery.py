"""Structured pruning: the units that a mask silences altogether are removed from the matrices."""

from collections.abc import Sequence

from compress.errors import CompressError
from compress.model.masks import mask
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Cut


def prune(model: T5, cuts: Sequence[Cut]) -> T5:
    """Removes the units that the cuts silence. The result computes what `mask` would."""

    def prune_sublayer(sub: Sublayer) -> Sublayer | None:
        kept = sub.serves.any(1)
        if kept.all():
            return sub
        return sub.select(kept) if kept.any() else None

    return mask(model, cuts).map(prune_sublayer)


def check_sees_input(model: T5) -> None:
    if not model.cross_attention:
        raise CompressError(
            "The plan removes all cross-attention, so no answer could see its input."
        )
