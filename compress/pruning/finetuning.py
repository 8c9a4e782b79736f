"""From a model and labelled questions to a tuned model, checked on the held-out half."""

import shutil
import warnings
from itertools import groupby
from pathlib import Path

from compress.data.dataset import load_split
from compress.data.example import Example
from compress.errors import CompressError, CompressWarning
from compress.model import saving
from compress.model.checkpoint import Checkpoint, load
from compress.model.lab import SAMPLE, Lab
from compress.model.signs import with_signs
from compress.pruning.teaching import teach
from compress.records.run import Run
from compress.records.tuning import TUNING, Recipe, Tuning
from compress.scoring.sandbox import compiler
from compress.scoring.scorer import summarise


def finetune(start: Checkpoint, data: Path, out: Path, recipe: Recipe) -> Tuning:
    run = Run(out)
    ready = run.work / "ready"
    if out.is_file() or (
        any(out.glob("[!.]*")) and not (out / TUNING).exists() and not ready.exists()
    ):
        raise CompressError(f"{out} is not an empty folder. Name a new one.")
    examples, (checkpoint, tokens) = _usable(load_split(data, "train")), with_signs(start)
    lab = Lab(checkpoint, data, run.work, SAMPLE, recipe.matching)
    if not lab.choosing or not lab.held_out:
        raise CompressError("The dev split has one gold query only, so nothing can be held out.")
    fingerprints = (start.fingerprint, lab.training_fingerprint, lab.subject.data_fingerprint)
    with run.locked():
        if not ready.exists() and not (out / TUNING).exists():
            staged = run.work / "staged"
            shutil.rmtree(staged, ignore_errors=True)
            _tune(lab, examples, tokens, recipe, fingerprints, staged)
            staged.rename(ready)
        # A model's config comes last, so that half a folder never loads.
        for file in sorted(ready.glob("*"), key=lambda own: own.name in saving.CONFIGS):
            file.rename(out / file.name)
    done, asked = Tuning.read(out / TUNING), (recipe, fingerprints, start.vocabulary.input_format)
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
) -> None:
    questions, checkpoint = lab.sample(lab.held_out), lab.checkpoint
    before = lab.score(questions, lab.answers((), questions))
    model, scores = teach(lab, examples, tokens, recipe)
    saving.save(checkpoint, model, tokens, folder)
    # What is scored is what a later command will load.
    written = load(str(folder), lab.vocabulary.input_format)
    tuned = Lab(written, lab.data, lab.journal.folder, SAMPLE, recipe.matching)
    after = lab.score(questions, tuned.answers((), questions))
    Tuning(
        recipe=recipe,
        start=checkpoint.name,
        pretrained=checkpoint.pretrained or checkpoint.name,
        input_format=lab.vocabulary.input_format,
        names_database=lab.vocabulary.names_database,
        fingerprints=fingerprints,
        questions=len(examples),
        scores=scores,
        before=summarise(before),
        after=summarise(after),
        change=lab.change(questions, before, after),
    ).write(folder / TUNING)


def _usable(examples: list[Example]) -> list[Example]:
    """Without those whose query SQLite refuses."""
    faults: dict[Example, str] = {}
    for database, own in groupby(examples, lambda example: example.database):
        if database.exists():
            with compiler(database) as fault:
                faults |= {example: found for example in own if (found := fault(example.query))}
    for example, first in list(faults.items())[:1]:
        message = (
            f"SQLite refuses {len(faults):,} of the {len(examples):,} training queries, which are "
            f"left out. The first is for {example.question!r}: {first}."
        )
        if len(faults) == len(set(examples)):
            raise CompressError(message)
        warnings.warn(message, CompressWarning, stacklevel=1)
    return [example for example in examples if example not in faults]
