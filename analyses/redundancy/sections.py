"""Heads that read only the question, or only the schema.

Their keys and values could be projected for that section alone. That saves too little to pay for
splitting a sublayer's attention in two, so these findings are reported and never taken.
"""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from analyses.redundancy.workbench import Workbench
from compress.interventions.attention_maps import head_weights
from compress.records.analysis import CutFinding
from compress.records.cuts import Cut, Module
from compress.records.paths import MODULE_NAMES

_QUESTIONS = 16
_MAX_SHARE = 0.05
"""A head is shortlisted where a section gets less of its attention than this."""
_MODULES: tuple[Module, ...] = ("encoder.self", "decoder.cross")


def section_findings(bench: Workbench) -> Iterator[CutFinding]:
    shares = _question_shares(bench)
    tokens = {"T": bench.workload.question, "S": sum(bench.workload.schema.values())}
    for module in _MODULES:
        cuts, saved = [], 0.0
        for sub in bench.model.sublayers:
            if sub.module != module:
                continue
            for keys, share in (("T", shares[sub.name]), ("S", 1 - shares[sub.name])):
                if heads := sub.units[share < _MAX_SHARE].tolist():
                    cuts.append(Cut(module=module, layers=[sub.layer], heads=heads, keys=keys))
                    saved += len(heads) * sub.inputs[1:, 0].numel() * tokens[keys]
        if cuts:
            count = sum(len(cut.heads or ()) for cut in cuts)
            finding = bench.finding(
                f"one-section-{module}",
                f"{count} heads of {MODULE_NAMES[module]} that read one section",
                cuts,
                "Their attention to the other section was cut by logits.",
            )
            saving = round(saved / bench.workload.time(bench.model, "cpu"), 4)
            yield finding.model_copy(update={"saving": saving})


def _question_shares(bench: Workbench) -> dict[str, Tensor]:
    """By sublayer, the mean share of each head's attention that goes to the question."""
    shares = defaultdict[str, list[Tensor]](list)
    answered = bench.calibrated.answered(bench.questions[:_QUESTIONS], bench.calibrated.data.focus)
    for prompt, answer in answered:
        for name, weights in head_weights(bench.model, prompt, answer).items():
            shares[name].append(weights[..., : prompt.text_length].sum(2).mean(1))
    return {name: torch.stack(by_question).mean(0) for name, by_question in shares.items()}
