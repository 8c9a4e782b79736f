"""How much of the schema's work is needed: in the low layers, in the high ones, and at all."""

from collections.abc import Iterator
from itertools import islice

from analyses.redundancy.workbench import STUDY, Workbench
from compress.interventions.divergence import DivergenceMeter
from compress.interventions.savings import Workload
from compress.records.analysis import CutFinding
from compress.records.cuts import Cut
from compress.training.calibration_data import FOCI

_SEPARATORS = 3
_MAX_NATS = 1.0
"""Each series of cuts stops deepening once it costs this much."""


def focus_findings(bench: Workbench) -> Iterator[CutFinding]:
    """What filtering the schema before the encoder changes, where a linker can be trained."""
    calibrated, model = bench.calibrated, bench.model
    if calibrated.data.focus is None:
        return
    whole = calibrated.answered(bench.questions, None)
    meter = DivergenceMeter(model, whole)
    whole_time = Workload.of([prompt for prompt, _ in whole]).time(model, "cpu")
    for name, focus in FOCI.items():
        prompts = calibrated.prompts(bench.questions, focus)
        yield CutFinding(
            id=f"focus-{name}",
            study=STUDY,
            summary=f"the {name} that the linker finds unlikely",
            cuts=(),
            focus=focus,
            corruption="They were left out of the input.",
            questions=len(prompts),
            alone=bench.mean(meter.divergences(model, prompts)),
            saving=round(1 - Workload.of(prompts).time(model, "cpu") / whole_time, 4),
        )


def cache_findings(bench: Workbench) -> Iterator[CutFinding]:
    """In how many low layers the schema needs neither the question nor its matched values."""
    for depth in range(1, bench.model.shape.encoder_layers):
        layers = "layer 0" if depth == 1 else f"layers 0 to {depth - 1}"
        finding = bench.finding(
            f"cache-{depth}",
            f"S→T in {layers}, so that the schema is cached there",
            [Cut.caching(depth)],
            "The whole schema ran through those layers alone, without values, and its states "
            "replaced those of the question's own schema.",
        )
        yield finding
        if finding.alone.value > _MAX_NATS:
            return


def token_findings(bench: Workbench) -> Iterator[CutFinding]:
    """From which layer on the schema's commonest separators have done their work."""
    vocabulary, layers = bench.lab.vocabulary, bench.model.shape.encoder_layers
    common = (token for token in bench.workload.schema if token != vocabulary.end)
    separators = (token for token in common if not any(map(str.isalnum, vocabulary.piece(token))))
    for token in islice(separators, _SEPARATORS):
        name = vocabulary.text_of(token).strip()
        name = f"`{name}`" if name else "lone spaces"
        for first in sorted({layers * quarter // 4 for quarter in (1, 2, 3)}, reverse=True):
            finding = bench.finding(
                f"drop-{token}-from-{first}",
                f"the schema's {name} from layer {first} on",
                [Cut.dropping([token], range(first, layers))],
                "Attention to those tokens was cut by logits, in those layers and in "
                "cross-attention.",
            )
            yield finding
            if finding.alone.value > _MAX_NATS:
                break
