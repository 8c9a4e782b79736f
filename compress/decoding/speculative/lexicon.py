"""The names and values that an answer may use, as tokens, weighted by how likely each is."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from compress.data.serialise import Prompt
from compress.data.tokens import Vocabulary
from compress.db.schema import Schema
from compress.decoding.speculative.shortlist import spellings
from compress.decoding.speculative.symbols import ROLES, Context, Name, letter
from compress.linking.linker import LinkScores, Role
from compress.records.manifest import DraftModel

_UNLIKELY = 0.004
"""A name with less chance of being needed is never guessed."""


class Spelling(NamedTuple):
    tokens: list[int]
    weight: float
    name: int = 0


class Trie:
    """The spellings that share their first `depth` tokens. Branches are built when taken."""

    __slots__ = ("_children", "_depth", "_groups", "end", "likely", "name", "shares")

    def __init__(self, group: list[Spelling], depth: int = 0) -> None:
        self._depth, self.end, self.name = depth, 0.0, 0
        self._groups: dict[int, list[Spelling]] = {}
        self._children: dict[int, Trie] = {}
        self.shares: dict[int, float] = {}
        total = sum([spelling.weight for spelling in group])
        for spelling in group:
            if len(spelling.tokens) == depth:
                self.end += spelling.weight / total
                self.name = spelling.name
            else:
                token = spelling.tokens[depth]
                self._groups.setdefault(token, []).append(spelling)
                self.shares[token] = self.shares.get(token, 0.0) + spelling.weight / total
        self.likely = [(token, share) for token, share in self.shares.items() if share > 0.1]

    def child(self, token: int) -> "Trie":
        if token not in self._children:
            self._children[token] = Trie(self._groups[token], self._depth + 1)
        return self._children[token]


class SchemaNames:
    """A schema's names, tokenised once."""

    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.names = [schema.name(*place).lower() for place in schema.places]
        distinct = set(self.names)
        self.spaced = {name: vocabulary.encode(name) for name in distinct}
        self.bare = {name: vocabulary.encode_bare(name) for name in distinct}
        self.tokens = {name: {*self.spaced[name], *self.bare[name]} for name in distinct}
        for name in distinct:
            if not name[-1:].isalpha():
                self.tokens[name].update(spellings([name], vocabulary))
        self.roles = {letter(vocabulary.encode(word)[0]): role for word, role in ROLES.items()}
        place = {table.name.lower(): index for index, table in enumerate(schema.tables)}
        self.links: dict[tuple[int, int], set[str]] = {}
        """For two tables, the columns by which they are joined."""
        for (table, column), (other, key) in schema.foreign_keys:
            first, second = place.get(table.lower(), -1), place.get(other.lower(), -1)
            for pair in ((first, second), (second, first)):
                self.links.setdefault(pair, set()).update((column.lower(), key.lower()))


class Lexicon:
    """For one question. The weights steer drafts only, and never change an answer."""

    def __init__(
        self,
        draft_model: DraftModel,
        names: SchemaNames,
        prompt: Prompt,
        links: LinkScores,
        strings: Sequence[str],
        numbers: Sequence[str],
    ) -> None:
        """`strings` and `numbers` are the question's values, the likeliest first."""
        self.draft_model, self.vocabulary, self.odds = draft_model, names.vocabulary, links.odds
        self._names, self._prompt = names, prompt
        self.lead = names.vocabulary.lead(prompt.schema.db_id)
        self._tables: list[tuple[int, str, list[float]]] = []
        self._columns: list[tuple[int, int, str, list[float]]] = []
        likely = (links.chances[:, Role.NEEDED] > _UNLIKELY).nonzero()[0]
        for index, chances in zip(likely.tolist(), links.chances[likely].tolist(), strict=True):
            table, column = links.schema.places[index]
            if column < 0:
                self._tables.append((table, names.names[index], chances))
            else:
                self._columns.append((index, table, names.names[index], chances))
        encode, bare = names.vocabulary.encode, names.vocabulary.encode_bare
        self._literals: dict[int, list[Spelling]] = {
            Name.STRING: [Spelling(bare(text), 1 / rank) for rank, text in enumerate(strings, 1)],
            Name.NUMBER: [Spelling(encode(number), 1) for number in numbers],
            Name.OTHER: [],
        }
        self._numbers = numbers
        self._tries: dict[object, Trie] = {}

    def tokens(self) -> set[int]:
        """The shortlist: SQL, the input, and its names and numbers wherever they may stand."""
        known, tables = self._names.tokens, self._prompt.schema.tables
        return set(self.draft_model.tokens).union(
            self._prompt.ids,
            spellings(self._numbers, self.vocabulary) if self._numbers else (),
            *[known[name.lower()] for table in tables for name in (table.name, *table.columns)],
        )

    def trie(self, symbol: int, context: Context) -> Trie:
        if symbol >= 0:
            return _word(symbol)
        key = symbol if symbol in self._literals else (symbol, *context[:3], context.columns)
        if key not in self._tries:
            self._tries[key] = Trie(self._spellings(symbol, context))
        return self._tries[key]

    def _spellings(self, symbol: int, context: Context) -> list[Spelling]:
        names, seen = self._names, context.tables
        if symbol in self._literals:
            return self._literals[symbol]
        if symbol == Name.TABLE:
            role = Role.JOINED if seen else Role.FIRST
            return [
                Spelling(names.spaced[name], _odds(chances[role]) * self._nearness(t, seen), t)
                for t, name, chances in self._tables
            ]
        role = names.roles.get(context.clause, Role.NEEDED)
        if role == Role.SELECTED and not seen and not context.columns:
            role = Role.FIRST
        spelled = names.spaced if symbol == Name.COLUMN else names.bare
        keys = set().union(*[names.links.get((seen[-1], other), ()) for other in seen[:-1]])
        found = []
        for index, table, name, chances in self._columns:
            weight = _odds(chances[role]) * (0.03 if seen and table not in seen else 1.0)
            if symbol == Name.KEY:
                weight *= 1.0 if name in keys else 0.05
            elif index in context.columns:
                weight *= 0.1
            found.append(Spelling(spelled[name], weight, index))
        return found

    def _nearness(self, table: int, seen: tuple[int, ...]) -> float:
        if table in seen:
            return 0.3
        return 3.0 if seen and (seen[-1], table) in self._names.links else 1.0


@cache
def _word(token: int) -> Trie:
    return Trie([Spelling([token], 1)])


def _odds(chance: float) -> float:
    return (chance + 1e-4) / (1.2 - chance)
