"""Picking cuts greedily, by the least importance for their cost."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from torch import Tensor

from compress.model.t5 import T5, Sublayer
from compress.pruning.candidates import Head
from compress.pruning.ranking.costs import Costs
from compress.records.cuts import Cut, Module, Section

_SECTIONS: tuple[Section, ...] = ("T", "S")


class _Place(NamedTuple):
    module: Module
    layer: int
    section: Section


class _Removal(NamedTuple):
    """Units that go together. The fields are in the order in which removals are sorted."""

    importance_per_cost: float
    cost: float
    place: _Place
    units: tuple[int, ...]


def next_cuts(
    model: T5,
    importance: dict[str, Tensor],
    costs: Costs,
    saving: float,
    spared: Set[Head] = frozenset(),
) -> list[Cut]:
    """Cuts that take the pruned `model` to `saving`.

    `importance` is by sublayer name, [section, unit of the unpruned model].
    """
    removals = []
    unit_costs = costs.of_units(model)
    for sublayer in model.sublayers:
        scores = importance[sublayer.name][:, sublayer.units]
        if costs.whole_sublayers:
            removals.append(_whole_removal(sublayer, scores, unit_costs[sublayer.name]))
        else:
            removals += _unit_removals(sublayer, scores, unit_costs[sublayer.name], spared)

    still_to_save = (saving - costs.saving(model)) * costs.total(costs.unpruned)
    picked = defaultdict[_Place, list[int]](list)
    for removal in sorted(removals):
        if still_to_save <= 0:
            break
        picked[removal.place].extend(removal.units)
        still_to_save -= removal.cost
    return [
        Cut.removing(place.module, [place.layer], units, place.section)
        for place, units in picked.items()
    ]


def _whole_removal(sublayer: Sublayer, scores: Tensor, unit_cost: Tensor) -> _Removal:
    cost = float(unit_cost.sum()) * len(sublayer.units)
    place = _Place(sublayer.module, sublayer.layer, "all")
    return _Removal(float(scores.sum()) / cost, cost, place, tuple(sublayer.units.tolist()))


def _unit_removals(
    sublayer: Sublayer, scores: Tensor, unit_cost: Tensor, spared: Set[Head]
) -> list[_Removal]:
    """One removal for each unit that is left, or for each section that it still serves."""

    def removals(section: Section, scores: Tensor, cost: float, alive: Tensor) -> list[_Removal]:
        place = _Place(sublayer.module, sublayer.layer, section)
        scored_units = zip(sublayer.units[alive].tolist(), scores[alive].tolist(), strict=True)
        return [
            _Removal(score / cost, cost, place, (unit,))
            for unit, score in scored_units
            if (sublayer.name, unit) not in spared
        ]

    if sublayer.module != "encoder.ffn":
        return removals("all", scores.sum(0), float(unit_cost.sum()), sublayer.serves.any(1))
    # A schema's tokens are most of the input, and far more alike than a question's, so they need
    # fewer of the encoder's channels.
    by_section = []
    for index, section in enumerate(_SECTIONS):
        alive = sublayer.serves[:, index]
        by_section += removals(section, scores[index], float(unit_cost[index]), alive)
    return by_section


def merged(cuts: Sequence[Cut]) -> tuple[Cut, ...]:
    """The same cuts, with all that remove units from the same place joined into one."""
    unmerged = []
    removed: dict[tuple[Module, tuple[int, ...], Section], set[int]] = defaultdict(set)
    for cut in cuts:
        if cut.units is None or cut.keys != "all":
            unmerged.append(cut)
        else:
            removed[cut.module, cut.layers, cut.queries].update(cut.units)
    removals = [
        Cut.removing(module, layers, sorted(units), section)
        for (module, layers, section), units in sorted(removed.items())
    ]
    return (*unmerged, *removals)
