"""Cuts applied for good: what a mask silences altogether is taken out of the matrices."""

from collections.abc import Sequence

from compress.model.masks import mask
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Cut


def prune(model: T5, cuts: Sequence[Cut]) -> T5:
    """The same function as `mask(model, cuts)`, with less to compute."""

    def remove(sub: Sublayer) -> Sublayer | None:
        kept = sub.serves.any(1)
        return sub if kept.all() else sub.select(kept) if kept.any() else None

    return mask(model, cuts).map(remove)
