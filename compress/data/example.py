"""A question with its gold SQL."""

from dataclasses import dataclass
from pathlib import Path

from compress.db.schema import Schema


@dataclass(frozen=True)
class Example:
    question: str
    query: str
    schema: Schema
    database: Path

    @property
    def group(self) -> str:
        """A key shared by paraphrases of one gold query, which count as one observation."""
        return f"{self.schema.db_id} {' '.join(self.query.lower().split())}"
