"""The questions that plans are measured on."""

from collections.abc import Sequence

from compress.data.serialise import Prompt
from compress.interventions.lab import Lab
from compress.records.cuts import Focus
from compress.training.calibration_data import CalibrationData

AnsweredPrompt = tuple[Prompt, list[int]]
"""A prompt, and the token ids of an answer."""
_MAX_ANSWERED = 120


def scaled_size(lab: Lab, usual: int) -> int:
    """Shrinks a sample's size, down to a quarter, in a run that has a small `--limit`."""
    return min(max(lab.size(usual), usual // 4), usual)


class Samples:
    def __init__(self, lab: Lab, calibration_data: CalibrationData) -> None:
        self._lab = lab
        self._calibration_data = calibration_data

    def prompts(self, questions: Sequence[int], focus: Focus | None) -> list[Prompt]:
        """The questions' prompts, as a bundle with this focus would see them."""
        whole = self._lab.prompts
        return [self._calibration_data.focused(whole[index], focus) for index in questions]

    def choosing_prompts(self, focus: Focus | None) -> list[Prompt]:
        return self.prompts(self._lab.choosing, focus)

    def with_unpruned_answers(self, max_size: int, focus: Focus | None) -> list[AnsweredPrompt]:
        """A sample of the choosing half, with what the unpruned model answers on whole schemas."""
        lab = self._lab
        # Smaller samples are drawn from the largest, so that each question is answered once.
        pool = lab.sample(lab.choosing, min(_MAX_ANSWERED, 2 + len(lab.choosing) // 4))
        lab.answers((), pool)
        questions = lab.sample(pool, max_size)
        answers = zip(questions, lab.answers((), questions), strict=True)
        targets = [lab.written(index, sql) for index, sql in answers]
        return list(zip(self.prompts(questions, focus), targets, strict=True))
