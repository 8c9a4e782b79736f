"""The two questions that the studies answer, in plain words, computed from their rows."""

from collections.abc import Iterable
from typing import NamedTuple

from compress.records.analysis import Condition, Finding, Row, Study, TokenType
from compress.records.cuts import Scheme, Shape
from compress.records.paths import CLEAN, FUSION, REDUNDANT, SCHEMES, condition, worst_drop

_MIN_SURVIVING_SHARE = 0.85
"""A cut is survived when it leaves this share of the clean figure. The paper's leave about 0.9."""
_MIN_INTERACTION = 0.05
"""The joint cut must cost this share more than the two single cuts added up."""
_PLURALS: dict[TokenType, str] = {
    "column": "columns",
    "table": "tables",
    "alias": "aliases",
    "syntax": "syntax",
}
_CROSS_MODAL_PATHS = {
    "encoder S→T": "The schema's attention to the question (S→T)",
    "encoder T→S": "The question's attention to the schema (T→S)",
}


class _FusionScores(NamedTuple):
    """A confidence or an accuracy: clean, without each place of fusion, and without both."""

    clean: float
    no_encoder: float
    no_decoder: float
    neither: float


def findings(shape: Shape, studies: dict[str, Study]) -> tuple[Finding, ...]:
    """Answers each question whose study has been run."""
    answered = []
    if "attention" in studies:
        answered.append(_redundant_layers(shape, studies["attention"], studies.get("end-to-end")))
    if "fusion" in studies:
        answered.append(_duplicate_fusion(shape, studies["fusion"]))
    return tuple(answered)


def _redundant_layers(shape: Shape, attention: Study, end_to_end: Study | None) -> Finding:
    clean = attention.row(CLEAN).whole

    def drop(path: str, scope: str | int) -> float:
        return worst_drop(clean, attention.row(condition(shape, path, scope)).whole)

    answers, evidence = [], []
    for path, meaning in _CROSS_MODAL_PATHS.items():
        drops = {layer: drop(path, layer) for layer in range(shape.encoder_layers)}
        redundant = [layer for layer, lost in drops.items() if lost <= REDUNDANT]
        needed = [layer for layer in drops if layer not in redundant]
        redundant_halves = [scope for scope in ("low", "high") if drop(path, scope) <= REDUNDANT]
        answers.append(
            f"{meaning} is redundant in {_layers(redundant)} and needed in {_layers(needed)}, "
            f"cutting one layer at a time; {_halves(redundant_halves)} can go as a whole."
        )
        figures = [f"layer {layer} {lost:.3f}" for layer, lost in drops.items()]
        figures += [f"{scope} {drop(path, scope):.3f}" for scope in ("low", "high", "all")]
        evidence.append(f"Confidence lost to {path}, by logits: {', '.join(figures)}.")
    evidence.append(f"Redundant means that no token type loses over {REDUNDANT} of confidence.")
    if end_to_end is not None:
        for row in end_to_end.rows:
            if row.path == "encoder S→T" and row.scheme == "logits":
                evidence.append(_end_to_end_evidence(row))
    question = "Which layers' question-schema attention is redundant?"
    return Finding(question=question, answer=" ".join(answers), evidence=tuple(evidence))


def _duplicate_fusion(shape: Shape, fusion: Study) -> Finding:
    def conditions(scheme: Scheme) -> list[Condition]:
        """In the order of `_FusionScores`."""
        return [CLEAN, *(condition(shape, path, "all", scheme) for path in FUSION)]

    duplicated_for = []
    evidence = ["Each line gives clean, encoder S→T cut, cross →T cut, and both cut."]
    for scheme in SCHEMES:
        confidences = [fusion.row(each).whole.confidence for each in conditions(scheme)]
        for kind in confidences[0]:
            scores = _FusionScores(*(confidence[kind] for confidence in confidences))
            duplicated, reason = _is_duplicated(scores)
            if duplicated:
                duplicated_for.append(f"{_PLURALS[kind]} by {scheme}")
            listed = ", ".join(f"{score:.3f}" for score in scores)
            evidence.append(f"Confidence in {_PLURALS[kind]}, by {scheme}: {listed}; {reason}.")

    accuracies = [fusion.row(each, end_to_end=True).whole.accuracy for each in conditions("logits")]
    execution = _FusionScores(*(accuracy.execution for accuracy in accuracies if accuracy))
    duplicated, reason = _is_duplicated(execution)
    listed = ", ".join(f"{score:.1f}" for score in execution)
    evidence.append(f"Execution accuracy, by logits: {listed}; {reason}.")

    if duplicated:
        verdict = "Yes."
    elif duplicated_for:
        verdict = "Only in part."
    else:
        verdict = "No."
    token_types = _join(duplicated_for) or "no token type"
    answer = (
        f"{verdict} Token by token, it is duplicated for {token_types}. "
        f"End to end, {reason}: execution accuracy goes from {execution.clean:.1f} to "
        f"{execution.no_encoder:.1f} without the encoder's S→T, to {execution.no_decoder:.1f} "
        f"without cross-attention to the question, and to {execution.neither:.1f} without both."
    )
    return Finding(
        question="Is modality fusion duplicated?", answer=answer, evidence=tuple(evidence)
    )


def _is_duplicated(scores: _FusionScores) -> tuple[bool, str]:
    """Whether the model survives either cut alone while both cost much more, and the reason."""
    clean, no_encoder, no_decoder, neither = scores
    remaining = {"the encoder's fusion": no_encoder, "the decoder's fusion": no_decoder}
    needed = [place for place, score in remaining.items() if score < _MIN_SURVIVING_SHARE * clean]
    if needed:
        return False, f"{_join(needed)} cannot be spared"
    interaction = (clean - neither) - (clean - no_encoder) - (clean - no_decoder)
    if interaction > _MIN_INTERACTION * clean:
        return True, "each covers for the other"
    return False, "the joint cut costs little more than the two single cuts"


def _end_to_end_evidence(row: Row) -> str:
    return f"End to end, {row.path} cut in {row.scope}: {row.whole.change}, on {row.sample}."


def _layers(layers: list[int]) -> str:
    if not layers:
        return "no layer"
    noun = "layer" if len(layers) == 1 else "layers"
    return f"{noun} {_join(map(str, layers))}"


def _halves(halves: list[str]) -> str:
    if not halves:
        return "neither half"
    return f"the {halves[0]} half" if len(halves) == 1 else "either half"


def _join(words: Iterable[str]) -> str:
    """Lists words as in "a, b and c"."""
    *most, last = list(words) or [""]
    return f"{', '.join(most)} and {last}" if most else last
