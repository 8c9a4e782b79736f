"""The names and values that an answer may use, as tokens, weighted by how likely each is."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from compress.data.prompt import Prompt
from compress.data.tokens import Vocabulary
from compress.db.schema import Schema
from compress.decoding.speculative.shortlist import tokens_with_punctuation
from compress.decoding.speculative.symbols import ROLES, Context, Name, symbol_char
from compress.decoding.speculative.trie import Spelling, Trie
from compress.linking.linker import LinkScores, Role
from compress.records.manifest import DraftModel

_MIN_NEEDED_PROB = 0.004
"""A name that is less likely to be needed is never drafted."""

# Factors on the linker's odds for a name, given what the answer has named so far.
_REPEATED_TABLE = 0.3
_JOINABLE_TABLE = 3.0
_COLUMN_OF_UNNAMED_TABLE = 0.03
_JOIN_ON_NO_FOREIGN_KEY = 0.05
_REPEATED_COLUMN = 0.1


class SchemaNames:
    """A schema's names, tokenised once."""

    def __init__(self, schema: Schema, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.names = [vocabulary.template.spelled(schema.name(*place)) for place in schema.places]
        distinct = set(self.names)
        self.spaced = {name: vocabulary.spellings(name)[0] for name in distinct}
        """Each name's tokens after a space."""
        self.bare = {name: vocabulary.spellings(name)[1] for name in distinct}
        """Each name's tokens with no space before it."""
        self.tokens = {name: {*self.spaced[name], *self.bare[name]} for name in distinct}
        """All the tokens that each name may need."""
        for name in distinct:
            if not name[-1:].isalpha():
                self.tokens[name].update(tokens_with_punctuation([name], vocabulary))
        self.roles = {
            symbol_char(vocabulary.keyword(keyword)): role for keyword, role in ROLES.items()
        }
        """The role of a column, by `Context.clause`."""
        self.join_columns = _join_columns(schema)

    def shortlist(self, prompt: Prompt, numbers: Sequence[str], syntax: Iterable[int]) -> list[int]:
        """The output shortlist: SQL, the input, and each spelling of its names and numbers."""
        tokens, spelled = {*syntax, *prompt.ids}, self.vocabulary.template.spelled
        if numbers:
            tokens.update(tokens_with_punctuation(numbers, self.vocabulary))
        for table in prompt.schema.tables:
            for name in (table.name, *table.columns):
                tokens |= self.tokens[spelled(name)]
        return sorted(tokens)


class _LikelyName(NamedTuple):
    place: int
    """Its index in `Schema.places`."""
    table: int
    name: str
    role_probs: list[float]


class Lexicon:
    """Spells symbols for one question. Its weights steer drafts, and never change an answer."""

    def __init__(
        self,
        draft_model: DraftModel,
        names: SchemaNames,
        links: LinkScores,
        strings: Sequence[str],
        numbers: Sequence[str],
    ) -> None:
        """`strings` and `numbers` are the question's values, the likeliest first."""
        vocabulary = names.vocabulary
        self.draft_model, self.choice_odds = draft_model, links.choice_odds
        self._names = names
        self._tables: list[_LikelyName] = []
        self._columns: list[_LikelyName] = []
        likely = (links.probs[:, Role.NEEDED] > _MIN_NEEDED_PROB).nonzero()[0]
        for place, role_probs in zip(likely.tolist(), links.probs[likely].tolist(), strict=True):
            table, column = links.schema.places[place]
            group = self._tables if column < 0 else self._columns
            group.append(_LikelyName(place, table, names.names[place], role_probs))
        self._literals: dict[int, list[Spelling]] = {
            Name.STRING: [
                Spelling(vocabulary.encode_bare(text), 1 / rank)
                for rank, text in enumerate(strings, 1)
            ],
            Name.NUMBER: [Spelling(vocabulary.encode(number), 1) for number in numbers],
            Name.OTHER: [],
        }
        self._tries: dict[object, Trie] = {}

    def trie(self, symbol: int, context: Context) -> Trie:
        """The ways to spell a symbol, weighted for this context."""
        if symbol >= 0:
            return _single_token_trie(symbol)
        key: object = symbol
        if symbol not in self._literals:
            key = (symbol, context.clause, context.aliased, context.tables, context.columns)
        if key not in self._tries:
            self._tries[key] = Trie(self._spellings(symbol, context))
        return self._tries[key]

    def _spellings(self, symbol: int, context: Context) -> list[Spelling]:
        if symbol in self._literals:
            return self._literals[symbol]
        if symbol == Name.TABLE:
            return self._table_spellings(context.tables)
        return self._column_spellings(symbol, context)

    def _table_spellings(self, named_tables: tuple[int, ...]) -> list[Spelling]:
        role = Role.JOINED if named_tables else Role.FIRST
        spellings = []
        for _, table, name, role_probs in self._tables:
            weight = _smoothed_odds(role_probs[role])
            if table in named_tables:
                weight *= _REPEATED_TABLE
            elif named_tables and (named_tables[-1], table) in self._names.join_columns:
                weight *= _JOINABLE_TABLE
            spellings.append(Spelling(self._names.spaced[name], weight, table))
        return spellings

    def _column_spellings(self, symbol: int, context: Context) -> list[Spelling]:
        names, named_tables = self._names, context.tables
        role = names.roles.get(context.clause, Role.NEEDED)
        if role == Role.SELECTED and not named_tables and not context.columns:
            role = Role.FIRST
        tokens_of = names.spaced if symbol == Name.COLUMN else names.bare
        foreign_keys: set[str] = set()
        for earlier in named_tables[:-1]:
            foreign_keys.update(names.join_columns.get((named_tables[-1], earlier), ()))
        spellings = []
        for place, table, name, role_probs in self._columns:
            weight = _smoothed_odds(role_probs[role])
            if named_tables and table not in named_tables:
                weight *= _COLUMN_OF_UNNAMED_TABLE
            if symbol == Name.KEY:
                if name.lower() not in foreign_keys:
                    weight *= _JOIN_ON_NO_FOREIGN_KEY
            elif place in context.columns:
                weight *= _REPEATED_COLUMN
            spellings.append(Spelling(tokens_of[name], weight, place))
        return spellings


def _join_columns(schema: Schema) -> dict[tuple[int, int], set[str]]:
    """For two tables in either order, the columns of the foreign keys between them."""
    index_of = {table.name.lower(): index for index, table in enumerate(schema.tables)}
    columns: dict[tuple[int, int], set[str]] = {}
    for (table, column), (other_table, other_column) in schema.foreign_keys:
        first, second = index_of.get(table.lower(), -1), index_of.get(other_table.lower(), -1)
        for pair in ((first, second), (second, first)):
            columns.setdefault(pair, set()).update((column.lower(), other_column.lower()))
    return columns


@cache
def _single_token_trie(token: int) -> Trie:
    return Trie([Spelling([token], 1)])


def _smoothed_odds(prob: float) -> float:
    return (prob + 1e-4) / (1.2 - prob)
