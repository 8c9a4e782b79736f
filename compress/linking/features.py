"""The linker's inputs: how much each word of a question resembles each name of a schema.

Shapes: W is the question's words, N the schema's names in the order of `Schema.places`, T its
tables and D the model's width. A trained linker depends on the order of the features.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, permutations
from typing import Any, NamedTuple

import numpy as np

from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.db.schema import Schema

_WORD = re.compile(r"[^\W_]+")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_CACHED_WORDS = 2048
_MAX_NAMESAKES = 64
"""Of the columns that share a name, only so many are paired into joins."""

# The first features of a name, which depend on the question.
_HAS_VALUE, VALUE_SHARE, _COVERAGE, SHARP_COVERAGE, _SIMILARITY = range(5)
_QUESTION_DEPENDENT = 5

Embeddings = Callable[[Sequence[int]], np.ndarray]
"""From tokens to their rows of the model's embedding matrix."""
WordEmbedder = Callable[[str], np.ndarray]
"""From a word to a unit vector."""


class SchemaFeatures(NamedTuple):
    """A schema's arrays: numpy's in serving, and torch's in training. Most are 0/1 matrices."""

    meanings: Any  # [N, D]: each name's embedding
    table_names: Any  # [T, N]: each table's own name
    table_columns: Any  # [T, N]: its columns
    neighbours: Any  # [T, T]: the tables that it joins
    join_columns: Any  # [T, N]: the other tables' columns that join to it


class QuestionFeatures(NamedTuple):
    """A question's arrays. In training, each has a batch axis in front."""

    meanings: Any  # [1 + W, D]: word embeddings, after zeros, so that each word has one before it
    word_mask: Any  # [W, 1]: zero for padding
    pairs: Any  # [W, N, features]
    names: Any  # [N, features]


def question_words(question: str) -> list[str]:
    return _WORD.findall(question) or [question]


def name_parts(name: str) -> list[str]:
    """Splits a name into lower-case words. `UnitPrice` and `unit_price` both have two."""
    return [part.lower() for part in _NAME_PART.findall(name)] or [name]


def word_embedder(vocabulary: Vocabulary, rows: Embeddings) -> WordEmbedder:
    """Embeds words by the model's own embeddings of their pieces. The first piece counts twice."""

    @lru_cache(_CACHED_WORDS)
    def embed(word: str) -> np.ndarray:
        pieces = _normalise(rows(vocabulary.encode(word) or [vocabulary.end]))
        return _normalise(pieces[0] + pieces.sum(0))

    return embed


class LinkerFeatures:
    """What is computed once for a schema, from which each question's features are made."""

    def __init__(self, schema: Schema, embed: WordEmbedder) -> None:
        self._embed = embed
        self._name_index = {place: index for index, place in enumerate(schema.places)}
        parts_by_name = [name_parts(schema.name(*place)) for place in schema.places]
        self._trigrams = _TrigramIndex(parts_by_name)
        self._part_counts = np.array([len(parts) for parts in parts_by_name], np.float32)
        self._first_parts = np.cumsum([0, *map(len, parts_by_name[:-1])])
        """Where each name begins among the parts of all the names."""
        self._part_embeddings = np.stack([embed(part) for part in chain(*parts_by_name)])

        name_embeddings = _normalise(np.add.reduceat(self._part_embeddings, self._first_parts))
        joins = list(_joins(schema))
        self.outline = _schema_features(schema, name_embeddings, joins)
        self._name_features = _name_features(schema, joins, self._part_counts)

    def evidence(self, question: str, values: Matches) -> QuestionFeatures:
        """Computes a question's features. `values` are the cells that it mentions, by column."""
        written = question_words(question)
        words = [word.lower() for word in written]
        has_capital = np.array([word != lower for word, lower in zip(written, words, strict=True)])
        word_overlap, name_overlap, coverage = self._trigrams.overlaps(words)
        embeddings = np.stack([np.zeros_like(self._part_embeddings[0]), *map(self._embed, words)])
        part_cosines = embeddings[1:] @ self._part_embeddings.T
        cosines = np.maximum.reduceat(part_cosines, self._first_parts, axis=1)

        pair_features = (
            word_overlap,
            name_overlap,
            cosines,
            word_overlap - word_overlap.max(1, keepdims=True),
            cosines - cosines.max(1, keepdims=True),
            _softmax_over_names(word_overlap + cosines),
            _softmax_over_names(word_overlap + cosines + coverage),
            np.arange(len(words))[:, None] / len(words),
            has_capital[:, None],
        )
        pairs = np.empty((*cosines.shape, len(pair_features)), np.float32)
        for index, feature in enumerate(pair_features):
            pairs[..., index] = feature

        names = self._name_features.copy()
        with_values = [self._name_index[place] for place in values]
        names[with_values, _HAS_VALUE] = 1
        names[with_values, VALUE_SHARE] = 1 / max(len(values), 1)
        names[:, _COVERAGE] = coverage
        names[:, SHARP_COVERAGE] = np.square(coverage * coverage)
        best_cosines = np.add.reduceat(part_cosines.max(0), self._first_parts)
        names[:, _SIMILARITY] = best_cosines / self._part_counts
        return QuestionFeatures(embeddings, np.ones((len(words), 1), np.float32), pairs, names)


