"""The tokenizer: text to token ids and back."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

from anyascii import anyascii
from tokenizers import Regex, Tokenizer, pre_tokenizers

from compress.errors import CompressError
from compress.records.cuts import InputFormat

MAX_NEW_TOKENS = 200
"""An answer that has not ended by then is cut off."""

_MAX_PIECE_CHARACTERS = 16


@lru_cache(4)  # Parsing is slow, and each bundle that a search tries has the same tokenizer.
def _parse(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    # SentencePiece also lists the special tokens as ordinary pieces, so their "<" is set apart.
    split_specials = pre_tokenizers.Split(Regex("<(?=/s>|pad>|unk>|extra_id_)"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, split_specials])
    return tokenizer


class Vocabulary:
    """A checkpoint's tokenizer, set up so that users' text never yields a special token."""

    def __init__(
        self, definition: str, input_format: InputFormat = "picard", names_database: bool = False
    ) -> None:
        self.definition, self.input_format = definition, input_format
        self.names_database = names_database
        """Whether the model's answers begin with `db_id |`, as those of PICARD's do."""
        self._tokenizer = tokenizer = _parse(definition)
        end = tokenizer.token_to_id("</s>")
        if end is None:
            raise CompressError("The tokenizer has no </s> token, so it is not T5's.")
        self.end: int = end
        """The id of the end-of-sequence token."""
        self.size: int = tokenizer.get_vocab_size()
        self._quote_marks = cache(self._find_quote_marks)
        self.text_of = cache(self._find_text)
        """A token's text, with a space where it begins a word."""
        self._stand_in = lru_cache(4096)(self._find_stand_in)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def encode_bare(self, text: str) -> list[int]:
        """Encodes text that has no space before it, such as after a bracket or a quote."""
        return self.encode(f'"{text}')[1:]

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The token ids, and each one's start and end in the text."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def lead(self, db_id: str) -> list[int]:
        """The tokens that the model writes before the SQL: `db_id |`, or none."""
        return self.encode(f"{db_id} |") if self.names_database else []

    def lead_length(self, answer: Sequence[int]) -> int:
        """How many of the answer's tokens come before the SQL."""
        if self.names_database:
            for length, token in enumerate(answer, 1):
                if self.piece(token).endswith("|"):
                    return length
        return 0

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True).strip()

    def open_quote(self, quote: str, token: int) -> str:
        """The quotation mark that is open after the token, given the one that was before it."""
        for mark in self._quote_marks(token):
            if quote in ("", mark):
                quote = "" if quote else mark
        return quote

    def piece(self, token: int) -> str:
        """The token as the tokenizer lists it, with "▁" for a leading space."""
        return self._tokenizer.id_to_token(token) or ""

    def tokens_beginning(self, text: str) -> list[int]:
        """Every token that spells a prefix of the text, shortest first."""
        pieces = text[:_MAX_PIECE_CHARACTERS].replace(" ", "▁")
        tokens = (self._tokenizer.token_to_id(pieces[: end + 1]) for end in range(len(pieces)))
        return [token for token in tokens if token is not None]

    def closing_tokens(self, quote: str) -> list[int]:
        """The tokens that close a string opened by `quote`. The first is the quote alone."""
        return self.tokens_beginning(f"{quote})") + self.tokens_beginning(f"{quote},")[1:]

    def spellable(self, text: str) -> str:
        """Replaces each character that the tokenizer lacks: `Łódź` becomes `Lódz`."""
        return "".join(map(self._stand_in, text))

    def _find_text(self, token: int) -> str:
        return self.piece(token).replace("▁", " ")

    def _find_quote_marks(self, token: int) -> str:
        return re.sub("[^'\"]", "", self.piece(token))

    def _find_stand_in(self, character: str) -> str:
        """The character or its ASCII form, whichever survives tokenising, or else a sign."""
        for form in (character, anyascii(character)):
            if form.isspace() or self.decode(self.encode(f"a{form}a")) == f"a{form}a":
                return form
        return "/" if character == "\\" else "-"
