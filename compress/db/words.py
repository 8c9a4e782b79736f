"""Words, as cells and questions are compared by them."""

import re
import unicodedata

from anyascii import anyascii

STOP_WORDS = frozenset(
    "a an the of in on at to for by and or is are was were be no not all each with from that "
    "this it as has have what which who how many".split()
)
_WORD = re.compile(r"\w+")
_PLAIN_LETTERS = {code: anyascii(chr(code)) for code in range(0xC0, 0x250)} | dict.fromkeys(
    range(0x300, 0x370), ""
)
"""Drops accents, and spells out the Latin letters that have none to drop, such as ø and ł."""


def words(text: str) -> list[str]:
    """In lower case, and without accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text).translate(_PLAIN_LETTERS)
    return _WORD.findall(text.lower())


def cell_key(text: str) -> str:
    """The same for texts that differ only in case, accents and signs."""
    return " ".join(words(text))


def have_same_suffix(one: str, other: str) -> bool:
    """`C++` is not `C#`, nor `A+` `A-`, though their words are the same."""
    suffixes = [text.strip().removeprefix(text.strip().rstrip("+#-")) for text in (one, other)]
    return suffixes[0] == suffixes[1]
