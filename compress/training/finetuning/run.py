"""From a model and labelled questions to a tuned model, checked on the held-out half."""

import errno
import math
import random
import shutil
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.sampling import SEED
from compress.data.serialise import Prompt
from compress.db.database import Database
from compress.db.sqlite.queries import Compiler
from compress.decoding.postprocess import unaided_sql
from compress.errors import CompressError, CompressWarning
from compress.interventions.lab import SAMPLE, Lab
from compress.model.checkpoints import saving
from compress.model.checkpoints.added_tokens import with_comparison_tokens
from compress.model.checkpoints.loading import Checkpoint, load
from compress.model.inference.generation import generate
from compress.progress import track
from compress.records.run import Run
from compress.records.scores import Verdict
from compress.records.tuning import FINETUNE_FILE, FinetuneResult, Recipe
from compress.scoring.scorer import summarise
from compress.training.finetuning.dataset import FinetuneDataset
from compress.training.finetuning.sft import CHECKPOINT, Validation, plan_validation, teach

_SCORING_SHARE = 0.12
"""Of the time left after loading: the most for scoring before, and again for all judgements."""
_SCORING_MARGIN = 1.2
"""The tuned model's answers may be longer."""
_FIRST_BATCH = 4
_MIN_TRAINING_SECONDS = 5.0
_EXIT_SECONDS = 1.0
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
        """For training and scoring."""
        return self.end - self.saving_seconds - time.monotonic()

    def check(self, scoring_seconds: float) -> None:
        """Refuses to go on if next to no time would be left to train."""
        for_training = self.seconds_left() - scoring_seconds
        if for_training >= _MIN_TRAINING_SECONDS:
            return
        overhead = 60 * self.minutes - for_training
        enough = math.ceil(2 * (overhead + _MIN_TRAINING_SECONDS) / 60)
        raise CompressError(
            f"--minutes {self.minutes:g} leaves no time to train: loading, scoring and saving take "
            f"at least {overhead:.0f} seconds here. Give {enough} or more."
        )


def finetune(
    start: Checkpoint, data: Path, out: Path, recipe: Recipe, budget: Budget | None = None
) -> FinetuneResult:
    """Tunes `start` into the folder `out`. Without a `budget`, a recipe's minutes start now."""
    if recipe.minutes and not budget:
        budget = Budget(recipe.minutes, time.monotonic())
    run = Run(out)
    ready = run.work / "ready"
    if out.is_file() or (
        any(out.glob("[!.]*")) and not (out / FINETUNE_FILE).exists() and not ready.exists()
    ):
        raise CompressError(f"{out} is not an empty folder. Name a new one.")
    examples, (checkpoint, tokens) = (
        _usable(load_split(data, "train")),
        with_comparison_tokens(start),
    )
    lab = Lab(checkpoint, data, run.work, SAMPLE, recipe.matching)
    if not lab.choosing or not lab.held_out:
        raise CompressError("The dev split has one gold query only, so nothing can be held out.")
    fingerprints = (start.fingerprint, lab.training_fingerprint, lab.subject.data_fingerprint)
    with run.locked():
        if not ready.exists() and not (out / FINETUNE_FILE).exists():
            staged = run.work / "staged"
            shutil.rmtree(staged, ignore_errors=True)
            try:
                _tune(lab, examples, tokens, recipe, fingerprints, staged, budget)
            except OSError as error:
                shutil.rmtree(staged, ignore_errors=True)
                if error.errno not in _NO_SPACE:
                    raise
                raise CompressError(
                    f"Cannot write to {out}: {error.strerror}. Make room, and run the same command "
                    "to resume."
                ) from error
            staged.rename(ready)
        # A model's config comes last, so that half a folder never loads.
        for file in sorted(ready.glob("*"), key=lambda own: own.name in saving.CONFIGS):
            file.rename(out / file.name)
    done, asked = (
        FinetuneResult.read(out / FINETUNE_FILE),
        (recipe, fingerprints, start.vocabulary.input_format),
    )
    shutil.rmtree(run.work)
    if (done.recipe, done.fingerprints, done.input_format) != asked:
        raise CompressError(
            f"{out} holds a model that was tuned in another way. Name a new folder."
        )
    return done


