"""The schema linker: a small network that reads a question beside a schema, before the model does.

It predicts which names the answer will need, so that the others can be left out of the input. It is
also the draft model's trained head: it predicts each name's clause, and how the query is built.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from compress.data.prompt import Prompt
from compress.data.serialise import Shown
from compress.db.schema import Schema
from compress.linking.blas import one_blas_thread
from compress.linking.features import (
    SHARP_COVERAGE,
    VALUE_SHARE,
    LinkerFeatures,
    QuestionFeatures,
    SchemaFeatures,
    WordEmbedder,
)
from compress.records.cuts import Focus
from compress.records.manifest import DraftModel

_UNWANTED_FACTOR = 1e-9
ROUNDS = 2
"""Of message passing between joined tables, which finds a table that only links two others."""

Weights = Mapping[str, Any]


class Role(IntEnum):
    """What a name does in a query. The linker has one output for each name and role."""

    NEEDED = 0
    FIRST = 1  # the query's first table, or its first column
    SELECTED = 2
    JOINED = 3
    FILTERED = 4
    GROUPED = 5
    ORDERED = 6


def network(weights: Weights, schema: SchemaFeatures, asked: QuestionFeatures) -> tuple[Any, Any]:
    """The linker's forward pass: logits [N, role], and one for each of the draft model's choices.

    It uses only operators that numpy and torch share, so that serving and training both run it.
    """
    words, names = _encode(weights, schema, asked)
    for step in range(ROUNDS):
        names = _pass_messages(weights, schema, names, step)
    role_logits = names @ weights["roles"] - 3
    return role_logits, _choice_logits(weights, schema, words, role_logits)


def _encode(weights: Weights, schema: SchemaFeatures, asked: QuestionFeatures) -> tuple[Any, Any]:
    """The hidden states of the words, and those of the names, pooled from each word-name pair."""
    current, previous = asked.meanings[..., 1:, :], asked.meanings[..., :-1, :]
    words = _relu(current @ weights["word"] + previous @ weights["last word"]) * asked.word_mask
    name_topics = schema.meanings @ weights["name"]
    pairs = (
        asked.pairs @ weights["pair"]
        + (current @ weights["topic"])[..., None, :] * name_topics
        + (words @ weights["context"] + weights["pair bias"])[..., None, :]
    )
    names = _relu(
        _l2_pool(_relu(pairs) * asked.word_mask[..., None], axis=-3) @ weights["pairs"]
        + asked.names @ weights["facts"]
        + (name_topics @ weights["meaning"] + weights["name bias"])
    )
    return words, names


def _pass_messages(weights: Weights, schema: SchemaFeatures, names: Any, step: int) -> Any:
    """One round: from names to their tables, between joined tables, and back to the names."""
    tables = _relu(
        schema.table_names @ names @ weights[f"head {step}"]
        + _l2_pool_groups(schema.table_columns, names) @ weights[f"members {step}"]
    )
    messages = (
        tables @ weights[f"table {step}"]
        + _l2_pool_groups(schema.neighbours, tables) @ weights[f"neighbours {step}"]
        + _l2_pool(tables, axis=-2)[..., None, :] @ weights[f"schema {step}"]
    )
    from_joined = schema.join_columns.T @ (tables @ weights[f"keys {step}"])
    return _relu(names + (schema.table_names + schema.table_columns).T @ messages + from_joined)


def _choice_logits(weights: Weights, schema: SchemaFeatures, words: Any, role_logits: Any) -> Any:
    """Predicts the query's shape from the words, and from how many names have each role."""
    role_probs = (1 / (1 + 2.718 ** -role_logits.clip(-20, 20))).swapaxes(-1, -2)
    summary = _relu(
        _l2_pool(words, axis=-2) @ weights["words"]
        + (role_probs @ schema.table_names.sum(0)) @ weights["table counts"]
        + (role_probs @ schema.table_columns.sum(0)) @ weights["column counts"]
        + weights["gist bias"][0]
    )
    return summary @ weights["choices"]


