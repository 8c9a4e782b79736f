"""Duplicative robustness: joint corruption of the two places of modality fusion (Table 5).

The text reaches the structure in the encoder's S→T, and the answer in cross-attention to T.
"""

from compress.interventions import measures
from compress.interventions.lab import SHORTEST_SHARE, Lab
from compress.records.analysis import Study
from compress.records.paths import CLEAN, FUSION, condition


def study(lab: Lab) -> Study:
    """Cuts each place alone, and both together."""
    shape = lab.model.shape
    by_weights = [condition(shape, path, "all", "weights") for path in FUSION]
    by_logits = [condition(shape, path, "all", "logits") for path in FUSION]
    conditions = [CLEAN, *by_weights, *by_logits]
    rows = measures.confidence(lab, conditions, "Fusion, by token type", SHORTEST_SHARE)
    rows += measures.end_to_end(lab, [CLEAN, *by_logits], "Fusion, end to end")
    term_probs = lab.term_probs([], "", SHORTEST_SHARE)  # All that the rows were computed from.
    encoder, decoder, joint = (corruption.cuts for corruption in by_weights)
    # What the joint cut costs beyond the sum of what the two cost alone.
    interaction = term_probs.contrast("column", {encoder: 1, decoder: 1, joint: -1, CLEAN.cuts: -1})
    estimates = {
        "without the encoder's": term_probs.contrast("column", {encoder: 1}),
        "without the decoder's": term_probs.contrast("column", {decoder: 1}),
        "joint cost": interaction,
    }
    return Study(rows=rows, estimates=estimates)


brief = study
