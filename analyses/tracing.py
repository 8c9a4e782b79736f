"""The restoring effect of each encoder state, token by layer (Figures 2 and 6)."""

import random

import numpy as np

from analyses import exhibits
from compress.interventions.causal_tracing import CausalTrace
from compress.interventions.lab import Lab
from compress.interventions.sweep import Patch
from compress.interventions.term_probs import Case
from compress.progress import track
from compress.records.analysis import Exhibit, Grid, Study
from compress.scoring.intervals import estimate

_QUESTIONS, _NAMES, _WHOLE_MAPS = 70, 30, 4
_OTHER_TOKENS = 3
"""Of the text, and of the context, that are drawn for each name."""


def study(lab: Lab) -> Study:
    corrupted = Patch("T", "T", "T")
    found = lab.node_chances([corrupted], "Names that need the question", _QUESTIONS)
    broken = found.right[()] & ~found.right[corrupted]
    # A case's terms are all of one name, and the first of them is not copied from an earlier one.
    firsts = {
        id(term.case): (term, own)
        for term, own in zip(found.terms[::-1], broken[::-1], strict=True)
    }
    cases = [term.case for term, own in firsts.values() if own and term.kind != "alias"]
    chance = random.Random(0)
    cases = chance.sample(cases, min(lab.size(_NAMES), len(cases)))
    if not cases:
        return Study()
    shown = sorted(cases, key=lambda case: len(case.prompt.ids))[
        : min(len(cases) // 6 + 1, _WHOLE_MAPS)
    ]
    effects = [_effects(lab, case, chance) for case in track(cases, "Restoring states")]
    rows = {
        section: {
            f"layer {n}": float(mean)
            for n, mean in enumerate(np.mean([own[section] for own in effects], 0))
        }
        for section in effects[0]
    }
    note = (
        "The gain in a name's probability when one token's state after that layer is restored, "
        "while "
        f"the text's embeddings are zeroed: the best of the name's tokens, and of {_OTHER_TOKENS} "
        "drawn "
        f"from each other section. {len(cases)} names that the corruption makes wrong, of "
        f"{found.sample}."
    )
    leads = [(own["self-node"] - own["context"]).mean() for own in effects]
    return Study(
        grids=[Grid.of("Restoring one state (Figure 2)", note, rows, "high")],
        estimates={"self-node over context": estimate(leads, [case.group for case in cases])},
        exhibits=[_map(lab, case) for case in track(shown, "Restoring every state")],
    )


def _restoring(lab: Lab, case: Case) -> CausalTrace:
    span = case.target.terms[0].span
    return CausalTrace(lab.model, case.prompt, case.target.ids[: span.stop], len(span))


def _effects(lab: Lab, case: Case, chance: random.Random) -> dict[str, np.ndarray]:
    prompt, restoring = case.prompt, _restoring(lab, case)
    context = [n for n in range(prompt.text_length, len(prompt.ids)) if n not in prompt.node]
    places = {
        "text": chance.choices(range(prompt.text_length), k=_OTHER_TOKENS),
        "self-node": list(prompt.node),
        "context": chance.choices(context, k=_OTHER_TOKENS),
    }
    gains = restoring.restored([n for own in places.values() for n in own]) - restoring.corrupted
    parts = np.split(gains, np.cumsum([len(own) for own in places.values()])[:-1])
    return {section: part.max(0) for section, part in zip(places, parts, strict=True)}


def _map(lab: Lab, case: Case) -> Exhibit:
    prompt, term, restoring = case.prompt, case.target.terms[0], _restoring(lab, case)
    found = restoring.restored(range(len(prompt.ids))).T
    grid = Grid(
        title=f"Restoring effect on {term.text} (Figures 2 and 6)",
        note=(
            f"Its probability with each state restored. With none it is {restoring.corrupted:.2f}."
        ),
        columns=[lab.vocabulary.piece(token).replace("▁", " ") for token in prompt.ids],
        rows=exhibits.cells([f"layer {n}" for n in range(len(found))], found),
        shade="high",
    )
    written = lab.vocabulary.decode(case.target.ids[: term.span.start])
    return Exhibit(
        title=grid.title, question=prompt.question, queries={"so far": written}, maps=[grid]
    )
