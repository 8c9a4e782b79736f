import csv
import json
import os
import resource
import shutil
import stat
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoTokenizer, T5ForConditionalGeneration

from compress import CompressWarning, Translator
from compress.bench import backends
from compress.data.dataset import load_split
from compress.data.sql_text import model_style
from compress.data.terms import target
from compress.data.tokens import Vocabulary
from compress.db.database import Database
from compress.db.sqlite.queries import Compiler
from compress.errors import CompressError
from compress.model.checkpoints import saving
from compress.model.checkpoints.added_tokens import with_comparison_tokens
from compress.model.checkpoints.loading import load
from compress.records.analysis import Analysis
from compress.records.cuts import Decoding
from compress.records.manifest import Manifest
from compress.records.prune_result import PruneResult
from compress.records.tuning import FinetuneResult, Recipe
from compress.runtime.engine import Engine
from compress.training import loop
from compress.training.finetuning import budget, dataset, sft
from compress.training.finetuning.dataset import FinetuneDataset
from compress.training.finetuning.run import finetune
from compress.training.trainable import FullFinetune, LowRank, Prefix, trained
from tests import tiny
from tests.export.bundles import torch_logits
from tests.model.test_checkpoint import assert_same_logits

TRAINING = load_split(tiny.FERRIES, "train")
PROMPT, ANSWER = tiny.prompt(12, 4), [5, 32100, 32101, 1]


def plain(kind, parent):
    """With T5's own tokenizer, which has no `<`."""
    folder = tiny.saved(kind, parent)
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder)
    return folder


def perturbed(kind, model, tokens):
    torch.manual_seed(0)
    weights = kind(model, tokens)
    for parameter in weights.parameters:
        parameter.data += 0.1 * torch.randn(parameter.shape)
    return trained(weights)


@pytest.fixture
def data(tmp_path):
    """Questions in capitals, which the demo model has never been asked for."""
    folder = tmp_path / "data"
    folder.mkdir()
    shutil.copy(tiny.LIBRARY, folder)
    schema = load_split(tiny.DEMO_DATA)[0].schema
    names = [(t.name, c) for t in schema.tables for c in t.columns][:18]
    with (folder / "questions.csv").open("w") as file:
        rows = [(f"Shout the {c} of each {t}.", f"SELECT upper({c}) FROM {t}") for t, c in names]
        csv.writer(file).writerows([("question", "sql"), *rows])
    return folder


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("first", [FullFinetune, LowRank, Prefix])
def test_what_was_trained_is_what_loads_and_it_can_be_tuned_again(kind, first, tmp_path):
    folder = plain(kind, tmp_path)
    for number, method in enumerate((first, LowRank)):
        start, tokens = with_comparison_tokens(load(str(folder)))
        assert tokens == ([] if number else [32100, 32101])
        tuned, folder = perturbed(method, start.model, tokens), tmp_path / str(number)
        saving.save(start, tuned, tokens, folder)
        expected = torch_logits(tuned, PROMPT, ANSWER)
        assert not np.allclose(expected, torch_logits(start.model, PROMPT, ANSWER), atol=0.01)
        np.testing.assert_allclose(
            torch_logits(load(str(folder)).model, PROMPT, ANSWER), expected, atol=1e-3
        )


def test_peft_loads_the_adapter_and_its_tokens_are_the_demos(tmp_path):
    start, tokens = with_comparison_tokens(load(str(base := plain("1.0", tmp_path))))
    saving.save(start, perturbed(LowRank, start.model, tokens), tokens, tmp_path / "adapter")
    ours = load(str(tmp_path / "adapter"))
    model = T5ForConditionalGeneration.from_pretrained(base)
    assert_same_logits(ours, PeftModel.from_pretrained(model, tmp_path / "adapter"))
    ids = ours.vocabulary.encode(text := "a <= 1 and b < 2")
    assert (ids, ours.vocabulary.decode(ids)) == (tiny.vocabulary().encode(text), text)


def test_sql_as_people_type_it_becomes_what_t5_can_write():
    typed = "SELECT a -- it's first\nFROM t /* all */ WHERE a<3 AND b<='--x';"
    vocabulary = tiny.vocabulary()
    written = vocabulary.decode(vocabulary.encode(model_style(typed)))
    assert written.replace(" ", "") == "selectafromtwherea<3andb<='--x'"


