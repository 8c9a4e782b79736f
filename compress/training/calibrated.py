"""A lab's model with its calibration: all that both the analysis and pruning measure cuts with.

It reads the training split and the choosing half alone.
"""

from collections.abc import Sequence
from functools import cached_property

from compress import memory
from compress.data.prompt import Prompt
from compress.interventions.divergence import AnsweredPrompt, DivergenceMeter
from compress.interventions.fitting.drift import correct_drift
from compress.interventions.fitting.refit import Refitter
from compress.interventions.fitting.sensitivity import Sensitivity
from compress.interventions.lab import Lab
from compress.model.surgery import prune
from compress.model.t5 import T5
from compress.records.cuts import Cut, Focus
from compress.records.journal import Journal
from compress.training.calibration_data import CalibrationData
from compress.training.sensitivities import can_refit, unpruned_sensitivity

_QUESTIONS = 100
_POOL = 140
"""The questions are picked from this many. A changed answer costs most where it was right."""
_SENSITIVITY_QUESTIONS = 400
_DRIFT_QUESTIONS = 384
_DRIFT_BATCH_TOKENS = 1200


class CalibratedModel:
    def __init__(self, lab: Lab, constants: bool = True) -> None:
        """Without `constants`, a refit adds no bias, which transformers' T5 could not hold."""
        self._lab, self._model, self._constants = lab, lab.model, constants
        context = f"{lab.journal.context} {lab.training_fingerprint} {lab.limit}"
        self.journal = Journal(lab.journal.folder, context)
        self.data = CalibrationData(
            lab.checkpoint, lab.training, self.journal, lab.subject.matching
        )

    # The questions that cuts are measured on

    @cached_property
    def pool(self) -> list[int]:
        """A sample of the choosing half, which the unpruned model has answered."""
        pool = self._lab.sample(self._lab.choosing, self._lab.reduced(_POOL))
        self._lab.answers((), pool)
        return pool

    @cached_property
    def questions(self) -> list[int]:
        """A part of the pool, with those that the model gets right first."""
        lab, pool = self._lab, self.pool
        verdicts = dict(zip(pool, lab.score(pool, lab.answers((), pool)), strict=True))
        right = [index for index in pool if verdicts[index].passes(lab.metric)]
        wrong = [index for index in pool if index not in right]
        size = self._lab.reduced(_QUESTIONS)
        if len(right) >= size:
            return lab.sample(right, size)
        return right + lab.sample(wrong, size - len(right))

    def prompts(self, questions: Sequence[int], focus: Focus | None) -> list[Prompt]:
        """The questions' prompts, as a bundle with this focus would see them."""
        return [self.data.focused(self._lab.prompts[index], focus) for index in questions]

    def answered(self, questions: Sequence[int], focus: Focus | None) -> list[AnsweredPrompt]:
        """Those of the pool's questions, with what the unpruned model answers on whole schemas."""
        lab = self._lab
        answers = map(lab.written, questions, lab.answers((), questions))
        return list(zip(self.prompts(questions, focus), answers, strict=True))

    @cached_property
    def meter(self) -> DivergenceMeter:
        """Both sides have the same focus, which changes answers for better and worse alike."""
        return DivergenceMeter(self._model, self.answered(self.questions, self.data.focus))

    # Making up for cuts

    @cached_property
    def sensitivity(self) -> Sensitivity:
        questions = min(self._lab.reduced(_SENSITIVITY_QUESTIONS), 4 * len(self._lab.training))
        return unpruned_sensitivity(self._model, self.data, questions, self.journal)

    def prune(self, cuts: Sequence[Cut]) -> T5:
        """The pruned model, with each cut sublayer refitted alone, which is quick."""
        pruned = self._refitter.prune(cuts) if can_refit(self._model) else prune(self._model, cuts)
        memory.release_freed()
        return pruned

    def prune_without_drift(self, cuts: Sequence[Cut]) -> T5:
        """Like `prune`, and then all the sublayers are refitted in turn."""
        questions = min(self._lab.reduced(_DRIFT_QUESTIONS), 4 * len(self._lab.training))
        batches = self.data.batches(questions, 2, self.data.focus, _DRIFT_BATCH_TOKENS)
        corrected = correct_drift(self._model, self.prune(cuts), batches, self._constants)
        memory.release_freed()
        return corrected

    @cached_property
    def _refitter(self) -> Refitter:
        return Refitter(self._model, self.sensitivity.moments, self._constants)
