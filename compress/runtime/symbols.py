"""SQL as the drafter sees it: tokens, with each name or value replaced by its class."""

from collections.abc import Iterator, Set
from enum import IntEnum
from typing import NamedTuple

_ORDER = 7
_FIRST_LETTER = 0x10010
"""A context is a string with a letter for each symbol, which is quick to slice and to look up."""


class Name(IntEnum):
    """Negative, to stand beside token ids. T5 spells a word differently with no space before it."""

    TABLE = -1
    COLUMN = -2
    ARGUMENT = -3  # a column after "("
    MEMBER = -4  # a column after "t1."
    KEY = -5  # the same, in a join condition
    STRING = -6
    NUMBER = -7


class Context(NamedTuple):
    clause: str
    aliased: bool
    tables: tuple[int, ...]
    recent: str

    def after(self, symbol: int, clauses: Set[int], table: int) -> "Context":
        letter = chr(_FIRST_LETTER + symbol)
        return Context(
            letter if symbol in clauses else self.clause,
            self.aliased or symbol == Name.MEMBER,
            (*self.tables, table) if symbol == Name.TABLE else self.tables,
            (self.recent + letter)[-_ORDER:],
        )

    def backoff(self) -> Iterator[str]:
        """Its keys in the habits, from the most specific to the least."""
        state = f"{self.clause}{2 * min(len(self.tables), 3) + self.aliased}"
        for start in range(len(self.recent) + 1):
            yield state + self.recent[start:]


START = Context("^", False, (), "")
