"""Data augmentation, which makes training questions new to the model again.

A model has memorised its training set, so it behaves there as it never does in use. With names
shuffled and words swapped throughout question, schema and query, it has to read its input again.
"""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.serialise import Serialiser, Shown, narrowed
from compress.data.sql_text import model_style
from compress.data.terms import Target, target
from compress.data.tokens import Vocabulary
from compress.data.values import Matches
from compress.db.dialect import CLAUSES, STRING
from compress.db.schema import ColumnName, Schema, Table

_WORD = re.compile(r"[A-Za-z]{3,}")
_NUMBER = re.compile(r"(?<![\w.])\d{2,}(?![\w]|\.\d)")
_NEVER_SWAPPED = frozenset(CLAUSES).union(
    "distinct and not like between asc desc union intersect except with case when then else end "
    "null left cast inner outer exists offset".split(),
    "count sum avg min max round lower upper length substr trim replace".split(),
    "name number date year type code the for".split(),
)
"""Common syntax, functions and plain words. The dialect's `KEYWORDS` would be too many: `first`,
`last`, `match` and `range` are more often parts of names."""
_SWAP_PROB = 0.3
_INVENTED_WORD_PROB = 0.35
"""The share of new words that take several tokens, as rare names and values do."""
_NO_UNDERSCORES_PROB = 0.2
_COLUMN_BUDGET = (12, 36)
"""Unused tables are kept up to a number of columns in this range: time goes further on many short
inputs than on a few long ones."""
_LONG_INPUT_PROB = 0.08

SchemaFilter = Callable[[Example, Matches, random.Random], Shown]
"""Chooses the tables and columns that an augmented question keeps."""


def sample_tables(example: Example, values: Matches, rng: random.Random) -> Shown:
    """Keeps the tables that the query names, and random others while there is room."""
    tables = example.schema.tables
    query_words = set(re.findall(r"\w+", model_style(example.query)))
    used = [table.name.lower() in query_words for table in tables]
    room = rng.randint(*_COLUMN_BUDGET)
    if rng.random() < _LONG_INPUT_PROB:
        room *= 3
    shuffled = rng.sample(range(len(tables)), len(tables))
    shown = {}
    for index in sorted(shuffled, key=lambda index: not used[index]):
        column_count = len(tables[index].columns)
        if used[index] or column_count <= room:
            shown[index] = range(column_count)
            room -= column_count
    return shown


