"""Exact match and execution accuracy under the chief cuts (Tables 8 and 20)."""

from compress.model.lab import Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, SCHEMES, condition


def study(lab: Lab) -> Study:
    shape = lab.model.shape
    conditions = [
        CLEAN,
        condition(shape, "encoder S→T", 0),
        *(
            condition(shape, "encoder S→T", scope, way)
            for way in reversed(SCHEMES)
            for scope in ("low", "high", "all")
        ),
        condition(shape, "encoder T→S", "all"),
        condition(shape, "cross →T", "all"),
        condition(shape, "cross →S", "all"),
    ]
    return Study(rows=tuple(lab.end_to_end(conditions, "End to end")))