def _relu(values: Any) -> Any:
    return values * (values > 0)


def _l2_pool(values: Any, axis: int) -> Any:
    """The norm along an axis, as a smooth maximum."""
    return ((values * values).sum(axis) + 1e-6) ** 0.5


def _l2_pool_groups(groups: Any, values: Any) -> Any:
    """The norm over the values that each row of the 0/1 matrix `groups` selects."""
    return (groups @ (values * values) + 1e-6) ** 0.5


@dataclass(frozen=True)
class LinkScores:
    """The linker's output for one question."""

    schema: Schema
    probs: np.ndarray
    """[N, role]: the probability that each name has each role."""
    choice_odds: list[float]
    """How much likelier each of the draft model's choices is than its n-grams say."""
    evidence: QuestionFeatures

    def without_tables(self, unwanted: Set[str]) -> "LinkScores":
        """Scales these tables' probabilities down, so they rank last and no focus keeps them."""
        probs = self.probs.copy()
        tables = [self.schema.tables[table].name for table, _ in self.schema.places]
        probs[[table in unwanted for table in tables]] *= _UNWANTED_FACTOR
        return replace(self, probs=probs)

    def shown(self, focus: Focus) -> Shown:
        """Selects the tables and columns that reach the thresholds of a focus.

        The likeliest table always stays, and so does each table's likeliest column.
        """
        needed = self.probs[:, Role.NEEDED].tolist()
        table_probs, column_probs, start = [], [], 0
        for table in self.schema.tables:
            end = start + 1 + len(table.columns)
            table_probs.append(needed[start])
            column_probs.append(needed[start + 1 : end])
            start = end
        table_threshold = min(focus.tables, max(table_probs))
        shown = {}
        for index, probs in enumerate(column_probs):
            if table_probs[index] >= table_threshold:
                threshold = min(focus.columns, max(probs, default=0))
                shown[index] = [column for column, prob in enumerate(probs) if prob >= threshold]
        return shown

    def ranking(self) -> list[int]:
        """The tables, the likeliest first."""
        table_rows = [index for index, (_, column) in enumerate(self.schema.places) if column < 0]
        return np.argsort(-self.probs[table_rows, Role.NEEDED], kind="stable").tolist()


class Linker:
    """Runs the network in numpy. Without trained weights, it goes by spelling and values."""

    def __init__(self, draft_model: DraftModel, embed: WordEmbedder) -> None:
        self._weights = {
            name: np.array(rows, np.float32) for name, rows in draft_model.linker.items()
        }
        self._embed = embed

    def prepare(self, schema: Schema) -> LinkerFeatures:
        return LinkerFeatures(schema, self._embed)

    def links(self, linker_features: LinkerFeatures, prompt: Prompt) -> LinkScores:
        """Scores the names of the prompt's schema, whose `prepare` gave `linker_features`."""
        with one_blas_thread():
            schema = linker_features.outline
            question = linker_features.evidence(prompt.question, prompt.values)
            if not self._weights:
                return LinkScores(prompt.schema, _untrained_probs(schema, question), [], question)
            role_logits, choice_logits = network(self._weights, schema, question)
            probs = 0.5 + 0.5 * np.tanh(role_logits / 2)  # A sigmoid that cannot overflow.
            choice_odds = np.exp(choice_logits.clip(-9, 9)).tolist()
            return LinkScores(prompt.schema, probs, choice_odds, question)


def _untrained_probs(schema: SchemaFeatures, question: QuestionFeatures) -> np.ndarray:
    """[N, role]: a name is likely if the question spells it or has one of its values, and a table
    also if its columns are."""
    scores = np.maximum(question.names[:, [SHARP_COVERAGE]], question.names[:, [VALUE_SHARE]]) * 0.7
    scores += 0.2 * schema.table_names.T @ (schema.table_columns @ scores).clip(max=1)
    return np.repeat(0.02 + scores, len(Role), 1)
