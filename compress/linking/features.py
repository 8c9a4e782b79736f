"""How much each word of a question resembles each name of a schema: what the linker reads.

Shapes: W is the question's words, N the schema's names in the order of `Schema.places`, T its
tables and D the model's width.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.db.schema import Schema

_WORD = re.compile(r"[^\W_]+")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_WORDS_KEPT = 2048

Embeddings = Callable[[Sequence[int]], np.ndarray]
WordEmbedder = Callable[[str], np.ndarray]


class SchemaFeatures(NamedTuple):
    """A schema's arrays: numpy's in serving, and torch's in training."""

    meanings: Any  # [N, D]
    heads: Any  # [T, N]: each table's own name
    members: Any  # [T, N]: its columns
    neighbours: Any  # [T, T]: the tables that it joins
    keys: Any  # [T, N]: the other tables' columns that join to it


class QuestionFeatures(NamedTuple):
    """A question's arrays. In training, each has a batch axis in front."""

    meanings: Any  # [1 + W, D]: zeros come first, so that each word has one before it
    present: Any  # [W, 1]: zero for padding
    pairs: Any  # [W, N, features]
    names: Any  # [N, features]


def question_words(question: str) -> list[str]:
    return _WORD.findall(question) or [question]


def name_parts(name: str) -> list[str]:
    """`UnitPrice` and `unit_price` both have two."""
    return [part.lower() for part in _PART.findall(name)] or [name]


def word_embedder(vocabulary: Vocabulary, rows: Embeddings) -> WordEmbedder:
    """A word's direction among the model's own embeddings."""

    @lru_cache(_WORDS_KEPT)
    def meaning(word: str) -> np.ndarray:
        pieces = _unit(rows(vocabulary.encode(word) or [vocabulary.end]))
        return _unit(pieces[0] + pieces.sum(0))

    return meaning


class LinkerFeatures:
    def __init__(self, schema: Schema, meaning: WordEmbedder) -> None:
        self._meaning, self._places = meaning, {own: n for n, own in enumerate(schema.places)}
        spelled = [schema.name(*place) for place in schema.places]
        parts = [name_parts(name) for name in spelled]
        grams = [frozenset().union(*map(_trigrams, own)) for own in parts]
        # Row 0 is for the trigrams that no name has.
        self._rows = {gram: row for row, gram in enumerate(frozenset().union(*grams), 1)}
        self._spelling = np.zeros((1 + len(self._rows), len(spelled)), np.uint8)
        for name, own in enumerate(grams):
            self._spelling[[self._rows[gram] for gram in own], name] = 1
        self._sizes = self._spelling.sum(0, dtype=np.float32)
        self._counts = np.array([len(own) for own in parts], np.float32)
        self._starts = np.cumsum([0, *map(len, parts[:-1])])
        self._parts = np.stack([meaning(part) for own in parts for part in own])
        self.outline, self._facts = _outline(
            schema, _unit(np.add.reduceat(self._parts, self._starts)), self._counts
        )

    def evidence(self, question: str, values: Matches) -> QuestionFeatures:
        written = question_words(question)
        words = [word.lower() for word in written]
        grams = [_trigrams(word) for word in words]
        rows = [self._rows.get(gram, 0) for own in grams for gram in own]
        sizes = np.array([len(own) for own in grams])
        shared = np.add.reduceat(self._spelling[rows], sizes.cumsum() - sizes, dtype=np.float32)
        spelled = shared / sizes.astype(np.float32)[:, None]
        covered = self._spelling[list(set(rows))].sum(0, dtype=np.float32) / self._sizes
        meanings = np.stack([np.zeros_like(self._parts[0]), *map(self._meaning, words)])
        cosines = meanings[1:] @ self._parts.T
        alike = np.maximum.reduceat(cosines, self._starts, axis=1)
        pairs = np.empty((*shared.shape, 9), np.float32)
        for feature, own in enumerate(
            (
                spelled,
                shared / self._sizes,
                alike,
                spelled - spelled.max(1, keepdims=True),
                alike - alike.max(1, keepdims=True),
                _contest(spelled + alike),
                _contest(spelled + alike + covered),
                np.arange(len(words))[:, None] / len(words),
                np.array([word != low for word, low in zip(written, words, strict=True)])[:, None],
            )
        ):
            pairs[..., feature] = own
        names = self._facts.copy()
        names[[self._places[place] for place in values], :2] = 1, 1 / max(len(values), 1)
        names[:, 2], names[:, 3] = covered, np.square(covered * covered)
        names[:, 4] = np.add.reduceat(cosines.max(0), self._starts) / self._counts
        return QuestionFeatures(meanings, np.ones((len(words), 1), np.float32), pairs, names)


def _outline(
    schema: Schema, meanings: np.ndarray, parts: np.ndarray
) -> tuple[SchemaFeatures, np.ndarray]:
    """With each name's features, the first five of which depend on the question."""
    places, count = schema.places, len(schema.tables)
    names = [schema.name(*place).lower() for place in places]
    heads, members, keys = np.zeros((3, count, len(places)), np.float32)
    by_name, by_table = defaultdict(list), {}
    for index, (table, column) in enumerate(places):
        (heads if column < 0 else members)[table, index] = 1
        if column >= 0:
            by_name[names[index]].append(index)
            by_table[schema.tables[table].name.lower(), names[index]] = index
    declared = [
        [by_table.get((table.lower(), column.lower())) for table, column in key]
        for key in schema.foreign_keys
    ]
    # Many databases declare no keys, and join on a name that is another table's first column.
    implied = [
        pair
        for name, own in by_name.items()
        if name != "id"
        for pair in permutations(own[:64], 2)
        if places[pair[1]][1] == 0
    ]
    neighbours, ends = np.zeros((count, count), np.float32), np.zeros((len(places), 2))
    for own, other in (*declared, *implied):
        if own is not None and other is not None:
            first, second = places[own][0], places[other][0]
            neighbours[first, second] = neighbours[second, first] = first != second
            keys[second, own] = keys[first, other] = ends[own, 0] = ends[other, 1] = 1
    repeats = Counter(names)
    facts = [
        [
            *(column < 0, column == 0, column == 1, name.endswith("id"), "name" in name),
            *(1 / (column + 2), 1 / max(len(schema.tables[table].columns), 1), 1 / count),
            1 / repeats[name],
        ]
        for name, (table, column) in zip(names, places, strict=True)
    ]
    features = np.column_stack([np.zeros((len(places), 5)), facts, ends, 1 / parts])
    return SchemaFeatures(meanings, heads, members, neighbours, keys), features.astype(np.float32)


@lru_cache(_WORDS_KEPT)
def _trigrams(word: str) -> frozenset[str]:
    """Of its singular. They also find a word inside a name that has no separators."""
    word = "^" + (re.sub("ies$", "y", word).removesuffix("s") if len(word) > 3 else word)
    return frozenset(word[start : start + 3] for start in range(max(len(word) - 2, 1)))


def _contest(scores: np.ndarray) -> np.ndarray:
    """The share of each word that each name wins."""
    claims = np.exp(6 * scores)
    return claims / claims.sum(1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
