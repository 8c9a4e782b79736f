"""SQL as the drafter sees it: tokens, with each name or value replaced by its class."""

from collections.abc import Iterator, Mapping, Set
from enum import IntEnum
from typing import NamedTuple

from compress.linking.linker import Role

_ORDER = 7
_FIRST_LETTER = 0x10010
"""A context is a string with a letter for each symbol, which is quick to slice and to look up."""

ROLES = {
    "select": Role.SELECTED,
    "on": Role.JOINED,
    "where": Role.FILTERED,
    "having": Role.FILTERED,
    "group": Role.GROUPED,
    "order": Role.ORDERED,
}
"""Of a column, by its clause."""

Usual = tuple[tuple[int, float], ...]
"""Symbols with their probabilities."""


def letter(symbol: int) -> str:
    return chr(_FIRST_LETTER + symbol)


class Name(IntEnum):
    """Negative, to stand beside token ids. T5 spells a word differently with no space before it."""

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
    clause: str
    aliased: bool
    tables: tuple[int, ...]
    recent: str
    columns: tuple[int, ...]
    """Those that this clause has named."""

    def after(self, symbol: int, clauses: Set[int], name: int) -> "Context":
        """`name` is the number of the table or the column, if the symbol is one."""
        own = letter(symbol)
        return Context(
            own if symbol in clauses else self.clause,
            self.aliased or symbol == Name.MEMBER,
            (*self.tables, name) if symbol == Name.TABLE else self.tables,
            (self.recent + own)[-_ORDER:],
            ()
            if symbol in clauses
            else (*self.columns, name)
            if symbol in _COLUMNS
            else self.columns,
        )

    @property
    def state(self) -> str:
        return f"{self.clause}{2 * min(len(self.tables), 3) + self.aliased}"

    @property
    def situation(self) -> str:
        """Its key among the habits' choices."""
        return f"{self.state}{min(len(self.columns), 3)}{self.recent[-1:]}"

    def backoff(self) -> Iterator[str]:
        """Its keys in the habits, from the most specific to the least."""
        state = self.state
        for start in range(len(self.recent) + 1):
            yield state + self.recent[start:]

    def usual(self, following: Mapping[str, Usual]) -> Usual:
        for key in self.backoff():
            if symbols := following.get(key):
                return symbols
        return ()


START = Context("^", False, (), "", ())
