"""Cells that a question nearly spells, such as 'Asia' for "Asian".

PICARD, UnifiedSKG and RESDSQL show these to the model, by BRIDGE's matching (Lin et al. 2020). That
compares the question with every cell. Here an index is asked for the likely spellings instead.
"""

from collections.abc import Iterator

from rapidfuzz import fuzz

from compress.db.cells import CellIndex
from compress.db.index_file import Cell
from compress.db.schema import Schema
from compress.db.words import STOP_WORDS, words

_MIN_SIMILARITY = 85
_MIN_LETTERS, _MAX_DROPPED_LETTERS, _MAX_WORDS = 4, 2, 3
_ENDINGS = ("", "s", "e", "y", "a")


def near_cells(question: str, index: CellIndex, schema: Schema) -> Iterator[Cell]:
    """As in BRIDGE, a column of names and a cell in capitals need an exact match."""
    spellings = dict(_other_spellings(words(question)))
    for key, cells in index.find(spellings.keys()).items():
        if fuzz.ratio(key, spellings[key]) >= _MIN_SIMILARITY:
            for cell in cells:
                if not cell.text.isupper() and "name" not in schema.name(*cell.place):
                    yield cell


def _other_spellings(asked: list[str]) -> Iterator[tuple[str, str]]:
    """Each short run of the question's words with another ending, and that run."""
    for end, last in enumerate(asked, 1):
        if len(last) < _MIN_LETTERS or not last.isalpha() or last in STOP_WORDS:
            continue
        for start in range(max(end - _MAX_WORDS, 0), end):
            run = " ".join(asked[start:end])
            for dropped in range(_MAX_DROPPED_LETTERS + 1):
                for ending in _ENDINGS:
                    if (spelling := run[: len(run) - dropped] + ending) != run:
                        yield spelling, run
