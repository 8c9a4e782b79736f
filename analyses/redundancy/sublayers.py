"""Whole sublayers that a constant can stand in for, and whole layers that can be skipped."""

from collections.abc import Iterator

from analyses.redundancy.workbench import Workbench
from compress.model.t5 import Sublayer
from compress.records.analysis import CutFinding
from compress.records.cuts import STACK_MODULES, Cut
from compress.records.paths import MODULE_NAMES

_SHORTLISTED_SHARE = 0.35
_LAYERS_A_STACK = 2


def sublayer_findings(bench: Workbench) -> Iterator[CutFinding]:
    """Tests those whose gradients are least for the kernel launches that they take on a GPU."""
    fisher, sublayers = bench.calibrated.sensitivity.fisher, bench.model.sublayers

    def importance_per_time(sub: Sublayer) -> float:
        return float(fisher[sub.name].sum()) / bench.saving([_removing(sub)], "cuda")

    # A stack's first sublayer has none before it to take over its constant.
    firsts = bench.model.encoder.sublayers[0], bench.model.decoder.sublayers[0]
    ranked = sorted((sub for sub in sublayers if sub not in firsts), key=importance_per_time)
    shortlist = ranked[: round(_SHORTLISTED_SHARE * len(sublayers))]
    for sub in sorted(shortlist, key=sublayers.index):
        yield bench.finding(
            f"sublayer-{sub.name}",
            f"all of {MODULE_NAMES[sub.module]} in layer {sub.layer}",
            [_removing(sub)],
            "Its output was replaced by its mean.",
            "cuda",
        )


def layer_findings(bench: Workbench) -> Iterator[CutFinding]:
    """Tests each stack's layers whose gradients are least. The first layer always stays."""
    fisher, shape = bench.calibrated.sensitivity.fisher, bench.model.shape
    for stack, modules in STACK_MODULES.items():
        importance = {
            layer: sum(float(fisher[f"{module}.{layer}"].sum()) for module in modules)
            for layer in range(1, shape.layers(modules[0]))
        }
        for layer in sorted(importance, key=importance.__getitem__)[:_LAYERS_A_STACK]:
            cuts = [Cut(module=module, layers=[layer]) for module in modules]
            summary = f"all of the {stack}'s layer {layer}"
            yield bench.finding(f"layer-{stack}.{layer}", summary, cuts, "It was skipped.")


def _removing(sub: Sublayer) -> Cut:
    return Cut(module=sub.module, layers=[sub.layer])
