"""What comes back for a question."""

from collections.abc import Mapping
from dataclasses import dataclass

DOUBTFUL = 0.5
"""An answer with less confidence is more likely wrong than right."""


@dataclass(frozen=True)
class Answer:
    sql: str
    """From a `Translator`, it is in the dialect of the database."""
    confidence: float
    """The chance that it is right, from 0 to 1."""
    valid: bool
    """SQLite compiles it against the database's schema, and the dialect can say the same."""
    repaired: bool
    """It is not what the model first wrote, which was invalid or left out a named cell."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """An answer, with what scoring and calibration need to know of it."""

    answer: Answer
    cut_off: bool
    features: Mapping[str, float] | None
    """What its confidence comes from. An invalid answer has none."""

    @property
    def sql(self) -> str:
        return self.answer.sql
