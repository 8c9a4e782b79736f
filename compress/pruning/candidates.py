"""From findings to candidate cuts: what the analysis says may go, and what must stay.

Only the results on the choosing half are read.
"""

from dataclasses import dataclass

from compress.records.analysis import Analysis, Condition, Study
from compress.records.cuts import Cut, Shape
from compress.records.paths import CLEAN, REDUNDANT, condition, worst_drop

Head = tuple[str, int]
"""A sublayer's name, and the head's index in the unpruned model."""


@dataclass(frozen=True)
class CandidateCuts:
    """Every channel is a candidate, and so is every head that is not needed."""

    schema_cache_cut: Cut | None
    """Stops schema tokens from attending to the question (S→T) in the first encoder layers, so
    that the schema's states there can be cached."""
    needed_heads: frozenset[Head]


def candidate_cuts(analysis: Analysis) -> CandidateCuts:
    """Reads the attention and the heads study. One that was not run adds nothing."""
    attention, heads = analysis.studies.get("attention"), analysis.studies.get("heads")
    shape = analysis.subject.shape
    return CandidateCuts(
        schema_cache_cut=_schema_cache_cut(attention, shape) if attention else None,
        needed_heads=_needed_heads(heads) if heads else frozenset(),
    )


def _schema_cache_cut(attention: Study, shape: Shape) -> Cut | None:
    """Cuts S→T from the first layer up, for as long as it is redundant in each."""
    layers = []
    for layer in range(shape.encoder_layers):
        if not _is_redundant(attention, condition(shape, "encoder S→T", layer)):
            break
        layers.append(layer)
    if not layers:
        return None
    return Cut(module="encoder.self", layers=layers, queries="S", keys="T")


def _needed_heads(heads: Study) -> frozenset[Head]:
    needed = set()
    for row in heads.rows:
        for cut in row.cuts:
            if cut.heads and not _is_redundant(heads, row):
                needed.add((f"{cut.module}.{cut.layers[0]}", cut.heads[0]))
    return frozenset(needed)


def _is_redundant(study: Study, ablation: Condition) -> bool:
    return worst_drop(study.row(CLEAN).choosing, study.row(ablation).choosing) <= REDUNDANT
