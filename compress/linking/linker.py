"""A small network that reads a question beside a schema, before the model does.

It says which names the answer will need, so that the others can be left out of the input, and it
is the drafter's trained head: it says where each name will stand, and how the query will be built.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from compress.data.serialise import Prompt, Shown
from compress.db.schema import Schema
from compress.linking.blas import one_blas_thread
from compress.linking.features import LinkerFeatures, QuestionFeatures, SchemaFeatures, WordEmbedder
from compress.records.cuts import Focus
from compress.records.manifest import DraftModel

_UNWANTED = 1e-9
ROUNDS = 2
"""Of passing evidence between joined tables, which finds a table that only links two others."""


class Role(IntEnum):
    NEEDED = 0
    FIRST = 1  # the query's first table, or its first column
    SELECTED = 2
    JOINED = 3
    FILTERED = 4
    GROUPED = 5
    ORDERED = 6


def network(
    weights: Mapping[str, Any], schema: SchemaFeatures, asked: QuestionFeatures
) -> tuple[Any, Any]:
    """Logits: [N, role], and one for each of the habits' choices. It runs on numpy and on torch."""

    def relu(values: Any) -> Any:
        return values * (values > 0)

    def gather(members: Any, values: Any) -> Any:
        """A soft maximum over each row's members."""
        return (members @ (values * values) + 1e-6) ** 0.5

    def over(axis: int, values: Any) -> Any:
        return ((values * values).sum(axis) + 1e-6) ** 0.5

    this, last = asked.meanings[..., 1:, :], asked.meanings[..., :-1, :]
    words = relu(this @ weights["word"] + last @ weights["last word"]) * asked.present
    meanings = schema.meanings @ weights["name"]
    pairs = (
        asked.pairs @ weights["pair"]
        + (this @ weights["topic"])[..., None, :] * meanings
        + (words @ weights["context"] + weights["pair bias"])[..., None, :]
    )
    names = relu(
        over(-3, relu(pairs) * asked.present[..., None]) @ weights["pairs"]
        + asked.names @ weights["facts"]
        + (meanings @ weights["meaning"] + weights["name bias"])
    )
    for step in range(ROUNDS):
        tables = relu(
            schema.heads @ names @ weights[f"head {step}"]
            + gather(schema.members, names) @ weights[f"members {step}"]
        )
        around = (
            tables @ weights[f"table {step}"]
            + gather(schema.neighbours, tables) @ weights[f"neighbours {step}"]
            + over(-2, tables)[..., None, :] @ weights[f"schema {step}"]
        )
        joined = schema.keys.T @ (tables @ weights[f"keys {step}"])
        names = relu(names + (schema.heads + schema.members).T @ around + joined)
    roles = names @ weights["roles"] - 3
    counts = (1 / (1 + 2.718 ** -roles.clip(-20, 20))).swapaxes(-1, -2)
    gist = relu(
        over(-2, words) @ weights["words"]
        + (counts @ schema.heads.sum(0)) @ weights["table counts"]
        + (counts @ schema.members.sum(0)) @ weights["column counts"]
        + weights["gist bias"][0]
    )
    return roles, gist @ weights["choices"]


@dataclass(frozen=True)
class LinkScores:
    """For one question."""

    schema: Schema
    chances: np.ndarray
    """[N, role]"""
    odds: list[float]
    """How much likelier than usual each of the habits' choices is."""
    evidence: QuestionFeatures

    def without_tables(self, unwanted: Set[str]) -> "LinkScores":
        """They then rank last, and no focus keeps them."""
        chances = self.chances.copy()
        owners = [self.schema.tables[table].name for table, _ in self.schema.places]
        chances[[name in unwanted for name in owners]] *= _UNWANTED
        return replace(self, chances=chances)

    def shown(self, focus: Focus) -> Shown:
        """The likeliest table always stays, and so does a table's likeliest column."""
        needed, start, rows = self.chances[:, Role.NEEDED].tolist(), 0, []
        for own in self.schema.tables:
            rows.append(needed[start : (start := start + 1 + len(own.columns))])
        least = min(focus.tables, max(row[0] for row in rows))
        shown = {}
        for table, (whole, *columns) in enumerate(rows):
            if whole >= least:
                floor = min(focus.columns, max(columns, default=0))
                shown[table] = [column for column, chance in enumerate(columns) if chance >= floor]
        return shown

    def ranking(self) -> list[int]:
        """The tables, the likeliest first."""
        names = [index for index, (_, column) in enumerate(self.schema.places) if column < 0]
        return np.argsort(-self.chances[names, Role.NEEDED], kind="stable").tolist()


class Linker:
    def __init__(self, draft_model: DraftModel, meaning: WordEmbedder) -> None:
        self._weights = {
            name: np.array(rows, np.float32) for name, rows in draft_model.linker.items()
        }
        self._meaning = meaning

    def prepare(self, schema: Schema) -> LinkerFeatures:
        return LinkerFeatures(schema, self._meaning)

    def links(self, linker_features: LinkerFeatures, prompt: Prompt) -> LinkScores:
        with one_blas_thread():
            return self._links(linker_features, prompt)

    def _links(self, linker_features: LinkerFeatures, prompt: Prompt) -> LinkScores:
        schema, asked = prompt.schema, linker_features.evidence(prompt.question, prompt.values)
        if not self._weights:  # A checkpoint has none, and goes by spelling and matched values.
            spelled = np.maximum(asked.names[:, 3:4], asked.names[:, 1:2]) * 0.7
            spelled += (
                0.2
                * linker_features.outline.heads.T
                @ (linker_features.outline.members @ spelled).clip(max=1)
            )
            return LinkScores(schema, np.repeat(0.02 + spelled, len(Role), 1), [], asked)
        roles, choices = network(self._weights, linker_features.outline, asked)
        odds = np.exp(choices.clip(-9, 9)).tolist()
        return LinkScores(schema, 0.5 + 0.5 * np.tanh(roles / 2), odds, asked)
