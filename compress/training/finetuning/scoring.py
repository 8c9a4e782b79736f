"""Scoring a model's generated queries before and after fine-tuning, within a deadline."""

import time
from collections.abc import Iterator

from compress.decoding.postprocess import unaided_sql
from compress.interventions.lab import Lab
from compress.model.checkpoints.loading import Checkpoint
from compress.model.inference.generation import generate
from compress.progress import track
from compress.records.scores import Verdict

_FIRST_BATCH = 4


def score_until(
    deadline: float | None, lab: Lab, checkpoint: Checkpoint, questions: list[int], title: str
) -> list[Verdict]:
    """Scores the first of the questions: as many as there is time for, and at least a few."""

    def verdicts() -> Iterator[Verdict]:
        for batch in _batches_until(deadline, questions):
            yield from _score_batch(lab, checkpoint, batch)

    return list(track(verdicts(), title, len(questions)))


def _batches_until(deadline: float | None, questions: list[int]) -> Iterator[list[int]]:
    """Yields batches for as long as the pace of the caller's work on them says that more fit."""
    started, done = time.monotonic(), 0
    size = len(questions) if deadline is None else _FIRST_BATCH
    while batch := questions[done : done + size]:
        yield batch
        done += len(batch)
        if deadline is not None:
            now = time.monotonic()
            affordable = int((deadline - now) * done / (now - started))
            if affordable < min(_FIRST_BATCH, len(questions) - done):
                return
            # Large batches are faster, but the pace so far only vouches for as many again.
            size = min(affordable, done)


def _score_batch(lab: Lab, checkpoint: Checkpoint, questions: list[int]) -> Iterator[Verdict]:
    prompts = [lab.prompts[index] for index in questions]
    answers = [ids for _, ids in sorted(generate(checkpoint.model, prompts))]
    for index, prompt, ids in zip(questions, prompts, answers, strict=True):
        sql = unaided_sql(ids, prompt.schema, checkpoint.vocabulary)
        yield lab.scorer.score(lab.examples[index], sql)