class Augmenter:
    def __init__(
        self, examples: Sequence[Example], values: Sequence[Matches], vocabulary: Vocabulary
    ) -> None:
        self._vocabulary = vocabulary
        self._by_database: dict[Path, list[tuple[Example, Matches]]] = defaultdict(list)
        for example, matches in zip(examples, values, strict=True):
            self._by_database[example.database].append((example, matches))
        pieces = list(map(vocabulary.piece, range(vocabulary.size)))
        self._endings = [piece for piece in pieces if re.fullmatch("[a-z]{2,4}", piece)]
        self._words = [piece[1:] for piece in pieces if re.fullmatch("▁[a-z]{4,}", piece)]

    def stream(
        self, seed: int, schema_filter: SchemaFilter = sample_tables
    ) -> Iterator[tuple[Prompt, list[int]]]:
        """Endless prompts with their gold answers. Each database comes up equally often."""
        rng, databases = random.Random(seed), list(self._by_database)
        while True:
            for database in rng.sample(databases, len(databases)):
                example, values = rng.choice(self._by_database[database])
                prompt, answer = self.varied(example, values, rng, schema_filter)
                yield prompt, answer.ids

    def varied(
        self, example: Example, values: Matches, rng: random.Random, schema_filter: SchemaFilter
    ) -> tuple[Prompt, Target]:
        """One example with its schema filtered and shuffled, and its words swapped."""
        shown = _shuffled(schema_filter(example, values, rng), rng)
        schema, values = narrowed(example.schema, values, shown)
        new, values = self.augment(replace(example, schema=schema), values, rng)
        prompt = Serialiser(new.schema, None, self._vocabulary).prompt(new.question, values)
        return prompt, target(new.query, new.schema, self._vocabulary)

    def augment(
        self, example: Example, values: Matches, rng: random.Random, rename: bool = True
    ) -> tuple[Example, Matches]:
        """Changes the example's values and numbers, and with `rename` its schema's names too."""
        example = replace(example, query=model_style(example.query))
        new_words = self._draw_words(example, values, rng, rename)
        new_numbers = _draw_numbers(example, rng)
        separator = "" if rng.random() < _NO_UNDERSCORES_PROB and rename else "_"

        def swap_word(match: re.Match[str]) -> str:
            word = match[0]
            new = new_words.get(_stem(word.lower()))
            if not new:
                return word
            if word.lower().endswith("s"):
                new += "s"
            return new.capitalize() if word[0].isupper() else new

        def rewrite(text: str) -> str:
            text = _NUMBER.sub(lambda match: new_numbers.get(match[0], match[0]), text)
            return _WORD.sub(swap_word, text).replace("_", separator)

        tables = tuple(
            Table(rewrite(table.name), tuple(map(rewrite, table.columns)))
            for table in example.schema.tables
        )

        def rewrite_name(name: ColumnName) -> ColumnName:
            return rewrite(name[0]), rewrite(name[1])

        old = example.schema
        schema = Schema(
            rewrite(old.db_id),
            tables,
            tuple((rewrite_name(own), rewrite_name(other)) for own, other in old.foreign_keys),
            tuple(map(rewrite_name, old.primary_keys)),
            tuple((rewrite_name(name), kind) for name, kind in old.types),
        )
        new = Example(rewrite(example.question), rewrite(example.query), schema, example.database)
        return new, {place: tuple(map(rewrite, cells)) for place, cells in values.items()}

    def _draw_words(
        self, example: Example, values: Matches, rng: random.Random, rename: bool
    ) -> dict[str, str]:
        """Replacements, by stem, for some words of the schema's names and of the values."""
        names = [name for table in example.schema.tables for name in (table.name, *table.columns)]
        cells = [cell for matched in values.values() for cell in matched]
        cells += STRING.findall(example.query)
        in_question = set(map(_stem, _words([example.question])))
        in_names = set(map(_stem, _words(names)))
        replacements = {}
        for word in dict.fromkeys(_words(names + cells)):
            stem = _stem(word)
            if word in _NEVER_SWAPPED or (stem in in_names and not rename):
                continue
            # "Oldest" leads to `age` by its meaning, which another word would not have.
            if stem in example.query.lower() and stem not in in_question:
                continue
            if rng.random() < _SWAP_PROB and self._words:
                replacements[stem] = self._draw_word(rng)
        return replacements

    def _draw_word(self, rng: random.Random) -> str:
        word = rng.choice(self._words)
        if rng.random() < _INVENTED_WORD_PROB:
            return word[:5] + "".join(rng.choices(self._endings, k=2))[:5]
        return word


def _shuffled(shown: Shown, rng: random.Random) -> Shown:
    """Shuffles the tables, and each one's columns after its first."""
    tables = []
    for table, columns in shown.items():
        first, others = columns[:1], columns[1:]
        tables.append((table, [*first, *rng.sample(others, len(others))]))
    return dict(rng.sample(tables, len(tables)))


def _draw_numbers(example: Example, rng: random.Random) -> dict[str, str]:
    """Replacements for the numbers that question and query share. Round ones stay round."""
    replacements = {}
    for number in _NUMBER.findall(example.question):
        if number not in example.query:
            continue
        if number.endswith("00"):
            replacements[number] = f"{rng.randrange(1, 10)}{number[1:]}"
        else:
            replacements[number] = f"{number[:-1]}{rng.randrange(10)}"
    return replacements


def _words(texts: Sequence[str]) -> list[str]:
    return _WORD.findall(" ".join(texts).lower())


def _stem(word: str) -> str:
    return word.removesuffix("s")
