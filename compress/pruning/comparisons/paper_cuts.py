"""The cuts that the paper suggests, each measured alone, whether the plan takes it or not."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from compress.interventions import measures
from compress.interventions.lab import Lab
from compress.model.masks import mask
from compress.model.t5 import T5
from compress.records.cuts import Cut, Plan
from compress.records.paths import FUSION, condition
from compress.records.prune_result import PaperCut


class _Suggestion(NamedTuple):
    file_stem: str
    name: str
    path: str
    layers: str


_SUGGESTIONS = (
    _Suggestion("low-layer-s-to-t", "S→T in the low layers", FUSION[0], "low"),
    _Suggestion(
        "encoder-fusion", "S→T in all layers: the whole schema is cached", FUSION[0], "all"
    ),
    _Suggestion("decoder-fusion", "cross-attention to the question", FUSION[1], "all"),
    _Suggestion("both-fusions", "both: S→T, and cross-attention to the question", FUSION[2], "all"),
)


def compare_with_paper(
    lab: Lab, plan: Plan, folder: Path, speedups: Callable[[Sequence[Plan]], list[float]]
) -> tuple[PaperCut, ...]:
    """Measures each cut's accuracy and speed-up, and saves it as a plan in `folder`."""
    conditions = [condition(lab.model.shape, cut.path, cut.layers) for cut in _SUGGESTIONS]
    paper_plans = [plan.only(ablation.cuts) for ablation in conditions]
    rows = measures.end_to_end(lab.in_brief(), conditions, "The paper's cuts")
    paper_speedups = speedups(paper_plans)

    folder.mkdir(exist_ok=True)
    masked = mask(lab.model, plan.cuts)
    cuts = []
    for suggestion, paper_plan, row, speedup in zip(
        _SUGGESTIONS, paper_plans, rows, paper_speedups, strict=True
    ):
        path = folder / f"{suggestion.file_stem}.json"
        if not path.exists():
            paper_plan.save(path)
        cuts.append(
            PaperCut(
                name=suggestion.name,
                plan_file=f"{folder.name}/{path.name}",
                taken=_already_blocks(masked, paper_plan.cuts),
                sample=row.sample,
                change=row.whole.change,
                speedup=speedup,
            )
        )
    return tuple(cuts)


def _already_blocks(masked: T5, cuts: Sequence[Cut]) -> bool:
    pairs = zip(masked.sublayers, mask(masked, cuts).sublayers, strict=True)
    return all(torch.equal(before.blocked, after.blocked) for before, after in pairs)
