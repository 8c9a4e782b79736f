"""Each head's importance, and where columns attend (Tables 6 and 13, Figure 7)."""

import numpy as np

from analyses import exhibits
from analyses.relevance import columns
from compress.data.serialise import nodes
from compress.interventions import measures
from compress.interventions.attention_maps import encoder_weights, section_names
from compress.interventions.lab import Lab
from compress.records.analysis import Exhibit, Grid, Study
from compress.records.paths import CLEAN, condition, module_of

_EXHIBITS = 3


def brief(lab: Lab) -> Study:
    """The confidence that is left when each head alone is cut."""
    shape = lab.model.shape
    conditions = [
        condition(shape, path, layer, head=head)
        for path in ("encoder all", "cross all", "decoder all")
        for layer in range(shape.layers(module_of(path)))
        for head in range(shape.heads)
    ]
    return Study(rows=measures.confidence(lab, [CLEAN, *conditions], "Heads", shortest=0))


def study(lab: Lab) -> Study:
    questions = lab.sample()
    found = columns(lab, [lab.examples[i] for i in questions], [lab.prompts[i] for i in questions])
    groups = {"relevant": found.relevant, "other": ~found.relevant}
    note = (
        f"A column's mean attention to each section: {found.relevant.sum():,} columns that the "
        "gold "
        f"query has, and {(~found.relevant).sum():,} others. {lab.describe(questions)}."
    )
    grids = [
        Grid.of(
            f"Where columns attend in encoder layer {layer} (Tables 6 and 13)",
            note,
            {
                f"{section}, {name}": {
                    f"head {head}": float(mean)
                    for head, mean in enumerate(found.attention[chosen, layer, :, place].mean(0))
                }
                for place, section in enumerate(section_names(lab.model))
                for name, chosen in groups.items()
                if chosen.any()
            },
            "high",
        )
        for layer in range(lab.model.shape.encoder_layers)
    ]
    shown = [case.question for case in lab.cases(shortest=0)[0]]
    maps = [_map(lab, question) for question in lab.sample(shown, _EXHIBITS)]
    return Study(rows=brief(lab).rows, grids=grids, exhibits=filter(None, maps))


def _map(lab: Lab, question: int) -> Exhibit | None:
    example, prompt = lab.examples[question], lab.prompts[question]
    every = [node for node in nodes(prompt, lab.vocabulary) if node.column and node.span]
    if not (column := next((n for n in every if n.name in example.query.lower()), None)):
        return None
    words, starts = exhibits.words(prompt.ids, lab.vocabulary)
    layers = [
        own[:, column.span.start : column.span.stop, -len(prompt.ids) :].mean((0, 1)).cpu().numpy()
        for own in encoder_weights(lab.model, prompt)
    ]
    grid = Grid(
        title=f"Attention from {column.name} (Figure 7)",
        note="The mean over heads, layer by layer.",
        columns=words,
        rows=exhibits.cells(
            [f"layer {n}" for n in range(len(layers))], np.add.reduceat(layers, starts, 1)
        ),
        shade="high",
    )
    return Exhibit(
        title=grid.title, question=example.question, queries={"gold": example.query}, maps=[grid]
    )
