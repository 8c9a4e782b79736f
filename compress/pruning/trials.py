"""Trying a plan's exported bundle on some questions, beside the baseline."""

from functools import lru_cache, partial

import torch
from torch import Tensor

from compress.decoding.answer import Outcome
from compress.model import forward
from compress.model.batches import Batch, teacher_forced_batches
from compress.model.t5 import T5
from compress.progress import track
from compress.pruning.plan_builder import PlanBuilder
from compress.records.cuts import Focus, Plan
from compress.records.prune_result import Trial
from compress.records.scores import Verdict
from compress.runtime.engine import Engine
from compress.runtime.translator import default_threads

_DIVERGENCE_QUESTIONS = 120
_RIVALS = 1024


class Trials:
    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._lab, self._journal = builder, builder.lab, builder.journal
        self._reference = lru_cache(1)(self._clean_chances)

    def run(self, name: str, plan: Plan) -> Trial:
        """On the choosing half."""
        half = self._lab.choosing
        size, parameters = self._journal.remember(
            ("size", plan), tuple[int, int], partial(self._size, plan)
        )
        return Trial(
            name=name,
            parameters=parameters,
            size=size,
            divergence=self.divergence(plan),
            change=self._lab.change(
                half, self.baseline(plan, half), self.verdicts(name, plan, half), self._lab.metric
            ),
        )

    def baseline(self, plan: Plan, questions: list[int]) -> list[Verdict]:
        """Of the unpruned model in fp32. It runs in the bundle's own runtime, so it has the same
        512-token fit, literals and decoding."""
        return self.verdicts("the baseline", self.in_fp32(plan.only()), questions)

    def in_fp32(self, plan: Plan) -> Plan:
        return plan.model_copy(update={"precision": "fp32", "target": self._builder.runs_on})

    def verdicts(self, name: str, plan: Plan, questions: list[int]) -> list[Verdict]:
        return self._lab.score(questions, [o.sql for o in self.outcomes(name, plan, questions)])

    def outcomes(self, name: str, plan: Plan, questions: list[int]) -> list[Outcome]:
        runs_on = self._builder.runs_on

        def compute() -> list[Outcome]:
            examples = [self._lab.examples[index] for index in questions]
            requests = [(e.question, e.database, e.schema) for e in examples]
            engine = Engine(self._builder.bundle(plan), 1, device=runs_on)
            outcomes = engine.answer_many(requests, default_threads())
            return list(track(outcomes, f"Trying {name}", len(requests)))

        return self._journal.remember(
            ("outcomes", plan, runs_on, questions), list[Outcome], compute
        )

    def divergence(self, plan: Plan) -> float:
        """Accuracy is too noisy to rank cuts by. This is smooth. The clean model is given the
        same focus, since a focus changes answers for the better as often as for the worse."""

        def compute() -> float:
            model, total = self._builder.build(plan), 0.0
            for batch, rivals, clean in (reference := self._reference(plan.focus)):
                own = _log_chances(model, batch, rivals)
                total += float((clean.exp() * (clean - own)).sum())
            return total / sum(len(source.valid) for (source, _), _, _ in reference)

        unchanged = not plan.cuts and not plan.healed
        return 0.0 if unchanged else self._journal.remember(("divergence", plan), float, compute)

    def _size(self, plan: Plan) -> tuple[int, int]:
        files = self._builder.bundle(plan).iterdir()
        return sum(file.stat().st_size for file in files), self._builder.build(plan).parameters

    def _clean_chances(self, focus: Focus | None) -> list[tuple[Batch, Tensor, Tensor]]:
        model, reference = self._lab.model, []
        for batch in teacher_forced_batches(
            self._builder.clean_pairs(_DIVERGENCE_QUESTIONS, focus), model.start
        ):
            whole = _log_chances(model, batch, None)
            rivals = whole.amax(0).topk(_RIVALS).indices
            reference.append((batch, rivals, whole[:, rivals].log_softmax(1)))
        return reference


@torch.inference_mode()
def _log_chances(model: T5, batch: Batch, rivals: Tensor | None) -> Tensor:
    rows = None if rivals is None else model.unembedding[rivals]
    return forward.logits(model, forward.force(model, *batch), rows).log_softmax(1)
