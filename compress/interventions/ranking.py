"""Ordering heads and channels by how little they do for the time that they take."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch import Tensor

from compress.interventions.savings import Workload
from compress.model.t5 import T5, Sublayer
from compress.records.cuts import Cut, Module, Section

_SECTIONS: tuple[Section, ...] = ("T", "S")


class Removal(NamedTuple):
    """One unit to remove. The fields are in the order in which removals are sorted."""

    importance_per_time: float
    time: float
    module: Module
    layer: int
    section: Section
    unit: int


def removals(
    model: T5, importance: Mapping[str, Tensor], workload: Workload, by_section: bool
) -> list[Removal]:
    """All that is left of a masked model, the cheapest first, but for its cached layers.

    `importance` is by sublayer name, [section, unit of the unpruned model]. With `by_section`, an
    encoder channel can go for the question or for the schema alone.
    """
    found = []
    for sub in model.sublayers:
        if sub.module.startswith("decoder") or sub.layer >= model.cached_layers:
            scores = importance[sub.name][:, sub.units]
            found += _of_sublayer(sub, scores, workload.unit_times(model, sub), by_section)
    return sorted(found)


def as_cuts(picked: Iterable[Removal]) -> tuple[Cut, ...]:
    units = defaultdict[tuple[Module, int, Section], list[int]](list)
    for removal in picked:
        units[removal.module, removal.layer, removal.section].append(removal.unit)
    return tuple(
        Cut.removing(module, [layer], sorted(removed), section)
        for (module, layer, section), removed in sorted(units.items())
    )


def _of_sublayer(
    sub: Sublayer, scores: Tensor, unit_times: Tensor, by_section: bool
) -> list[Removal]:
    """One removal for each unit that is left, or for each section that it still serves."""

    def of_section(section: Section, scores: Tensor, time: float, alive: Tensor) -> list[Removal]:
        scored_units = zip(sub.units[alive].tolist(), scores[alive].tolist(), strict=True)
        return [
            Removal(score / time, time, sub.module, sub.layer, section, unit)
            for unit, score in scored_units
        ]

    if sub.module != "encoder.ffn" or not by_section:
        return of_section("all", scores.sum(0), float(unit_times.sum()), sub.serves.any(1))
    # A schema's tokens are most of the input, and far more alike than a question's, so they need
    # fewer of the encoder's channels.
    found = []
    for index, section in enumerate(_SECTIONS):
        alive = sub.serves[:, index]
        found += of_section(section, scores[index], float(unit_times[index]), alive)
    return found
