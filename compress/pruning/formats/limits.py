"""Which cuts a format can hold.

Other libraries give a model token ids and nothing else. So their formats know no sections, filter
no schema, and hold only the cuts that remove heads or channels outright.
"""

from collections import defaultdict
from collections.abc import Sequence

from compress.errors import CompressError
from compress.interventions.savings import Workload
from compress.model.masks import mask
from compress.model.t5 import T5
from compress.pruning.candidates import CandidateCuts, Depth
from compress.records.cuts import STACK_MODULES, Cut, LibraryFormat, Module, Plan, Shape, merged

_Place = tuple[Module, int]
_Removals = dict[_Place, dict[int, set[str]]]
"""The units that go from each sublayer, the first found first, with the evidence for each."""


def check_plan(plan: Plan, name: LibraryFormat) -> None:
    """Refuses a plan that the format cannot hold, by its first such cut."""
    instead = "Take it out of the plan, or use --format bundle."
    for number, cut in enumerate(plan.cuts, 1):
        if cut.kind or (cut.queries, cut.keys) != ("all", "all"):
            raise CompressError(
                f"The {name} format cannot hold cut {number} ({cut.module}, queries {cut.queries}, "
                f"keys {cut.keys}): it does not know the question from the schema. {instead}"
            )
    if plan.focus:
        raise CompressError(
            f"The {name} format cannot hold a focus: it filters no schema. {instead}"
        )


def held_candidates(
    candidates: CandidateCuts, name: LibraryFormat, model: T5, workload: Workload
) -> CandidateCuts:
    """Each depth's cuts, less those that the format cannot hold or that would save it no work."""
    depths: dict[tuple[Cut, ...], Depth] = {}
    removals: _Removals = defaultdict(dict)
    shape = model.shape
    for depth in candidates.depths:
        for place, units in _for_every_token(depth.cuts, shape).items():
            removals[place] |= units
        held = _levelled(removals, shape) if name == "transformers" else removals
        cuts = _as_cuts(held)
        if cuts and cuts not in depths:
            depths[cuts] = Depth(cuts, depth.cost, workload.saving(model, mask(model, cuts), "cpu"))
    return CandidateCuts(tuple(depths.values()), foci=())


def _for_every_token(cuts: Sequence[Cut], shape: Shape) -> _Removals:
    """A channel that is cut for the question and for the schema is cut outright."""
    sections = defaultdict[tuple[_Place, int], set[str]](set)
    evidence = defaultdict[tuple[_Place, int], set[str]](set)
    for cut in cuts:
        if cut.kind or cut.keys != "all":
            continue
        units = range(shape.units(cut.module)) if cut.units is None else cut.units
        for key in (((cut.module, layer), unit) for layer in cut.layers for unit in units):
            sections[key] |= {"T", "S"} if cut.queries == "all" else {cut.queries}
            evidence[key].update(cut.evidence or ())
    removals: _Removals = defaultdict(dict)
    for (place, unit), cut_for in sections.items():
        if cut_for >= {"T", "S"}:
            removals[place][unit] = evidence[place, unit]
    return removals


def _levelled(removals: _Removals, shape: Shape) -> _Removals:
    """The whole layers, and as many channels of each other layer as all of them can spare.

    transformers' T5 has one width for all its layers, so any more would only be masks.
    """
    whole: _Removals = {}
    feed_forward: _Removals = {}
    for modules in STACK_MODULES.values():
        for layer in range(shape.layers(modules[0])):
            of_layer = {(module, layer): removals.get((module, layer), {}) for module in modules}
            if all(len(units) == shape.units(module) for (module, _), units in of_layer.items()):
                whole |= of_layer
            else:
                feed_forward[modules[-1], layer] = of_layer[modules[-1], layer]
    count = min(map(len, feed_forward.values()), default=0)
    return whole | {
        place: dict(list(units.items())[:count]) for place, units in feed_forward.items()
    }


def _as_cuts(removals: _Removals) -> tuple[Cut, ...]:
    cuts = []
    for (module, layer), units in removals.items():
        if units:
            evidence = tuple(sorted(set[str]().union(*units.values())))
            cut = Cut.removing(module, [layer], list(units))
            cuts.append(cut.model_copy(update={"evidence": evidence}))
    return merged(cuts)
