"""The steps of `compress finetune`: score the baseline, train, save, and score what was saved."""

import errno
import random
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.sampling import SEED
from compress.errors import CompressError
from compress.interventions.lab import SAMPLE, Lab
from compress.model.checkpoints import saving
from compress.model.checkpoints.added_tokens import with_comparison_tokens
from compress.model.checkpoints.loading import Checkpoint, load
from compress.records.run import Run
from compress.records.scores import Verdict
from compress.records.tuning import FINETUNE_FILE, FinetuneResult, Recipe
from compress.scoring.scorer import summarise
from compress.training.finetuning.budget import Budget
from compress.training.finetuning.dataset import FinetuneDataset, without_invalid_queries
from compress.training.finetuning.scoring import score_until
from compress.training.finetuning.sft import CHECKPOINT_SUFFIX, train_on_dataset
from compress.training.finetuning.validation import Validation, plan_validation

_SCORING_MARGIN = 1.2
"""The tuned model's answers may be longer."""
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STAGED, _READY = "staged", "ready"
"""Working folders. The model is written to the first, which becomes the second once it is whole."""


def finetune(
    start: Checkpoint, data: Path, out: Path, recipe: Recipe, budget: Budget | None = None
) -> FinetuneResult:
    """Tunes `start` into the folder `out`, or finishes a run that was interrupted there.

    Without a `budget`, a recipe's minutes are counted from this call.
    """
    if recipe.minutes and not budget:
        budget = Budget(recipe.minutes, time.monotonic())
    run = Run(out)
    if out.is_file() or (any(out.glob("[!.]*")) and not _has_model(out)):
        raise CompressError(f"{out} is not an empty folder. Name a new one.")
    examples = without_invalid_queries(load_split(data, "train"))
    checkpoint, added_tokens = with_comparison_tokens(start)
    lab = Lab(checkpoint, data, run.work, SAMPLE, recipe.matching)
    lab.check_halves()
    fingerprints = (start.fingerprint, lab.training_fingerprint, lab.subject.data_fingerprint)
    with run.locked():
        if not _has_model(out):
            _stage(out, partial(_tune, lab, examples, added_tokens, recipe, fingerprints, budget))
        _publish(out)
    result = FinetuneResult.read(out / FINETUNE_FILE)
    shutil.rmtree(run.work)
    requested = (recipe, fingerprints, start.vocabulary.input_format)
    if (result.recipe, result.fingerprints, result.input_format) != requested:
        raise CompressError(
            f"{out} holds a model that was tuned in another way. Name a new folder."
        )
    return result


def _tune(
    lab: Lab,
    examples: list[Example],
    added_tokens: list[int],
    recipe: Recipe,
    fingerprints: tuple[str, ...],
    budget: Budget | None,
    folder: Path,
) -> None:
    """Writes the tuned model to `folder`, with its scores on the held-out half."""
    checkpoint, key = lab.checkpoint, (recipe, lab.training_fingerprint)
    # A run that has trained goes on with whatever time it has.
    resuming = any(lab.journal.folder.glob(f"*{CHECKPOINT_SUFFIX}"))

    def check_time(scoring_seconds: float = 0.0) -> None:
        if budget and not resuming:
            budget.check(scoring_seconds)

    check_time()
    dataset = FinetuneDataset(examples, lab.vocabulary, recipe.matching)
    check_time()
    allowance = budget.scoring_allowance() if budget else None
    questions = lab.sample(lab.held_out)
    # Time may end the scoring anywhere, so each beginning of the list must be a fair sample.
    random.Random(SEED).shuffle(questions)

    # Both depend on the clock, and a resumed run must compare with the same questions.
    before, baseline_seconds = lab.journal.remember(
        ("baseline", key),
        tuple[list[Verdict], float],
        partial(_score_baseline, lab, questions, allowance),
    )
    validation = lab.journal.remember(
        ("validation", key), Validation, partial(plan_validation, lab, allowance)
    )
    scoring_seconds = baseline_seconds * _SCORING_MARGIN
    check_time(scoring_seconds + validation.total_seconds)
    trained_by = budget.training_deadline(scoring_seconds) if budget else None
    model, scores = train_on_dataset(lab, dataset, added_tokens, recipe, validation, trained_by)

    saving.save(checkpoint, model, added_tokens, folder)
    # What is scored is what a later command will load.
    saved = load(str(folder), lab.vocabulary.input_format)
    scored_by = budget.end if budget else None
    after = score_until(scored_by, lab, saved, questions[: len(before)], "Scoring after")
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


def _score_baseline(
    lab: Lab, questions: list[int], seconds: float | None
) -> tuple[list[Verdict], float]:
    """Scores the model before tuning, and gives the seconds that it took as well."""
    started = time.monotonic()
    deadline = None if seconds is None else started + seconds
    verdicts = score_until(deadline, lab, lab.checkpoint, questions, "Scoring before")
    return verdicts, time.monotonic() - started


def _has_model(out: Path) -> bool:
    """Whether a run has written its model, be that published or only ready."""
    return (out / FINETUNE_FILE).exists() or (Run(out).work / _READY).exists()


def _stage(out: Path, write_model: Callable[[Path], None]) -> None:
    """Has the model written to a working folder, and marks that as ready."""
    work = Run(out).work
    staged = work / _STAGED
    shutil.rmtree(staged, ignore_errors=True)
    try:
        write_model(staged)
    except OSError as error:
        shutil.rmtree(staged, ignore_errors=True)
        if error.errno not in _NO_SPACE:
            raise
        raise CompressError(
            f"Cannot write to {out}: {error.strerror}. Make room, and run the same command to "
            "resume."
        ) from error
    staged.rename(work / _READY)


def _publish(out: Path) -> None:
    """Moves the ready files to `out`. The config comes last, so that half a folder never loads."""
    ready = Run(out).work / _READY
    for file in sorted(ready.glob("*"), key=lambda file: file.name in saving.CONFIGS):
        file.rename(out / file.name)
