"""The tokenizer: text to token ids and back."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate

from anyascii import anyascii
from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers

from compress.errors import CompressError
from compress.records.templates import InputFormat, template_of

MAX_NEW_TOKENS = 200
"""An answer that has not ended by then is cut off."""

_MAX_PIECE_CHARACTERS = 16
_CACHED_RUNS = 2**16


@lru_cache(4)  # Parsing is slow, and each bundle that a search tries has the same tokenizer.
def _parse(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    if isinstance(tokenizer.decoder, decoders.ByteLevel):
        return tokenizer
    # SentencePiece also lists the special tokens as ordinary pieces, so their "<" is set apart.
    split_specials = pre_tokenizers.Split(Regex("<(?=/s>|pad>|unk>|extra_id_)"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, split_specials])
    return tokenizer


class Vocabulary:
    """A checkpoint's tokenizer, set up so that users' text never yields a special token.

    It is SentencePiece's, or a byte-level BPE, as CodeT5's is.
    """

    def __init__(
        self, definition: str, input_format: InputFormat = "picard", names_database: bool = False
    ) -> None:
        self.definition, self.input_format = definition, input_format
        self.template = template_of(input_format)
        self.names_database = names_database
        """Whether the model's answers begin with `db_id |`, as those of PICARD's do."""
        self._tokenizer = tokenizer = _parse(definition)
        end = tokenizer.token_to_id("</s>")
        if end is None:
            raise CompressError("The tokenizer has no </s> token, so it is not T5's.")
        self.end: int = end
        """The id of the end-of-sequence token."""
        self.begin: list[int] = tokenizer.encode("").ids[:-1]
        """The tokens that the tokenizer puts before any text: `<s>`, or none."""
        self._byte_level = isinstance(tokenizer.decoder, decoders.ByteLevel)
        self.size: int = tokenizer.get_vocab_size()
        self._quote_marks = cache(self._find_quote_marks)
        self.text_of = cache(self._find_text)
        """A token's text, with a space where it begins a word."""
        self._stand_in = lru_cache(4096)(self._find_stand_in)
        self.spellings = lru_cache(_CACHED_RUNS)(self._spellings)
        """A text's tokens after a space, and with none before it."""
        self.encode_run = lru_cache(_CACHED_RUNS)(self._encode_run)
        """Tokenises texts that touch one another as one, and shares the tokens out among them."""

    @property
    def shows_near_values(self) -> bool:
        """PICARD's own checkpoints, which name the database, were trained on them too."""
        return self.names_database or bool(self.template.values and self.template.values.near)

    def encode(self, text: str) -> list[int]:
        """Encodes text that follows a space. SentencePiece adds that space itself."""
        return self.encode_as_is(f" {text}" if self._byte_level and text else text)

    def encode_bare(self, text: str) -> list[int]:
        """Encodes text that has no space before it, such as after a bracket or a quote."""
        return self.encode_as_is(text) if self._byte_level else self.encode(f'"{text}')[1:]

    def encode_as_is(self, text: str) -> list[int]:
        """Encodes the start of a sequence, or text that begins with its own space."""
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Like `encode_as_is`, with each token's start and end in the text."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def encode_in_parts(self, text: str, starts: Sequence[int]) -> list[list[int]]:
        """The tokens of each part of a text, given where the parts start.

        A token belongs where its first letter does, and a lone space to what follows it.
        """
        ids, offsets = self.encode_with_offsets(text)
        by_part: list[list[int]] = [[] for _ in starts]
        for token, (start, _) in zip(ids, offsets, strict=True):
            letter = len(text) - len(text[start:].lstrip())
            by_part[max(bisect_right(starts, letter) - 1, 0)].append(token)
        return by_part

    def keyword(self, word: str) -> int:
        """The first token of a keyword that is more than a space, in the model's case."""
        ids = self.encode(word.upper() if "keywords" in self.template.output.capitals else word)
        return next((token for token in ids if self.text_of(token).strip()), ids[0])

    def lead(self, db_id: str) -> list[int]:
        """The tokens that each answer about this database begins with: `<s>`, `db_id |` or none."""
        return self.begin + (self.encode_as_is(f"{db_id} |") if self.names_database else [])

    def lead_length(self, answer: Sequence[int]) -> int:
        """How many of the answer's tokens come before the SQL."""
        if self.names_database or self.template.output.form == "resdsql":
            for length, token in enumerate(answer, 1):
                if self.piece(token).endswith("|"):
                    return length
        return len(self.begin)

    def decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True).strip()

    def open_quote(self, quote: str, token: int) -> str:
        """The quotation mark that is open after the token, given the one that was before it."""
        for mark in self._quote_marks(token):
            if quote in ("", mark):
                quote = "" if quote else mark
        return quote

    def piece(self, token: int) -> str:
        """The token as SentencePiece lists it, with "▁" for a leading space."""
        if self._byte_level:
            return self._tokenizer.decode([token], skip_special_tokens=False).replace(" ", "▁")
        return self._tokenizer.id_to_token(token) or ""

    def tokens_beginning(self, text: str) -> list[int]:
        """Every token that spells a prefix of the text, shortest first."""
        pieces = text[:_MAX_PIECE_CHARACTERS].replace(" ", "▁")
        if self._byte_level and text:
            as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            [(pieces, _)] = as_bytes.pre_tokenize_str(text[:_MAX_PIECE_CHARACTERS])
        tokens = (self._tokenizer.token_to_id(pieces[: end + 1]) for end in range(len(pieces)))
        known = (token for token in tokens if token is not None)
        # A byte-level token can end inside a character.
        return [token for token in known if "\ufffd" not in self.piece(token)]

    def closing_tokens(self, quote: str) -> list[int]:
        """The tokens that close a string opened by `quote`. The first is the quote alone."""
        return self.tokens_beginning(f"{quote})") + self.tokens_beginning(f"{quote},")[1:]

    def spellable(self, text: str) -> str:
        """Replaces each character that the tokenizer lacks: `Łódź` becomes `Lódz`."""
        return "".join(map(self._stand_in, text))

    def _spellings(self, text: str) -> tuple[list[int], list[int]]:
        return self.encode(text), self.encode_bare(text)

    def _encode_run(self, texts: tuple[str, ...]) -> list[list[int]]:
        starts = [0, *accumulate(map(len, texts))][:-1]
        return self.encode_in_parts("".join(texts), starts)

    def _find_text(self, token: int) -> str:
        return self.piece(token).replace("▁", " ")

    def _find_quote_marks(self, token: int) -> str:
        return re.sub("[^'\"]", "", self.piece(token))

    def _find_stand_in(self, character: str) -> str:
        """The character or its ASCII form, whichever whole tokens can spell, or else a sign."""
        for form in (character, anyascii(character)):
            spelled = "".join(map(self.text_of, self.encode(f"a{form}a")))
            if form.isspace() or spelled.strip() == f"a{form}a":
                return form
        return "/" if character == "\\" else "-"
