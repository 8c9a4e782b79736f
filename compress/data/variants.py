"""Training questions made new again.

A model has memorised its training set, so it behaves there as it never does in use. With tables
shuffled and words swapped throughout question, schema and query, it has to read its input again.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from compress.data.dataset import Example
from compress.data.schema import Schema, Table
from compress.data.serialise import Prompt, Serialiser
from compress.data.terms import target
from compress.data.tokens import Vocabulary, model_style
from compress.data.values import Matches, ValueIndex

_WORD = re.compile(r"[A-Za-z]{3,}")
_FIXED = frozenset(
    "select distinct from join where and not like between group having order asc desc limit union "  # noqa: SIM905
    "intersect except count sum avg min max name number date year type code the for".split()
)
_RENAMED = 0.3
_RUN_TOGETHER = 0.2
_COLUMNS = (12, 36)
"""Unused tables are kept up to a number of columns in this range: time goes further on many short
inputs than on a few long ones."""
_LONG = 0.08


class Variants:
    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._by_database: dict[Path, list[Example]] = defaultdict(list)
        for example in examples:
            self._by_database[example.database].append(example)
        pieces = map(vocabulary.piece, range(vocabulary.size))
        self._words = [piece[1:] for piece in pieces if re.fullmatch("▁[a-z]{4,}", piece)]
        self._values = cache(self._match)

    def stream(self, seed: int) -> Iterator[tuple[Prompt, list[int]]]:
        """Endless prompts with their gold answers. Each database comes up equally often."""
        chance, databases = random.Random(seed), list(self._by_database)
        while True:
            for database in chance.sample(databases, len(databases)):
                index = chance.randrange(len(self._by_database[database]))
                example, values = self._by_database[database][index], self._values(database)[index]
                yield self._vary(example, values, chance)

    def _match(self, database: Path) -> list[Matches]:
        examples = self._by_database[database]
        # Some copies of Spider lack its largest training databases.
        index = ValueIndex(examples[0].schema, database if database.exists() else None)
        return [index.match(example.question) for example in examples]

    def _vary(
        self, example: Example, values: Matches, chance: random.Random
    ) -> tuple[Prompt, list[int]]:
        query, tables = model_style(example.query), example.schema.tables
        used = set(re.findall(r"\w+", query))
        order, room = [], chance.randint(*_COLUMNS) * (3 if chance.random() < _LONG else 1)
        shuffled = chance.sample(range(len(tables)), len(tables))
        for t in sorted(shuffled, key=lambda t: tables[t].name.lower() not in used):
            if tables[t].name.lower() in used or len(tables[t].columns) <= room:
                order.append(t)
                room -= len(tables[t].columns)
        chance.shuffle(order)
        swaps: dict[str, str] = {}
        asked = {word.removesuffix("s") for word in _WORD.findall(example.question.lower())}
        names = [name for t in order for name in (tables[t].name, *tables[t].columns)]
        cells = [cell for shown in values.values() for cell in shown]
        for word in dict.fromkeys(_WORD.findall(" ".join(names + cells).lower())):
            stem = word.removesuffix("s")
            # "Oldest" leads to `age` by its meaning, which another word would not have.
            implied = stem in query.lower() and stem not in asked
            if word not in _FIXED and not implied and chance.random() < _RENAMED and self._words:
                swaps[stem] = chance.choice(self._words)
        joiner = "" if chance.random() < _RUN_TOGETHER else "_"

        def swap(match: re.Match[str]) -> str:
            word = match[0]
            if not (new := swaps.get(word.lower().removesuffix("s"))):
                return word
            new += "s" * word.lower().endswith("s")
            return new.capitalize() if word[0].isupper() else new

        def vary(text: str) -> str:
            return _WORD.sub(swap, text).replace("_", joiner)

        varied = [Table(vary(tables[t].name), tuple(map(vary, tables[t].columns))) for t in order]
        schema = Schema(vary(example.schema.db_id), tuple(varied))
        shown = {
            (order.index(t), c): tuple(map(vary, own))
            for (t, c), own in values.items()
            if t in order
        }
        prompt = Serialiser(schema, None, self._vocabulary).prompt(vary(example.question), shown)
        return prompt, target(vary(query), schema, self._vocabulary).ids