def test_an_epoch_has_each_question_once(monkeypatch):
    monkeypatch.setattr(dataset, "_FEW_QUESTIONS", 0)
    pairs = FinetuneDataset(TRAINING, tiny.vocabulary(), "exact").questions(0)[: len(TRAINING)]
    assert sorted(prompt.question for prompt, _ in pairs) == sorted(e.question for e in TRAINING)


def test_few_questions_get_other_values_in_the_same_schema():
    vocabulary, schema = tiny.vocabulary(), TRAINING[0].schema
    pairs = FinetuneDataset(TRAINING, vocabulary, "exact").questions(0)
    new = [pair for pair in pairs if pair[0].question not in {e.question for e in TRAINING}]
    assert len(new) > 40
    for prompt, ids in new:
        assert set(prompt.schema.tables) <= set(schema.tables)
        assert not Compiler(schema).error(vocabulary.decode(ids))


def test_long_inputs_lose_only_unused_tables(spider_dir, monkeypatch):
    monkeypatch.setattr(dataset, "_FEW_QUESTIONS", 0)
    vocabulary, examples = tiny.vocabulary(), load_split(spider_dir, "train")[::40]
    asked = {example.question: example for example in examples}
    pairs = FinetuneDataset(examples, vocabulary, "none").questions(0)
    assert np.median([len(prompt.ids) for prompt, _ in pairs]) <= 176
    for prompt, _ in pairs:
        terms = target(
            asked[prompt.question].query, asked[prompt.question].schema, vocabulary
        ).terms
        shown = {table.name.lower() for table in prompt.schema.tables}
        assert {term.text for term in terms if term.kind == "table"} <= shown


def test_an_alignment_is_true_of_a_row_and_its_input_does_not_give_it_away():
    vocabulary = tiny.vocabulary()
    for prompt, ids in FinetuneDataset(TRAINING, vocabulary, "exact").alignments(0)[:60]:
        assert not prompt.values
        assert Database(TRAINING[0].database).run(f"select * {vocabulary.decode(ids)}").rows