def _tune(
    lab: Lab,
    examples: list[Example],
    tokens: list[int],
    recipe: Recipe,
    fingerprints: tuple[str, ...],
    folder: Path,
    budget: Budget | None,
) -> None:
    checkpoint, key = lab.checkpoint, (recipe, lab.training_fingerprint)
    # A run that has trained goes on with whatever time it has.
    resuming = any(lab.journal.folder.glob(f"*{CHECKPOINT}"))

    def check_time(scoring_seconds: float = 0.0) -> None:
        if budget and not resuming:
            budget.check(scoring_seconds)

    check_time()
    lessons = FinetuneDataset(examples, lab.vocabulary, recipe.matching)
    check_time()
    seconds = _SCORING_SHARE * budget.seconds_left() if budget else None
    questions = lab.sample(lab.held_out)
    # Time may end the scoring anywhere, so each beginning of the list must be a fair sample.
    random.Random(SEED).shuffle(questions)

    def score_baseline() -> tuple[list[Verdict], float]:
        start = time.monotonic()
        deadline = None if seconds is None else start + seconds
        verdicts = _score(lab, checkpoint, questions, deadline, "Scoring before")
        return verdicts, time.monotonic() - start

    # Both depend on the clock, and a resumed run must compare with the same questions.
    before, scoring_seconds = lab.journal.remember(
        ("baseline", key), tuple[list[Verdict], float], score_baseline
    )
    validation = lab.journal.remember(
        ("validation", key), Validation, partial(plan_validation, lab, seconds)
    )
    scoring_seconds *= _SCORING_MARGIN
    check_time(scoring_seconds + (validation.judgements + 1) * validation.seconds)
    trained_by = budget.end - budget.saving_seconds - scoring_seconds if budget else None
    model, scores = teach(lab, lessons, tokens, recipe, validation, trained_by)

    saving.save(checkpoint, model, tokens, folder)
    # What is scored is what a later command will load.
    written = load(str(folder), lab.vocabulary.input_format)
    deadline = budget.end if budget else None
    after = _score(lab, written, questions[: len(before)], deadline, "Scoring after")
    questions, before = questions[: len(after)], before[: len(after)]
    FinetuneResult(
        recipe=recipe,
        start=checkpoint.short_name,
        pretrained=checkpoint.pretrained or checkpoint.name,
        input_format=lab.vocabulary.input_format,
        names_database=lab.vocabulary.names_database,
        fingerprints=fingerprints,
        questions=len(examples),
        scores=scores,
        judged=len(validation.questions),
        before=summarise(before),
        after=summarise(after),
        change=lab.change(questions, before, after),
    ).write(folder / FINETUNE_FILE)


def _score(
    lab: Lab, checkpoint: Checkpoint, questions: list[int], deadline: float | None, title: str
) -> list[Verdict]:
    """Verdicts on the first of the questions: as many as there is time for, and at least a few."""

    def verdicts() -> Iterator[Verdict]:
        start, done = time.monotonic(), 0
        size = len(questions) if deadline is None else _FIRST_BATCH
        while batch := questions[done : done + size]:
            prompts = [lab.prompts[index] for index in batch]
            for index, ids, prompt in zip(
                batch, _answers(checkpoint, prompts), prompts, strict=True
            ):
                sql = unaided_sql(ids, prompt.schema, checkpoint.vocabulary)
                yield lab.scorer.score(lab.examples[index], sql)
            done += len(batch)
            if deadline is not None:
                now = time.monotonic()
                affordable = int((deadline - now) * done / (now - start))
                if affordable < min(_FIRST_BATCH, len(questions) - done):
                    return
                # Large batches are faster, but the pace so far only vouches for as many again.
                size = min(affordable, done)

    return list(track(verdicts(), title, len(questions)))


def _answers(checkpoint: Checkpoint, prompts: list[Prompt]) -> list[list[int]]:
    return [ids for _, ids in sorted(generate(checkpoint.model, prompts))]


def _usable(examples: list[Example]) -> list[Example]:
    """Without those whose query SQLite refuses."""
    faults: dict[Example, str] = {}
    for database, own in groupby(examples, lambda example: example.database):
        if database.exists():
            compiler = Compiler(Database(database).schema(), double_quoted_strings=True)
            faults |= {e: error for e in own if (error := compiler.error(e.query))}
    for example, first in list(faults.items())[:1]:
        message = (
            f"SQLite refuses {len(faults):,} of the {len(examples):,} training queries, which are "
            f"left out. The first is for {example.question!r}: {first}."
        )
        if len(faults) == len(set(examples)):
            raise CompressError(message)
        warnings.warn(message, CompressWarning, stacklevel=1)
    return [example for example in examples if example not in faults]
