"""Holding the decoder to a value, letter for letter, while it writes a string."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from compress.data.tokens import Vocabulary
from compress.data.values import ValueIndex
from compress.db.schema import Schema
from compress.db.words import cell_key
from compress.decoding.literals.mentions import Mentions

_MAX_FREE_CHARACTERS = 60
_COMPARED_COLUMN = re.compile(r"(\w+) ?!?= ?$")


class StringHold:
    """A string that is compared with a column begins as one of the cells that the question names
    there. Any other begins as the model likes. Once it has begun a value, it must end it.

    The model may also write a cell that the question only hints at, such as 'France' for "French".
    If that turns out to be no cell, `LiteralResolver` puts the question's words in its place.
    """

    def __init__(
        self, mentions: Mentions, index: ValueIndex, schema: Schema, vocabulary: Vocabulary
    ) -> None:
        self._index, self._vocabulary = index, vocabulary
        self.spellings = [spelling_in_string(text, vocabulary) for text in mentions.strings]
        self._fragments = {cell_key(m.text) for m in mentions.cells if m not in mentions.named}
        """Cells that the question has only as part of a longer value, or as plain words."""
        self._by_column: dict[str, set[str]] = defaultdict(set)
        for mention in mentions.named:
            for cell in mention.cells:
                last_word = schema.name(*cell.place).lower().split(" ")[-1]
                self._by_column[last_word].add(spelling_in_string(cell.text, vocabulary))

    def continues_value(self, answer: Sequence[int], quote: str, token: int) -> bool:
        """Whether the token spells more of a value that the open string is held to, or ends it."""
        before, text = self._split(answer, quote)
        added, closes, _ = self._vocabulary.text_of(token).partition(quote)
        rests = [r for r in self._rests(before, text) if r.lower().startswith(added.lower())]
        return bool(added or closes) and any(not closes or len(r) == len(added) for r in rests)

    def next_token(
        self, answer: Sequence[int], quote: str, wanted: int, logits: Callable[[], np.ndarray]
    ) -> int:
        """`answer` ends inside a string that `quote` opened, and the model `wanted` to go on so."""
        vocabulary = self._vocabulary
        before, text = self._split(answer, quote)
        if before[-1:].isalnum() or self.continues_value(answer, quote, wanted):
            return wanted  # After a letter, the quote is a name's apostrophe.
        closing, rests = vocabulary.closing_tokens(quote), self._rests(before, text)
        if not rests or before.lower().endswith("like "):
            lost = not rests and len(text) > _MAX_FREE_CHARACTERS
            return closing[0] if lost or wanted == vocabulary.end else wanted
        added, closes, _ = vocabulary.text_of(wanted).partition(quote)
        may_leave = not self._owed(before) and (closes or added[-1:].isalnum())
        is_fragment = cell_key(text + added) in self._fragments
        if may_leave and not is_fragment and self._index.cells_like(text + added):
            return wanted
        allowed = [token for rest in rests for token in vocabulary.tokens_beginning(rest)]
        if "" in rests or not allowed:
            allowed += closing
        return allowed[int(logits()[allowed].argmax())]

    def _split(self, answer: Sequence[int], quote: str) -> tuple[str, str]:
        """The text before the open string, and the string so far."""
        before, _, text = "".join(map(self._vocabulary.text_of, answer)).rpartition(quote)
        return before, text

    def _owed(self, before: str) -> list[str]:
        """The named cells of the compared column that the answer does not have yet."""
        column, written = _COMPARED_COLUMN.search(before), before.lower()
        cells = self._by_column.get(column[1].lower(), ()) if column else ()
        return sorted(
            cell
            for cell in cells
            if f'"{cell.lower()}"' not in written and f"'{cell.lower()}'" not in written
        )

    def _rests(self, before: str, text: str) -> list[str]:
        """What is left to write of each value that the string is held to."""
        values = self._owed(before) or (self.spellings if text else [])
        return [value[len(text) :] for value in values if value.lower().startswith(text.lower())]


def spelling_in_string(value: str, vocabulary: Vocabulary) -> str:
    """In characters that the model has, and with no quote that would end the string."""
    return " ".join(vocabulary.spellable(value).replace("'", "’").replace('"', "”").split())
