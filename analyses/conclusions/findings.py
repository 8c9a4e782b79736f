"""The two questions that the studies answer, in plain words, computed from their rows."""

from collections.abc import Iterable

from compress.records.analysis import Condition, Finding, Row, Study, TokenType
from compress.records.cuts import Shape
from compress.records.paths import CLEAN, FUSION, REDUNDANT, SCHEMES, condition, worst_drop

_SPARED = 0.85
"""A cut is survived when it leaves this share of the clean figure. The paper's leave about 0.9."""
_INTERACTION = 0.05
"""The joint cut must cost this share more than the two single cuts added up."""
_TYPES: dict[TokenType, str] = {
    "column": "columns",
    "table": "tables",
    "alias": "aliases",
    "syntax": "syntax",
}


def findings(shape: Shape, studies: dict[str, Study]) -> tuple[Finding, ...]:
    found = []
    if "attention" in studies:
        found.append(_redundant_layers(shape, studies["attention"], studies.get("end-to-end")))
    if "fusion" in studies:
        found.append(_duplicate_fusion(shape, studies["fusion"]))
    return tuple(found)


def _redundant_layers(shape: Shape, attention: Study, end_to_end: Study | None) -> Finding:
    clean, answers, evidence = attention.row(CLEAN).whole, [], []

    def drop(path: str, scope: str | int) -> float:
        return worst_drop(clean, attention.row(condition(shape, path, scope)).whole)

    for path, meaning in (
        ("encoder S→T", "The schema's attention to the question (S→T)"),
        ("encoder T→S", "The question's attention to the schema (T→S)"),
    ):
        drops = {layer: drop(path, layer) for layer in range(shape.encoder_layers)}
        spare = [layer for layer, lost in drops.items() if lost <= REDUNDANT]
        needed = [layer for layer in drops if layer not in spare]
        halves = [scope for scope in ("low", "high") if drop(path, scope) <= REDUNDANT]
        together = "either" if len(halves) == 2 else f"the {halves[0]}" if halves else "neither"
        answers.append(
            f"{meaning} is redundant in {_layers(spare)} and needed in {_layers(needed)}, "
            f"cutting one layer at a time; {together} half can go as a whole."
        )
        figures = [f"layer {layer} {lost:.3f}" for layer, lost in drops.items()]
        figures += [f"{scope} {drop(path, scope):.3f}" for scope in ("low", "high", "all")]
        evidence.append(f"Confidence lost to {path}, by logits: {', '.join(figures)}.")
    evidence.append(f"Redundant means that no token type loses over {REDUNDANT} of confidence.")
    rows = end_to_end.rows if end_to_end else ()
    evidence += [_executed(row) for row in rows if (row.path, row.scheme) == (FUSION[0], "logits")]
    question = "Which layers' question-schema attention is redundant?"
    return Finding(question=question, answer=" ".join(answers), evidence=tuple(evidence))


def _duplicate_fusion(shape: Shape, fusion: Study) -> Finding:
    holds, evidence = [], ["Each line gives clean, encoder S→T cut, cross →T cut, and both cut."]
    for scheme in SCHEMES:
        cuts: list[Condition] = [CLEAN, *(condition(shape, p, "all", scheme) for p in FUSION)]
        confidences = [fusion.row(cut).whole.confidence for cut in cuts]
        for kind in confidences[0]:
            figures = [confidence[kind] for confidence in confidences]
            duplicated, reason = _duplicated(*figures)
            holds += [f"{_TYPES[kind]} by {scheme}"] * duplicated
            listed = ", ".join(f"{figure:.3f}" for figure in figures)
            evidence.append(f"Confidence in {_TYPES[kind]}, by {scheme}: {listed}; {reason}.")
    cuts = [CLEAN, *(condition(shape, path, "all") for path in FUSION)]
    scores = [fusion.row(cut, end_to_end=True).whole.accuracy for cut in cuts]
    figures = [score.execution for score in scores if score]
    duplicated, reason = _duplicated(*figures)
    listed = ", ".join(f"{figure:.1f}" for figure in figures)
    evidence.append(f"Execution accuracy, by logits: {listed}; {reason}.")
    verdict = "Yes." if duplicated else "Only in part." if holds else "No."
    answer = (
        f"{verdict} Token by token, it is duplicated for {_join(holds) or 'no token type'}. "
        f"End to end, {reason}: execution accuracy goes from {figures[0]:.1f} to {figures[1]:.1f} "
        f"without the encoder's S→T, to {figures[2]:.1f} without cross-attention to the question, "
        f"and to {figures[3]:.1f} without both."
    )
    return Finding(
        question="Is modality fusion duplicated?", answer=answer, evidence=tuple(evidence)
    )


def _duplicated(clean: float, encoder: float, decoder: float, joint: float) -> tuple[bool, str]:
    """Duplicated: the model survives either cut alone, and the two together cost much more."""
    places = (("the encoder's fusion", encoder), ("the decoder's fusion", decoder))
    if needed := [place for place, left in places if left < _SPARED * clean]:
        return False, f"{_join(needed)} cannot be spared"
    if (clean - joint) - (clean - encoder) - (clean - decoder) > _INTERACTION * clean:
        return True, "each covers for the other"
    return False, "the joint cut costs little more than the two single cuts"


def _executed(row: Row) -> str:
    change = row.whole.change
    return f"End to end, {row.path} cut in {row.scope}: {change}, on {row.sample}."


def _layers(layers: list[int]) -> str:
    return f"layer{'s' * (len(layers) > 1)} {_join(map(str, layers))}" if layers else "no layer"


def _join(words: Iterable[str]) -> str:
    *most, last = list(words) or [""]
    return f"{', '.join(most)} and {last}" if most else last
