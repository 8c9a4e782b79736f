"""Small pieces of English that several parts of the report need."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from compress.records.cuts import Module
from compress.records.paths import MODULE_NAMES


def module_name(module: Module) -> str:
    """As the first words of a line."""
    return MODULE_NAMES[module].capitalize()


def counted(count: int, noun: str) -> str:
    """Such as "1 head" or "2,048 channels"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "head 3" or "layers 0 to 2, 5"."""
    ordered = sorted(set(numbers))
    spans = []
    # Within a run of consecutive numbers, each is the same distance from its index.
    for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        members = [str(number) for _, number in run]
        spans += [f"{members[0]} to {members[-1]}"] if len(members) > 2 else members
    return f"{noun if len(ordered) == 1 else noun + 's'} {', '.join(spans)}"


def joined(words: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def slug(title: str) -> str:
    """A title as a file's name or an anchor."""
    return "-".join(re.findall("[a-z0-9]+", title.lower().replace("→", " to ")))
