"""Causal tracing: the restoring effect of each encoder state, token by layer (Figures 2 and 6)."""

import random

import numpy as np

from analyses import exhibits
from compress.interventions.cases import Case
from compress.interventions.causal_tracing import CausalTrace
from compress.interventions.lab import Lab
from compress.interventions.sweep import Patch
from compress.interventions.term_probs import TermProbs
from compress.progress import track
from compress.records.analysis import Exhibit, Grid, Study
from compress.scoring.intervals import estimate

_QUESTIONS = 70
_TRACED_NODES = 30
_MAX_EXHIBITS = 4
_DRAWN_TOKENS = 3
"""For each node, this many tokens of the text are restored, and as many of the context."""
_CORRUPTED_TEXT = Patch("T", "T", "T")


def study(lab: Lab) -> Study:
    """Traces a sample of the nodes that the model gets wrong without the text's embeddings."""
    node_probs = lab.node_term_probs([_CORRUPTED_TEXT], "Names that need the question", _QUESTIONS)
    candidates = _cases_that_need_the_text(node_probs)
    rng = random.Random(0)
    cases = rng.sample(candidates, min(lab.size(_TRACED_NODES), len(candidates)))
    if not cases:
        return Study()
    effects = [_restoring_effects(lab, case, rng) for case in track(cases, "Restoring states")]
    rows = {}
    for section in effects[0]:
        means = np.mean([effect[section] for effect in effects], 0)
        rows[section] = {f"layer {layer}": float(mean) for layer, mean in enumerate(means)}
    note = (
        "The gain in a name's probability when one token's state after that layer is restored, "
        "while the text's embeddings are zeroed: the best of the name's tokens, and of "
        f"{_DRAWN_TOKENS} drawn from each other section. {len(cases)} names that the corruption "
        f"makes wrong, of {node_probs.sample}."
    )
    differences = [(effect["self-node"] - effect["context"]).mean() for effect in effects]
    by_length = sorted(cases, key=lambda case: len(case.prompt.ids))
    shown = by_length[: min(len(cases) // 6 + 1, _MAX_EXHIBITS)]
    return Study(
        grids=[Grid.of("Restoring one state (Figure 2)", note, rows, "high")],
        estimates={"self-node over context": estimate(differences, [case.group for case in cases])},
        exhibits=[_exhibit(lab, case) for case in track(shown, "Restoring every state")],
    )


def _cases_that_need_the_text(node_probs: TermProbs) -> list[Case]:
    """The cases whose node, at its first mention, is right when clean and wrong when corrupted.

    A later mention could be copied from the first.
    """
    broken = node_probs.clean_correct & ~node_probs.correct[_CORRUPTED_TEXT]
    first_mentions = {}
    for index in reversed(range(len(node_probs.terms))):  # So that a case's first term stays.
        first_mentions[id(node_probs.terms[index].case)] = index
    cases = []
    for index in first_mentions.values():
        term = node_probs.terms[index]
        if broken[index] and term.kind != "alias":
            cases.append(term.case)
    return cases


def _trace(lab: Lab, case: Case) -> CausalTrace:
    """Traces the first mention of the case's self-node."""
    span = case.target.terms[0].span
    return CausalTrace(lab.model, case.prompt, case.target.ids[: span.stop], len(span))


def _restoring_effects(lab: Lab, case: Case, rng: random.Random) -> dict[str, np.ndarray]:
    """For each section, the largest gain in probability from restoring one token, by layer."""
    prompt, trace = case.prompt, _trace(lab, case)
    structure = range(prompt.text_length, len(prompt.ids))
    context = [position for position in structure if position not in prompt.node]
    by_section = {
        "text": rng.choices(range(prompt.text_length), k=_DRAWN_TOKENS),
        "self-node": list(prompt.node),
        "context": rng.choices(context, k=_DRAWN_TOKENS),
    }
    all_positions = [position for positions in by_section.values() for position in positions]
    gains = trace.restored_probs(all_positions) - trace.corrupted_prob
    effects, start = {}, 0
    for section, positions in by_section.items():
        effects[section] = gains[start : start + len(positions)].max(0)
        start += len(positions)
    return effects


def _exhibit(lab: Lab, case: Case) -> Exhibit:
    """Shows the restoring effect of every token in every layer."""
    prompt, term = case.prompt, case.target.terms[0]
    trace = _trace(lab, case)
    probs = trace.restored_probs(range(len(prompt.ids)))
    grid = Grid(
        title=f"Restoring effect on {term.text} (Figures 2 and 6)",
        note=(
            f"Its probability with each state restored. With none it is {trace.corrupted_prob:.2f}."
        ),
        columns=[lab.vocabulary.piece(token).replace("▁", " ") for token in prompt.ids],
        rows=exhibits.layer_rows(probs.T),
        shade="high",
    )
    decoder_prompt = lab.vocabulary.decode(case.target.ids[: term.span.start])
    return Exhibit(
        title=grid.title, question=prompt.question, queries={"so far": decoder_prompt}, maps=[grid]
    )