@pytest.mark.parametrize("method", ["lora", "full", "prefix"])
def test_each_method_learns_from_a_plain_model_and_resumes(
    method, data, tmp_path, compress, monkeypatch
):
    monkeypatch.setattr(sft, "_MIN_INPUTS", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    out, loss, losses = tmp_path / "out", sft._loss, []
    arguments = ("finetune", "--model", plain("1.0", tmp_path), "--data", data, "--out", out)
    arguments += ("--method", method, "--input-format", "unifiedskg")

    def interrupted(model, batch):
        losses.append(loss(model, batch))
        if len(losses) == 3:
            raise KeyboardInterrupt
        return losses[-1]

    monkeypatch.setattr(sft, "_loss", interrupted)
    assert compress(*arguments)[0] == 130
    status, printed = compress(*arguments)
    steps = FinetuneResult.read(out / "finetune.json").scores[-1][0]
    assert (status, len(losses)) == (0, steps + 1)
    assert losses[-1] < losses[0]
    assert load(str(out)).vocabulary.input_format == "unifiedskg"
    assert compress(*arguments) == (0, printed)
    assert "tuned in another way" in compress(*arguments, "--align")[0]
    assert (len(losses), (out / ".work").exists()) == (steps + 1, False)


@contextmanager
def files_limited_to(size):
    """Larger writes fail in the system, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("method", ["lora", "full"], ids=["at the tokenizer", "at the weights"])
def test_a_full_disk_is_one_line_and_loses_no_training(
    method, data, tmp_path, compress, monkeypatch
):
    monkeypatch.setattr(sft, "_MIN_INPUTS", 0)
    out, save = tmp_path / "out", saving.save
    arguments = ("finetune", "--model", tiny.saved("1.0", tmp_path), "--data", data, "--out", out)
    arguments += ("--method", method, "--minutes", 0.25)
    monkeypatch.setattr(budget, "_EXIT_SECONDS", 12)
    monkeypatch.setattr(budget, "_MIN_TRAINING_SECONDS", -60)

    def save_without_room(*given):
        with files_limited_to(1_000_000):
            save(*given)

    with monkeypatch.context() as patch:
        patch.setattr(saving, "save", save_without_room)
        message, _ = compress(*arguments)
    assert message == (
        f"Error: Cannot write to {out}: File too large. Make room, and run the same command to "
        "resume."
    )
    monkeypatch.setattr(sft, "_loss", lambda *_: pytest.fail("It trained again."))
    assert compress(*arguments)[0] == 0


@pytest.mark.parametrize("method", [FullFinetune, LowRank, Prefix])
def test_saved_files_have_the_mode_of_the_umask(method, tmp_path):
    start, folder = load(str(tiny.saved("1.0", tmp_path))), tmp_path / "out"
    umask = os.umask(0o027)
    try:
        saving.save(start, perturbed(method, start.model, []), [], folder)
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o640}


def test_minutes_bound_everything_however_many_questions_there_are(data, tmp_path):
    with (data / "questions.csv").open("w") as file:
        splits = ["train"] * 20 + ["dev"] * 600
        rows = [(f"What is {n}?", f"SELECT {n}", split) for n, split in enumerate(splits)]
        csv.writer(file).writerows([("question", "sql", "split"), *rows])
    start, out = load(str(tiny.saved("1.0", tmp_path))), tmp_path / "out"
    with pytest.raises(CompressError, match=r"0.05 leaves no time to train.* Give 1 or more"):
        finetune(start, data, out, Recipe(minutes=0.05))

    started = time.monotonic()
    tuning = finetune(start, data, out, Recipe(minutes=0.25, align=True))
    assert 10 < time.monotonic() - started < 17
    assert 4 <= tuning.before.questions == tuning.after.questions < 200
    assert tuning.scores[-1][0] > 1

    earlier = tuning.model_dump_json(exclude={"judged"})
    assert FinetuneResult.model_validate_json(earlier).judged is None


def test_bad_input_is_named(data, tmp_path, compress):
    arguments = ("finetune", "--model", tiny.saved("1.0", tmp_path), "--data", data, "--out")
    assert "not an empty folder" in compress(*arguments, data)[0]
    arguments += (tmp_path / "out",)
    assert "--minutes" in compress(*arguments, "--minutes", "nan")[0]
    assert "also cover loading" in compress(*arguments, "--minutes", "0.1")[0]
    assert "forbids" in compress(*arguments, "--align", "--no-values")[0]
    (data / "questions.csv").write_text(
        "question,sql\n" + "".join(f"Why?,SELECT a{n}\n" for n in range(9))
    )
    assert "no such column" in compress(*arguments)[0]


def test_from_a_users_questions_to_a_bundle_of_a_model_that_names_its_database(
    demo, data, tmp_path, compress, monkeypatch
):
    """Tuning also teaches it the `db_id |` of PICARD's checkpoints."""
    naming = Vocabulary(demo.vocabulary.definition, names_database=True)
    monkeypatch.setattr(sft, "_MIN_INPUTS", 200)
    monkeypatch.setattr(sft, "_BATCH_TOKENS", 1200)
    monkeypatch.setattr(backends, "blocked_by_prefix", lambda _: {"transformers": "It is slow."})
    model, run = tmp_path / "model", tmp_path / "run"
    recipe = Recipe()
    tuning = finetune(replace(demo, vocabulary=naming), data, model, recipe)
    assert (tuning.before.execution, tuning.after.execution >= 50) == (0, True)

    bare = shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("finetune.json"))
    assert load(str(bare)).vocabulary.names_database
    assert not demo.vocabulary.names_database

    with pytest.warns(CompressWarning, match="too few"):
        status, _ = compress(
            "analyze", "--model", model, "--data", data, "--out", run, "--studies", "fusion"
        )
    baseline = Analysis.read(run / "analysis.json").studies["fusion"].rows[0]
    assert (status, baseline.whole.confidence["syntax"] > 0.8) == (0, True)
    (tmp_path / "plan.json").write_text(json.dumps({"cuts": []}))
    assert (
        compress("prune", run, "--plan", tmp_path / "plan.json", "--constrained", "--budget", 50)[0]
        == 0
    )
    manifest = Manifest.of(run / "bundle")
    assert manifest.names_database
    assert (
        manifest.decoding
        == PruneResult.read(run / "prune.json").decoding
        == Decoding(constrained=True)
    )

    question, database = "Shout the title of each book.", data / "library.sqlite"
    assert (
        Translator(run / "bundle").translate(question, database) == "select upper(title) from book"
    )
    greedy = Engine(run / "bundle", 1)._job(question, database, None).greedy
    greedy.begin(None)
    assert naming.decode(greedy.tree.tokens).startswith("library | select")
