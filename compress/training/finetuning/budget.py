"""The time that `--minutes` gives a whole fine-tuning command."""

import math
import time
from dataclasses import dataclass

from compress.errors import CompressError

_SCORING_SHARE = 0.12
_MIN_TRAINING_SECONDS = 5.0
_EXIT_SECONDS = 1.0


@dataclass(frozen=True)
class Budget:
    """The minutes of a whole command. Moments are by `time.monotonic`."""

    minutes: float
    started: float
    saving_seconds: float = 0.0
    """To write the model and load it again."""

    @property
    def end(self) -> float:
        return self.started + 60 * self.minutes - _EXIT_SECONDS

    def seconds_left(self) -> float:
        """The time that remains for training and scoring."""
        return self.end - self.saving_seconds - time.monotonic()

    def scoring_allowance(self) -> float:
        """The most seconds for scoring the baseline, and as many again for all validation."""
        return _SCORING_SHARE * self.seconds_left()

    def training_deadline(self, scoring_seconds: float) -> float:
        """When training must end, for the model to be saved and then scored."""
        return self.end - self.saving_seconds - scoring_seconds

    def check(self, scoring_seconds: float) -> None:
        """Refuses to go on if next to no time would be left to train."""
        training_seconds = self.seconds_left() - scoring_seconds
        if training_seconds >= _MIN_TRAINING_SECONDS:
            return
        overhead = 60 * self.minutes - training_seconds
        enough = math.ceil(2 * (overhead + _MIN_TRAINING_SECONDS) / 60)
        raise CompressError(
            f"--minutes {self.minutes:g} leaves no time to train: loading, scoring and saving take "
            f"at least {overhead:.0f} seconds here. Give {enough} or more."
        )
