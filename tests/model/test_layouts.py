"""Checkpoints in other layouts and with other tokenizers."""

import shutil

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from compress import Translator
from compress.data.dataset import load_split
from compress.data.serialise import serialise
from compress.errors import CompressError
from compress.export.bundle.writer import export
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.checkpoints.layout_detection import with_layout
from compress.model.checkpoints.loading import load
from compress.records.cuts import Plan
from compress.records.manifest import Manifest, Origin
from compress.records.templates import TEMPLATE_FILE, as_toml, template_of
from compress.training.draft_model import learn
from tests import tiny

EXAMPLES = load_split(tiny.DEMO_DATA)[::40]


def test_a_batch_whose_questions_come_last_equals_transformers(tmp_path):
    checkpoint = load(str(tiny.saved("1.1", tmp_path)), "create-table")
    prompts, answer = serialise(EXAMPLES, checkpoint.vocabulary), [7, 9, 1]
    batch = teacher_forced_batch(prompts, [answer] * len(prompts), 0)
    with torch.no_grad():
        logits = forward.logits(checkpoint.model, forward.force(checkpoint.model, *batch))
        for prompt, found in zip(prompts, logits.split(len(answer)), strict=True):
            ids = checkpoint.tokenizer(prompt.text, return_tensors="pt").input_ids
            expected = checkpoint.original(ids, labels=torch.tensor([answer])).logits[0]
            np.testing.assert_allclose(found, expected, atol=2e-3)


def test_a_layout_is_found_by_scoring_where_none_is_recorded(tmp_path, capsys):
    folder = shutil.copytree(tiny.DEMO_MODEL, tmp_path / "adapter")
    (folder / TEMPLATE_FILE).unlink()
    checkpoint = load(str(folder))
    assert not checkpoint.knows_layout
    assert with_layout(checkpoint, tiny.DEMO_DATA, "exact").vocabulary.input_format == "picard"
    assert "Input layout picard" in capsys.readouterr().err


def test_a_model_that_fits_no_layout_stops_with_the_scores(tmp_path):
    folder = tiny.saved("1.0", tmp_path)
    with pytest.raises(CompressError, match=r"(?s)no known input layout.*resdsql: \d+\.\d nats"):
        with_layout(load(str(folder)), tiny.DEMO_DATA, "exact")
    (folder / TEMPLATE_FILE).write_text(as_toml(template_of("juierror")))
    recorded = with_layout(load(str(folder)), tiny.DEMO_DATA, "exact")
    assert recorded.vocabulary.input_format == "juierror"


def test_a_byte_level_model_with_its_own_template_answers_as_in_transformers(tmp_path):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(tiny.byte_level_tokenizer()),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
    )
    tiny.original("1.1", len(tokenizer)).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    template = tmp_path / "mine.toml"
    template.write_text(as_toml(template_of("juierror")).replace("question:", "Q:"))
    checkpoint = load(str(tmp_path / "model"), template)
    vocabulary, bundle = checkpoint.vocabulary, tmp_path / "bundle"
    plan, origin = Plan(cuts=(), precision="fp32"), Origin(model="", fingerprint="")
    export(checkpoint.model, plan, origin, vocabulary, learn(EXAMPLES, vocabulary), [], bundle)
    template.unlink()
    assert "Q: {question}" in Manifest.of(bundle).input_format.input

    example = EXAMPLES[0]
    (prompt,) = serialise([example], vocabulary)
    ids = tokenizer(prompt.text, return_tensors="pt").input_ids
    expected = checkpoint.original.generate(ids, max_new_tokens=3)[0, 1:].tolist()
    answer = Translator(bundle).answer(example.question, example.database)
    assert answer.sql.startswith(vocabulary.decode(expected))
