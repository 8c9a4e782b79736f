"""Joint corruption of the two places where question and schema are fused (Table 5)."""

from compress.interventions import measures
from compress.interventions.lab import SHORTEST, Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, FUSION, SCHEMES, condition


def study(lab: Lab) -> Study:
    cuts = [condition(lab.model.shape, path, "all", way) for way in SCHEMES for path in FUSION]
    by_logits = [cut for cut in cuts if cut.scheme == "logits"]
    rows = measures.confidence(lab, [CLEAN, *cuts], "Fusion, by token type", SHORTEST)
    rows += measures.end_to_end(lab, [CLEAN, *by_logits], "Fusion, end to end")
    found = lab.chances([], "", SHORTEST)
    encoder, decoder, joint = (cut.cuts for cut in cuts if cut.scheme == "weights")
    estimates = {
        "without the encoder's": found.contrast("column", {encoder: 1}),
        "without the decoder's": found.contrast("column", {decoder: 1}),
        "joint cost": found.contrast("column", {encoder: 1, decoder: 1, joint: -1, (): -1}),
    }
    return Study(rows=rows, estimates=estimates)


brief = study
