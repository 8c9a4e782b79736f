"""Having a plan's exported bundle answer questions, and scoring it beside the baseline."""

from functools import partial

from compress import memory
from compress.decoding.answer import Outcome
from compress.interventions.lab import Lab
from compress.progress import track
from compress.pruning.measuring.builder import PlanBuilder
from compress.records.cuts import Device, Plan
from compress.records.prune_result import Trial
from compress.records.scores import Verdict
from compress.runtime.cores import default_threads
from compress.runtime.engine import Engine
from compress.training.calibrated import CalibratedModel


class Evaluator:
    """A `name` is what the plan is called in the progress bar and the report."""

    def __init__(
        self,
        lab: Lab,
        builder: PlanBuilder,
        calibrated: CalibratedModel,
        runs_on: Device,
    ) -> None:
        self._lab = lab
        self._builder = builder
        self._calibrated = calibrated
        self._runs_on = runs_on
        self._journal = calibrated.journal

    def trial(self, name: str, plan: Plan, held_out: bool = False) -> Trial:
        """Tries the plan on the choosing half. Only a comparison with the choice is `held_out`."""
        questions = self._lab.held_out if held_out else self._lab.choosing
        size, parameters = self._journal.remember(
            ("size", plan), tuple[int, int], partial(self._bytes_and_parameters, plan)
        )
        divergence = self._journal.remember(
            ("divergence", plan), float, partial(self._divergence, plan)
        )
        baseline = self.baseline_verdicts(plan, questions)
        pruned = self.verdicts(name, plan, questions)
        return Trial(
            name=name,
            parameters=parameters,
            size=size,
            divergence=divergence,
            change=self._lab.change(questions, baseline, pruned, self._lab.metric),
        )

    def baseline_verdicts(self, plan: Plan, questions: list[int]) -> list[Verdict]:
        """Scores the unpruned model in fp32.

        It runs in the bundle's runtime, so it has the same 512-token fit, literals and decoding.
        """
        baseline = plan.only().model_copy(update={"precision": "fp32", "target": self._runs_on})
        return self.verdicts("the baseline", baseline, questions)

    def verdicts(self, name: str, plan: Plan, questions: list[int]) -> list[Verdict]:
        answers = [outcome.sql for outcome in self.outcomes(name, plan, questions)]
        return self._lab.score(questions, answers)

    def outcomes(self, name: str, plan: Plan, questions: list[int]) -> list[Outcome]:
        key = ("outcomes", plan, self._runs_on, questions)
        answer = partial(self._answer, name, plan, questions)
        return self._journal.remember(key, list[Outcome], answer)

    def _answer(self, name: str, plan: Plan, questions: list[int]) -> list[Outcome]:
        examples = [self._lab.examples[index] for index in questions]
        requests = [(example.question, example.database, example.schema) for example in examples]
        bundle = self._builder.bundle(plan)
        memory.release_freed()
        engine = Engine(bundle, 1, device=self._runs_on)
        outcomes = engine.answer_many(requests, default_threads())
        return list(track(outcomes, f"Trying {name}", len(requests)))

    def _divergence(self, plan: Plan) -> float:
        if not plan.cuts and not plan.healed:
            return 0.0
        return float(self._calibrated.meter.divergences(self._builder.build(plan)).mean())

    def _bytes_and_parameters(self, plan: Plan) -> tuple[int, int]:
        size = sum(file.stat().st_size for file in self._builder.bundle(plan).iterdir())
        return size, self._builder.build(plan).parameters
