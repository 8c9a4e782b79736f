"""Each head's importance, and where columns attend (Tables 6 and 13, Figure 7)."""

import numpy as np

from analyses import exhibits
from analyses.relevance import LabelledColumns, labelled_columns
from compress.data.prompt import nodes
from compress.interventions import measures
from compress.interventions.attention_maps import encoder_weights, section_names
from compress.interventions.lab import Lab
from compress.records.analysis import Exhibit, Grid, Study
from compress.records.paths import CLEAN, condition, module_of

_EXHIBITS = 3


def brief(lab: Lab) -> Study:
    """The confidence that is left when each head alone is cut."""
    shape = lab.model.shape
    conditions = [CLEAN]
    for path in ("encoder all", "cross all", "decoder all"):
        for layer in range(shape.layers(module_of(path))):
            conditions += [condition(shape, path, layer, head=head) for head in range(shape.heads)]
    return Study(rows=measures.confidence(lab, conditions, "Heads", shortest=0))


def study(lab: Lab) -> Study:
    """Adds the attention of relevant and of other columns to each section, head by head."""
    questions = lab.sample()
    examples = [lab.examples[index] for index in questions]
    prompts = [lab.prompts[index] for index in questions]
    columns = labelled_columns(lab, examples, prompts)
    note = (
        f"A column's mean attention to each section: {columns.relevant.sum():,} columns that the "
        f"gold query has, and {(~columns.relevant).sum():,} others. {lab.describe(questions)}."
    )
    grids = [
        Grid.of(
            f"Where columns attend in encoder layer {layer} (Tables 6 and 13)",
            note,
            _mean_attention(columns, layer, section_names(lab.model)),
            "high",
        )
        for layer in range(lab.model.shape.encoder_layers)
    ]
    short_cases, _ = lab.cases(shortest=0)
    shown = lab.sample([case.question for case in short_cases], _EXHIBITS)
    maps = [_column_attention_map(lab, question) for question in shown]
    return Study(rows=brief(lab).rows, grids=grids, exhibits=filter(None, maps))


def _mean_attention(
    columns: LabelledColumns, layer: int, sections: list[str]
) -> dict[str, dict[str, float]]:
    """For each section, a row for the relevant columns and one for the others, by head."""
    groups = {"relevant": columns.relevant, "other": ~columns.relevant}
    rows = {}
    for index, section in enumerate(sections):
        for group, selected in groups.items():
            if selected.any():
                means = columns.attention[selected, layer, :, index].mean(0)
                by_head = {f"head {head}": float(mean) for head, mean in enumerate(means)}
                rows[f"{section}, {group}"] = by_head
    return rows


def _column_attention_map(lab: Lab, question: int) -> Exhibit | None:
    """Shows where the first column that the gold query names attends, if it names any."""
    example, prompt = lab.examples[question], lab.prompts[question]
    columns = [node for node in nodes(prompt) if node.column and node.span]
    column = next((node for node in columns if node.name in example.query.lower()), None)
    if column is None:
        return None
    by_layer = []
    for weights in encoder_weights(lab.model, prompt):
        # The slice of the keys leaves out a prefix's.
        from_column = weights[:, column.span.start : column.span.stop, -len(prompt.ids) :]
        by_layer.append(from_column.mean((0, 1)).cpu().numpy())
    words, word_starts = exhibits.words(prompt.ids, lab.vocabulary)
    grid = Grid(
        title=f"Attention from {column.name} (Figure 7)",
        note="The mean over heads, layer by layer.",
        columns=words,
        rows=exhibits.layer_rows(np.add.reduceat(by_layer, word_starts, 1)),
        shade="high",
    )
    return Exhibit(
        title=grid.title, question=example.question, queries={"gold": example.query}, maps=[grid]
    )