class _TrigramIndex:
    """Which character trigrams each name has. They find a word even in an unseparated name."""

    def __init__(self, parts_by_name: list[list[str]]) -> None:
        by_name = [frozenset().union(*map(_trigrams, parts)) for parts in parts_by_name]
        # Row 0 is for the trigrams that no name has.
        self._rows = {trigram: row for row, trigram in enumerate(frozenset().union(*by_name), 1)}
        self._occurs = np.zeros((1 + len(self._rows), len(by_name)), np.uint8)
        for name, trigrams in enumerate(by_name):
            self._occurs[[self._rows[trigram] for trigram in trigrams], name] = 1
        self._name_sizes = self._occurs.sum(0, dtype=np.float32)

    def overlaps(self, words: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns three shares of trigrams: of each word in each name [W, N], of each name in each
        word [W, N], and of each name in all the words [N]."""
        by_word = [_trigrams(word) for word in words]
        rows = [self._rows.get(trigram, 0) for trigram in chain(*by_word)]
        word_sizes = np.array([len(trigrams) for trigrams in by_word])
        first_rows = word_sizes.cumsum() - word_sizes
        shared = np.add.reduceat(self._occurs[rows], first_rows, dtype=np.float32)
        covered = self._occurs[list(set(rows))].sum(0, dtype=np.float32)
        return (
            shared / word_sizes.astype(np.float32)[:, None],
            shared / self._name_sizes,
            covered / self._name_sizes,
        )


def _joins(schema: Schema) -> Iterator[tuple[int, int]]:
    """Yields each referring column and the key that it refers to, as indices among the names."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    index_of: dict[tuple[str, str], int] = {}
    for index, (table, column) in enumerate(schema.places):
        if column >= 0:
            name = schema.name(table, column).lower()
            namesakes[name].append(index)
            index_of[schema.tables[table].name.lower(), name] = index
    for foreign_key in schema.foreign_keys:
        source, key = (index_of.get((table.lower(), name.lower())) for table, name in foreign_key)
        if source is not None and key is not None:
            yield source, key
    # Many databases declare no keys, and join on a name that is another table's first column.
    namesakes.pop("id", None)
    for indices in namesakes.values():
        for source, key in permutations(indices[:_MAX_NAMESAKES], 2):
            _, column = schema.places[key]
            if column == 0:
                yield source, key


def _schema_features(
    schema: Schema, name_embeddings: np.ndarray, joins: list[tuple[int, int]]
) -> SchemaFeatures:
    places, tables = schema.places, len(schema.tables)
    table_names, table_columns, join_columns = np.zeros((3, tables, len(places)), np.float32)
    for index, (table, column) in enumerate(places):
        if column < 0:
            table_names[table, index] = 1
        else:
            table_columns[table, index] = 1
    neighbours = np.zeros((tables, tables), np.float32)
    for source, key in joins:
        (source_table, _), (key_table, _) = places[source], places[key]
        if source_table != key_table:
            neighbours[source_table, key_table] = neighbours[key_table, source_table] = 1
        join_columns[key_table, source] = join_columns[source_table, key] = 1
    return SchemaFeatures(name_embeddings, table_names, table_columns, neighbours, join_columns)


def _name_features(
    schema: Schema, joins: list[tuple[int, int]], part_counts: np.ndarray
) -> np.ndarray:
    """[N, features], with zeros for those that depend on the question."""
    names = [schema.name(*place).lower() for place in schema.places]
    occurrences = Counter(names)
    sources, keys = {source for source, _ in joins}, {key for _, key in joins}
    rows = []
    for index, (table, column) in enumerate(schema.places):
        name = names[index]
        rows.append(
            [
                column < 0,
                column == 0,
                column == 1,
                name.endswith("id"),
                "name" in name,
                1 / (column + 2),
                1 / max(len(schema.tables[table].columns), 1),
                1 / len(schema.tables),
                1 / occurrences[name],
                index in sources,
                index in keys,
            ]
        )
    from_question = np.zeros((len(names), _QUESTION_DEPENDENT))
    return np.column_stack([from_question, rows, 1 / part_counts]).astype(np.float32)


@lru_cache(_CACHED_WORDS)
def _trigrams(word: str) -> frozenset[str]:
    """The character trigrams of a word's singular, with a mark for its start."""
    singular = re.sub("ies$", "y", word).removesuffix("s") if len(word) > 3 else word
    marked = "^" + singular
    return frozenset(marked[start : start + 3] for start in range(max(len(marked) - 2, 1)))


def _softmax_over_names(scores: np.ndarray) -> np.ndarray:
    """Shares each word out among the names, sharply."""
    weights = np.exp(6 * scores)
    return weights / weights.sum(1, keepdims=True)


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
