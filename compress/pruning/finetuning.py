"""From a model and labelled questions to a tuned model, checked on the held-out half."""

import shutil
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.terms import target
from compress.errors import CompressError, CompressWarning
from compress.model import forward, saving
from compress.model.batches import Batch, expected, forced
from compress.model.checkpoint import Checkpoint, load
from compress.model.lab import SAMPLE, Lab
from compress.model.signs import with_signs
from compress.model.t5 import T5
from compress.pruning.lessons import ROUND, Lessons, Pair
from compress.pruning.training import Batches, Schedule, train
from compress.pruning.tunable import LowRank, Prefix, Tunable, Whole, trained
from compress.records.run import Run
from compress.records.tuning import TUNING, Method, Recipe, Tuning
from compress.scoring.sandbox import compiler
from compress.scoring.scorer import summarise

_METHODS: dict[Method, tuple[Callable[[T5, Sequence[int]], Tunable], float]] = {
    "lora": (LowRank, 6e-3),
    "full": (Whole, 4e-3),
    "prefix": (Prefix, 1e-1),
}
"""With each one's rate."""
_EPOCHS, _LEAST_INPUTS = 9, 1000
_TOKENS, _RIVALS = 2400, 16
_ALIGNING = 0.25
"""Its share of the whole length."""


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
    lessons = Lessons(examples, lab.vocabulary, recipe.matching)
    kind, rate = _METHODS[recipe.method]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = kind(lab.model, tokens)

    def teach(
        title: str,
        pairs: Callable[[int], list[Pair]],
        share: float,
        judge: Callable[[T5], float] | None = None,
    ) -> list[tuple[int, float]]:
        def batches(number: int) -> list[Batch]:
            return forced(pairs(number), lab.model.start, _TOKENS // (4 if lessons.few else 1))

        if recipe.minutes:
            length = max(round(60 * recipe.minutes * share), 1)
        else:
            inputs = max(_EPOCHS * len(examples), _LEAST_INPUTS) * share / labelled
            length = Batches(len(batches(0)) * inputs / ROUND)
        path = lab.journal.path((title, recipe, fingerprints), ".checkpoint")
        schedule = Schedule(length, title, path, recipe.rate or rate, fall=0.7)
        return train(weights, _loss, batches, schedule, judge).scores

    labelled = 1 - _ALIGNING * recipe.align
    if recipe.align:
        teach("Aligning headers", lessons.alignments, _ALIGNING)
    scores = teach("Fine-tuning", lessons.questions, labelled, _judge(lab))
    saving.save(checkpoint, trained(weights), tokens, folder)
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


def _loss(model: T5, batch: Batch) -> Tensor:
    """Gradients through the whole output layer would take a fifth of the time. So the softmax runs
    over the gold tokens, and those that are likeliest at any of the batch's places."""
    states, gold = forward.force(model, *batch), expected(model, batch)
    with torch.no_grad():
        likeliest = forward.logits(model, states).topk(_RIVALS, sorted=False).indices
    rivals = torch.cat([gold, likeliest.flatten()]).unique()
    logits = forward.logits(model, states, model.unembedding[rivals])
    return F.cross_entropy(logits, torch.searchsorted(rivals, gold))


def _judge(lab: Lab) -> Callable[[T5], float]:
    """The mean of two shares, with teacher forcing: the tokens and the whole queries that are
    right. The loss would not do, since it rises while accuracy still does."""
    chosen = [(lab.prompts[index], lab.examples[index]) for index in lab.sample(lab.choosing)]
    pairs = [(prompt, target(e.query, e.schema, lab.vocabulary).ids) for prompt, e in chosen]
    return partial(_score, forced(pairs, lab.model.start))


def _score(batches: list[Batch], model: T5) -> float:
    right: list[Tensor] = []
    for batch in batches:
        chosen = forward.logits(model, forward.force(model, *batch)).argmax(1)
        right += batch[1].split(chosen == expected(model, batch))
    shares = torch.cat(right).float().mean() + torch.stack([*map(torch.all, right)]).float().mean()
    return round(50 * float(shares), 2)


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
