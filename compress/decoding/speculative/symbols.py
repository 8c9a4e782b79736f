"""SQL as the draft model sees it: a sequence of symbols.

A symbol is a token id, or a `Name`, which stands for any name or value of one class.
"""

from collections.abc import Iterator, Mapping, Set
from enum import IntEnum
from typing import NamedTuple

from compress.linking.linker import Role

_MAX_HISTORY = 7
"""The most symbols that an n-gram is conditioned on."""
_FIRST_CHAR = 0x10010

ROLES = {
    "select": Role.SELECTED,
    "on": Role.JOINED,
    "where": Role.FILTERED,
    "having": Role.FILTERED,
    "group": Role.GROUPED,
    "order": Role.ORDERED,
}
"""The role of a column, by the keyword of its clause."""

SymbolProbs = tuple[tuple[int, float], ...]
"""Symbols with their probabilities."""


def symbol_char(symbol: int) -> str:
    """Encodes a symbol as one character, since a string is quick to slice and to look up."""
    return chr(_FIRST_CHAR + symbol)


class Name(IntEnum):
    """A class of names or values. They are negative, to stand beside token ids.

    A column has several, since T5 spells a word differently with no space before it.
    """

    TABLE = -1
    COLUMN = -2
    ARGUMENT = -3  # a column after "("
    MEMBER = -4  # a column after "t1."
    KEY = -5  # the same, in a join condition
    STRING = -6
    NUMBER = -7
    OTHER = -8  # any other word, such as an alias, which is never drafted


_COLUMNS = frozenset((Name.COLUMN, Name.ARGUMENT, Name.MEMBER, Name.KEY))


class Context(NamedTuple):
    """What the draft model knows of the symbols so far."""

    clause: str
    """The `symbol_char` of the keyword that began this clause."""
    aliased: bool
    """Whether a column has been written with a table's alias."""
    tables: tuple[int, ...]
    """The tables that have been named."""
    recent: str
    """The `symbol_char` of each of the last symbols."""
    columns: tuple[int, ...]
    """The columns that this clause has named."""

    def after(self, symbol: int, clauses: Set[int], name: int) -> "Context":
        """The context after one more symbol. For a table or a column, `name` is its index."""
        char = symbol_char(symbol)
        clause, aliased, tables, recent, columns = self
        if symbol in clauses:
            clause, columns = char, ()
        elif symbol in _COLUMNS:
            columns = (*columns, name)
            aliased = aliased or symbol == Name.MEMBER
        elif symbol == Name.TABLE:
            tables = (*tables, name)
        return Context(clause, aliased, tables, (recent + char)[-_MAX_HISTORY:], columns)

    @property
    def state(self) -> str:
        """The start of every key: the clause, and one digit for the tables and the aliases."""
        return f"{self.clause}{2 * min(len(self.tables), 3) + self.aliased}"

    @property
    def situation(self) -> str:
        """Its key in `DraftModel.choices`."""
        return f"{self.state}{min(len(self.columns), 3)}{self.recent[-1:]}"

    def backoff(self) -> Iterator[str]:
        """Yields its keys in `DraftModel.following`, from the longest n-gram to the shortest."""
        state = self.state
        for start in range(len(self.recent) + 1):
            yield state + self.recent[start:]

    def next_symbols(self, following: Mapping[str, SymbolProbs]) -> SymbolProbs:
        """The likely next symbols, by the longest n-gram that the draft model has."""
        for key in self.backoff():
            if symbols := following.get(key):
                return symbols
        return ()


START = Context(clause="^", aliased=False, tables=(), recent="", columns=())
