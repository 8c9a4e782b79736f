"""Joint corruption of the two places where question and schema are fused (Table 5)."""

from analyses.attention import SHORTEST
from compress.model.lab import Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, FUSION, SCHEMES, condition


def study(lab: Lab) -> Study:
    cuts = [condition(lab.model.shape, path, "all", way) for way in SCHEMES for path in FUSION]
    by_logits = [cut for cut in cuts if cut.scheme == "logits"]
    rows = lab.confidence([CLEAN, *cuts], "Fusion, by token type", SHORTEST)
    rows += lab.end_to_end([CLEAN, *by_logits], "Fusion, end to end")
    return Study(rows=tuple(rows))
