"""What `compress finetune` stores beside the model."""

from typing import Literal

from compress.records.base import Document, Record
from compress.records.cuts import Matching
from compress.records.scores import Accuracy, Difference
from compress.records.templates import InputFormat

FINETUNE_FILE = "finetune.json"
Method = Literal["lora", "full", "prefix"]


class Recipe(Record):
    """The settings of a fine-tuning run."""

    method: Method = "lora"
    minutes: float | None = None
    """The time allowed for the whole command. Without it, the length is counted in questions."""
    rate: float | None = None
    """The learning rate."""
    align: bool = False
    matching: Matching = "exact"


class FinetuneResult(Document):
    recipe: Recipe
    start: str
    pretrained: str | None
    input_format: InputFormat
    names_database: bool
    fingerprints: tuple[str, ...]
    """Of the starting model, and of the training and the dev questions."""
    questions: int
    """How many questions it was trained on."""
    scores: tuple[tuple[int, float], ...]
    """(step, score on the choosing half) for each checkpoint that was evaluated."""
    judged: int | None = None
    """The questions behind each of those scores. Release 0.3.0 did not store it."""
    before: Accuracy
    after: Accuracy
    change: Difference
    """These three are from the held-out half."""

    @property
    def kept(self) -> int:
        """The step of the checkpoint that was kept: the last of those with the highest score."""
        best = max(score for _, score in self.scores)
        return next(step for step, score in reversed(self.scores) if score == best)
