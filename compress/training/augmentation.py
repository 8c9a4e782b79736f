"""Training questions made new again.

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
from compress.data.serialise import Prompt, Serialiser, Shown, narrowed
from compress.data.terms import target
from compress.data.tokens import Vocabulary, model_style
from compress.data.values import Matches
from compress.db.schema import Schema, Table

_WORD = re.compile(r"[A-Za-z]{3,}")
_FIXED = frozenset(
    "select distinct from join where and not like between group having order asc desc limit union "
    "intersect except count sum avg min max name number date year type code the for with case when "
    "then else end null left cast round lower upper length substr trim replace".split()
)
_NUMBER = re.compile(r"(?<![\w.])\d{2,}(?![\w]|\.\d)")
_RENAMED = 0.3
_INVENTED = 0.35
"""The share of new words that take several tokens, as rare names and values do."""
_RUN_TOGETHER = 0.2
_COLUMNS = (12, 36)
"""Unused tables are kept up to a number of columns in this range: time goes further on many short
inputs than on a few long ones."""
_LONG = 0.08

Show = Callable[[Example, Matches, random.Random], Shown]
"""What a variant keeps of its schema."""


def some_tables(example: Example, values: Matches, chance: random.Random) -> Shown:
    tables, used = example.schema.tables, set(re.findall(r"\w+", model_style(example.query)))
    shown, room = {}, chance.randint(*_COLUMNS) * (3 if chance.random() < _LONG else 1)
    shuffled = chance.sample(range(len(tables)), len(tables))
    for t in sorted(shuffled, key=lambda t: tables[t].name.lower() not in used):
        if tables[t].name.lower() in used or len(tables[t].columns) <= room:
            shown[t] = range(len(tables[t].columns))
            room -= len(tables[t].columns)
    return shown


class Augmenter:
    def __init__(
        self, examples: Sequence[Example], values: Sequence[Matches], vocabulary: Vocabulary
    ) -> None:
        self._vocabulary = vocabulary
        self._by_database: dict[Path, list[tuple[Example, Matches]]] = defaultdict(list)
        for example, own in zip(examples, values, strict=True):
            self._by_database[example.database].append((example, own))
        pieces = list(map(vocabulary.piece, range(vocabulary.size)))
        self._endings = [piece for piece in pieces if re.fullmatch("[a-z]{2,4}", piece)]
        self._words = [piece[1:] for piece in pieces if re.fullmatch("▁[a-z]{4,}", piece)]

    def stream(self, seed: int, show: Show = some_tables) -> Iterator[tuple[Prompt, list[int]]]:
        """Endless prompts with their gold answers. Each database comes up equally often."""
        chance, databases = random.Random(seed), list(self._by_database)
        while True:
            for database in chance.sample(databases, len(databases)):
                example, values = chance.choice(self._by_database[database])
                kept = [
                    (table, [*own[:1], *chance.sample(own[1:], len(own[1:]))])
                    for table, own in show(example, values, chance).items()
                ]
                shown = dict(chance.sample(kept, len(kept)))
                schema, values = narrowed(example.schema, values, shown)
                new, values = self.vary(replace(example, schema=schema), values, chance)
                prompt = Serialiser(new.schema, None, self._vocabulary).prompt(new.question, values)
                yield prompt, target(new.query, new.schema, self._vocabulary).ids

    def vary(
        self, example: Example, values: Matches, chance: random.Random, rename: bool = True
    ) -> tuple[Example, Matches]:
        """Its values and numbers change, and with `rename` its schema's names too."""
        query, schema = model_style(example.query), example.schema
        swaps: dict[str, str] = {}
        asked = {word.removesuffix("s") for word in _WORD.findall(example.question.lower())}
        names = [name for table in schema.tables for name in (table.name, *table.columns)]
        cells = [cell for shown in values.values() for cell in shown]
        cells += re.findall(r"['\"](.*?)['\"]", query)
        named = {word.removesuffix("s") for word in _WORD.findall(" ".join(names).lower())}
        for word in dict.fromkeys(_WORD.findall(" ".join(names + cells).lower())):
            if (stem := word.removesuffix("s")) in named and not rename:
                continue
            # "Oldest" leads to `age` by its meaning, which another word would not have.
            implied = stem in query.lower() and stem not in asked
            if word not in _FIXED and not implied and chance.random() < _RENAMED and self._words:
                swaps[stem] = chance.choice(self._words)
                if chance.random() < _INVENTED:
                    swaps[stem] = swaps[stem][:5] + "".join(chance.choices(self._endings, k=2))[:5]
        numbers = {
            number: f"{chance.randrange(1, 10)}{number[1:]}"
            if number.endswith("00")
            else f"{number[:-1]}{chance.randrange(10)}"
            for number in _NUMBER.findall(example.question)
            if number in query
        }
        joiner = "" if chance.random() < _RUN_TOGETHER and rename else "_"

        def swap(match: re.Match[str]) -> str:
            word = match[0]
            if not (new := swaps.get(word.lower().removesuffix("s"))):
                return word
            new += "s" * word.lower().endswith("s")
            return new.capitalize() if word[0].isupper() else new

        def vary(text: str) -> str:
            text = _NUMBER.sub(lambda match: numbers.get(match[0], match[0]), text)
            return _WORD.sub(swap, text).replace("_", joiner)

        varied = [Table(vary(own.name), tuple(map(vary, own.columns))) for own in schema.tables]
        schema = Schema(vary(schema.db_id), tuple(varied))
        shown = {place: tuple(map(vary, own)) for place, own in values.items()}
        return Example(vary(example.question), vary(query), schema, example.database), shown
