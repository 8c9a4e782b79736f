"""Attention corruption between sections, by layer range and by layer (Tables 3, 4 and 14 to 19)."""

from compress.model.lab import Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, SCHEMES, condition, module_of

SHORTEST = 0.3

_PATHS = (
    "encoder S→T",
    "encoder T→S",
    "encoder T↔S",
    "encoder all",
    "cross →T",
    "cross →S",
    "cross all",
    "decoder all",
)


def study(lab: Lab) -> Study:
    shape = lab.model.shape
    conditions = [CLEAN]
    for path in _PATHS:
        module = module_of(path)
        layers = () if path == "encoder T↔S" else range(shape.layers(module))
        scopes: list[str | int] = [*shape.ranges(module), *layers]
        conditions += [condition(shape, path, scope, way) for way in SCHEMES for scope in scopes]
    distinct = list(dict.fromkeys(conditions))
    return Study(rows=tuple(lab.confidence(distinct, "Paths, by layer", SHORTEST)))
