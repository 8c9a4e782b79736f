"""What fine-tuning learns from: labelled questions, and rows of tables with no labels."""

import random
import re
import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeGuard

from compress.data.example import Example
from compress.data.prompt import Prompt
from compress.data.serialise import TRAINED_INPUT_TOKENS, Serialiser
from compress.data.terms import target
from compress.data.tokens import Vocabulary
from compress.data.values import Matches, training_matches
from compress.db.database import Database
from compress.db.schema import Schema
from compress.db.sqlite.queries import Compiler
from compress.errors import CompressError, CompressWarning
from compress.records.cuts import Matching
from compress.training.augmentation import Augmenter

ROUND_SIZE = 240
"""A round is so many inputs, which are made together and sorted by length into batches."""
_SHORT_TOKENS, _SHORTEN_PROB = 176, 0.85
"""Time goes further on short inputs, so most lose unused tables."""
_FEW_QUESTIONS = 1000
"""Fewer are augmented, or the model would learn their values by heart and forget how to copy."""
_MAX_ROWS, _MAX_CELLS, _MAX_CHARACTERS = 500, 4, 40
_MAX_SCHEMA_TOKENS = 1 << 20
_SPELLABLE = re.compile(r"[\w.,:/@&()+-]+( [\w.,:/@&()+-]+)*", re.ASCII)

Pair = tuple[Prompt, list[int]]
"""An input, and the tokens of its answer."""


class _Cell(NamedTuple):
    column: str
    value: str | float


class _TableRows(NamedTuple):
    table: str
    rows: list[list[_Cell]]


class FinetuneDataset:
    """Makes rounds of training pairs. A round depends only on its number, so training resumes."""

    def __init__(
        self, examples: Sequence[Example], vocabulary: Vocabulary, matching: Matching
    ) -> None:
        self.examples, self._vocabulary = examples, vocabulary
        self.is_small = len(examples) < _FEW_QUESTIONS
        self._values = training_matches(examples, matching, vocabulary.shows_near_values)
        self._augmenter = Augmenter(examples, self._values, vocabulary)
        self._schemas = {example.database: example.schema for example in examples}
        self._serialiser = lru_cache(1024)(
            lambda schema: Serialiser(schema, None, vocabulary, max_tokens=_MAX_SCHEMA_TOKENS)
        )
        self._tables = lru_cache(1024)(
            lambda database: _first_rows(database, self._schemas[database])
        )
        self._epoch_order = lru_cache(ROUND_SIZE)(
            lambda epoch: random.Random(epoch).sample(range(len(examples)), len(examples))
        )

    def questions(self, round_number: int) -> list[Pair]:
        """A round of labelled questions. Each comes once an epoch."""
        rng, pairs = random.Random(round_number), []
        for count in range(round_number * ROUND_SIZE, (round_number + 1) * ROUND_SIZE):
            epoch, position = divmod(count, len(self.examples))
            index = self._epoch_order(epoch)[position]
            example, values = self.examples[index], self._values[index]
            if self.is_small:
                example, values = self._augmenter.augment(example, values, rng, rename=False)
            pairs.append(self._pair(example.question, example.query, example.schema, values, rng))
        return pairs

    def alignments(self, round_number: int) -> list[Pair]:
        """A round of header alignment: some of a row's cells, shuffled, stand for the question,
        and the answer gives each its column. No value is matched, or it would show the answer."""
        if not self._databases_with_rows:
            raise CompressError("--align needs rows, and the training databases have none.")
        rng, pairs = random.Random(round_number), []
        for database in rng.choices(self._databases_with_rows, k=ROUND_SIZE):
            table, rows = rng.choice(self._tables(database))
            row = rng.choice(rows)
            cells = rng.sample(row, rng.randint(1, min(len(row), _MAX_CELLS)))
            question = " ".join(str(cell.value) for cell in cells)
            conditions = " and ".join(f"{cell.column} = {cell.value!r}" for cell in cells)
            query = f"from {table} where {conditions}"
            pairs.append(self._pair(question, query, self._schemas[database], {}, rng))
        return pairs

    @cached_property
    def _databases_with_rows(self) -> list[Path]:
        return [database for database in self._schemas if self._tables(database)]

    def _pair(
        self, question: str, query: str, schema: Schema, values: Matches, rng: random.Random
    ) -> Pair:
        prompt = self._serialiser(schema).prompt(question, values)
        short = rng.randrange(_SHORT_TOKENS) if self.is_small else _SHORT_TOKENS
        max_tokens = short if rng.random() < _SHORTEN_PROB else TRAINED_INPUT_TOKENS
        if len(prompt.ids) > max_tokens:
            prompt = self._shortened(prompt, query, schema, max_tokens, rng)
        return prompt, target(query, schema, self._vocabulary).ids

    def _shortened(
        self, prompt: Prompt, query: str, schema: Schema, max_tokens: int, rng: random.Random
    ) -> Prompt:
        """Drops random tables until the prompt fits. Those that the query names always stay."""
        serialiser = self._serialiser(schema)
        tables = {index: range(len(table.columns)) for index, table in enumerate(schema.tables)}
        used = {
            index: columns
            for index, columns in tables.items()
            if schema.name(index, -1).lower() in query.lower()
        }
        shuffled = rng.sample(list(tables), len(tables))
        used_first = sorted(shuffled, key=lambda index: index not in used)
        max_tokens = max(max_tokens, len(serialiser.narrow(prompt, used).ids))
        return serialiser.fit(prompt, tables, used_first, max_tokens)


def without_invalid_queries(examples: list[Example]) -> list[Example]:
    """Leaves out, with a warning, the examples whose query SQLite refuses. Some must remain."""
    errors: dict[Example, str] = {}
    for database, group in groupby(examples, lambda example: example.database):
        if not database.exists():
            continue
        compiler = Compiler(Database(database).schema(), double_quoted_strings=True)
        for example in group:
            if error := compiler.error(example.query):
                errors[example] = error
    if errors:
        first = next(iter(errors))
        message = (
            f"SQLite refuses {len(errors):,} of the {len(examples):,} training queries, which are "
            f"left out. The first is for {first.question!r}: {errors[first]}."
        )
        if len(errors) == len(set(examples)):
            raise CompressError(message)
        warnings.warn(message, CompressWarning, stacklevel=1)
    return [example for example in examples if example not in errors]


def _first_rows(database: Path, schema: Schema) -> list[_TableRows]:
    """Each table's first rows, with the cells that a question could mention."""
    if not database.exists():
        return []
    tables = []
    for table, columns, stored_rows in Database(database).first_rows(schema, _MAX_ROWS):
        names = [schema.name(table, column) for column in columns]
        rows = []
        for stored_row in stored_rows:
            cells = zip(names, stored_row, strict=True)
            row = [_Cell(name, value) for name, value in cells if _can_be_mentioned(value)]
            if row:
                rows.append(row)
        if rows:
            tables.append(_TableRows(schema.name(table, -1), rows))
    return tables


def _can_be_mentioned(value: object) -> TypeGuard[str | float]:
    if isinstance(value, str):
        return len(value) <= _MAX_CHARACTERS and bool(_SPELLABLE.fullmatch(value))
    return isinstance(value, int | float)
