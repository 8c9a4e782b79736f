"""What `compress finetune` stores beside the model."""

from typing import Literal

from compress.records.base import Document, Record
from compress.records.cuts import InputFormat, Matching
from compress.records.scores import Accuracy, Difference

FINETUNE_FILE = "finetune.json"
Method = Literal["lora", "full", "prefix"]


class Recipe(Record):
    method: Method = "lora"
    minutes: float | None = None
    """For the whole command. Without them, the length is counted in questions."""
    rate: float | None = None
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
    """That it was trained on."""
    scores: tuple[tuple[int, float], ...]
    """On the choosing half, each after so many steps. The last of the highest was kept."""
    judged: int | None = None
    """The questions behind each of those scores. Release 0.3.0 did not store it."""
    before: Accuracy
    after: Accuracy
    change: Difference
    """These three are from the held-out half."""

    @property
    def kept(self) -> int:
        return max(reversed(self.scores), key=lambda own: own[1])[0]
