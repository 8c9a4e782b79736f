"""What fine-tuning learns from: labelled questions, and rows of tables with no labels."""

import random
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from compress.data.example import Example
from compress.data.serialise import TRAINED_INPUT_TOKENS, Prompt, Serialiser
from compress.data.terms import target
from compress.data.tokens import Vocabulary
from compress.data.values import Matches, training_matches
from compress.db.database import Database
from compress.db.schema import Schema
from compress.errors import CompressError
from compress.records.cuts import Matching
from compress.training.augmentation import Augmenter

ROUND = 240
"""Inputs, which are sorted by length into batches."""
_SHORT_TOKENS, _SHORTENED = 176, 0.85
"""Time goes further on short inputs, so most lose unused tables."""
_FEW_QUESTIONS = 1000
"""Fewer are varied, or the model would learn their values by heart and forget how to copy."""
_MAX_ROWS, _MAX_CELLS, _MAX_CHARACTERS = 500, 4, 40
_MAX_SCHEMA_TOKENS = 1 << 20
_SPELLABLE = re.compile(r"[\w.,:/@&()+-]+( [\w.,:/@&()+-]+)*", re.ASCII)

Row = list[tuple[str, str | float]]
Pair = tuple[Prompt, list[int]]


class FinetuneDataset:
    def __init__(
        self, examples: Sequence[Example], vocabulary: Vocabulary, matching: Matching
    ) -> None:
        self.examples, self._vocabulary = examples, vocabulary
        self._values = training_matches(examples, matching)
        self._variants = Augmenter(examples, self._values, vocabulary)
        self.few = len(examples) < _FEW_QUESTIONS
        self._schemas = {example.database: example.schema for example in examples}
        self._serialiser = lru_cache(1024)(
            lambda schema: Serialiser(schema, None, vocabulary, most=_MAX_SCHEMA_TOKENS)
        )
        self._rows = lru_cache(1024)(_rows)
        self._order = lru_cache(ROUND)(
            lambda epoch: random.Random(epoch).sample(range(len(examples)), len(examples))
        )
        self._with_rows = cache(lambda: [*filter(self._rows_of, self._schemas)])

    def questions(self, number: int) -> list[Pair]:
        """A round. Each question comes once an epoch."""
        chance, pairs = random.Random(number), []
        for count in range(number * ROUND, (number + 1) * ROUND):
            epoch, place = divmod(count, len(self.examples))
            own, values = self.examples[index := self._order(epoch)[place]], self._values[index]
            if self.few:
                own, values = self._variants.vary(own, values, chance, rename=False)
            pairs.append(self._pair(own.question, own.query, own.schema, values, chance))
        return pairs

    def alignments(self, number: int) -> list[Pair]:
        """A round of header alignment: some of a row's cells, shuffled, stand for the question,
        and the answer gives each its column. No value is matched, or it would show the answer."""
        if not (databases := self._with_rows()):
            raise CompressError("--align needs rows, and the training databases have none.")
        chance, pairs = random.Random(number), []
        for database in chance.choices(databases, k=ROUND):
            table, rows = chance.choice(self._rows_of(database))
            row = chance.choice(rows)
            cells = chance.sample(row, chance.randint(1, min(len(row), _MAX_CELLS)))
            conditions = " and ".join(f"{column} = {cell!r}" for column, cell in cells)
            question, query = " ".join(str(cell) for _, cell in cells), f"from {table} where "
            pairs.append(
                self._pair(question, query + conditions, self._schemas[database], {}, chance)
            )
        return pairs

    def _rows_of(self, database: Path) -> list[tuple[str, list[Row]]]:
        return self._rows(database, self._schemas[database])

    def _pair(
        self, question: str, query: str, schema: Schema, values: Matches, chance: random.Random
    ) -> Pair:
        serialiser = self._serialiser(schema)
        prompt = serialiser.prompt(question, values)
        short = chance.randrange(_SHORT_TOKENS) if self.few else _SHORT_TOKENS
        if len(prompt.ids) > (
            room := short if chance.random() < _SHORTENED else TRAINED_INPUT_TOKENS
        ):
            every = {t: range(len(table.columns)) for t, table in enumerate(schema.tables)}
            used = {
                t: own for t, own in every.items() if schema.name(t, -1).lower() in query.lower()
            }
            ranking = sorted(chance.sample([*every], len(every)), key=lambda t: t not in used)
            room = max(room, len(serialiser.narrow(prompt, used).ids))
            prompt = serialiser.fit(prompt, every, ranking, room)
        return prompt, target(query, schema, self._vocabulary).ids


def _rows(database: Path, schema: Schema) -> list[tuple[str, list[Row]]]:
    """Each table's first rows, with the cells that a question could mention."""

    def usable(cell: object) -> bool:
        if isinstance(cell, str):
            return len(cell) <= _MAX_CHARACTERS and bool(_SPELLABLE.fullmatch(cell))
        return isinstance(cell, int | float)

    if not database.exists():
        return []
    found = []
    for number, columns, cells in Database(database).first_rows(schema, _MAX_ROWS):
        names = [schema.name(number, column) for column in columns]
        rows = [
            [
                (name, cell)
                for name, cell in zip(names, row, strict=True)
                if cell is not None and usable(cell)
            ]
            for row in cells
        ]
        if any(rows):
            found.append((schema.name(number, -1), [row for row in rows if row]))
    return found
