"""Each head's importance: the confidence that is left when it alone is cut."""

from compress.model.lab import Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, condition, module_of


def study(lab: Lab) -> Study:
    shape = lab.model.shape
    conditions = [
        condition(shape, path, layer, head=head)
        for path in ("encoder all", "cross all", "decoder all")
        for layer in range(shape.layers(module_of(path)))
        for head in range(shape.heads)
    ]
    return Study(rows=tuple(lab.confidence([CLEAN, *conditions], "Heads", shortest=0)))
