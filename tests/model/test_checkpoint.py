import json
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import T5ForConditionalGeneration

from compress.data.dataset import load_split
from compress.data.sampling import sample
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.errors import CompressError
from compress.interventions.teacher_forcing import probabilities
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.checkpoints.loading import load
from compress.model.inference.generation import generate
from compress.records.cuts import Cut
from tests import tiny


def first_question(checkpoint, index=2):
    example = load_split(tiny.DEMO_DATA)[index]
    (prompt,) = serialise([example], checkpoint.vocabulary)
    return prompt, target(example.query, example.schema, checkpoint.vocabulary)


@torch.no_grad()
def assert_same_logits(checkpoint, reference):
    prompt, gold = first_question(checkpoint)
    found = forward.logits(
        checkpoint.model,
        forward.force(checkpoint.model, *teacher_forced_batch([prompt], [gold.ids], 0)),
    )
    expected = reference(
        input_ids=torch.tensor([prompt.ids]), labels=torch.tensor([gold.ids])
    ).logits
    torch.testing.assert_close(found, expected[0], atol=2e-3, rtol=0)


def test_the_demo_adapter_equals_peft(demo):
    base = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    assert_same_logits(demo, PeftModel.from_pretrained(base, tiny.DEMO_MODEL).merge_and_unload())


def test_flan_loads_by_its_hub_name():
    name = "google/flan-t5-small"
    checkpoint = load(name)
    assert checkpoint.model.unembedding is not checkpoint.model.embedding
    assert_same_logits(checkpoint, T5ForConditionalGeneration.from_pretrained(name))


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_a_saved_folder_equals_the_model_that_was_saved(kind, tmp_path):
    assert_same_logits(load(str(tiny.saved(kind, tmp_path))), tiny.original(kind, tiny.ALL_TOKENS))


def test_the_demo_model_gives_the_reference_answers(demo, spider_dir):
    examples = load_split(spider_dir)
    picked = sample(examples, 30)
    lines = (spider_dir.parent / "models/t5-small-spider/dev-outputs.txt").read_text().split("\n")
    answers = generate(demo.model, serialise([examples[i] for i in picked], demo.vocabulary))
    assert [demo.vocabulary.decode(ids) for _, ids in sorted(answers)] == [lines[i] for i in picked]


@torch.no_grad()
def test_confidence_is_the_least_likely_token_of_each_term(demo):
    prompt, gold = first_question(demo, 30)
    scores = demo.original(torch.tensor([prompt.ids]), labels=torch.tensor([gold.ids])).logits[0]
    probs = scores.softmax(1)[range(len(gold.ids)), gold.ids]
    right = scores.argmax(1) == torch.tensor(gold.ids)
    terms = [term for term in gold.terms if term.kind not in ("string", "number")]
    nothing = Cut(module="encoder.self", layers=[0], heads=[])
    found = probabilities(demo.model, [prompt], [gold], [(), (nothing,)])
    assert found.terms == [(0, term.kind, term.text) for term in terms]
    assert found.right[0] == [right[term.span].all() for term in terms]
    for term_probs in found.by_condition:  # The second is over the shortened vocabulary.
        expected = [float(probs[term.span].min()) for term in terms]
        assert term_probs == pytest.approx(expected, abs=1e-3)


def _edit_config(folder, **entries):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no model folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer"),
        (lambda folder: (folder / "model.safetensors").unlink(), "Cannot load"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "Cannot load"),
        (lambda folder: _edit_config(folder, model_type="bert"), "a bert model, not T5"),
        (lambda folder: _edit_config(folder, num_layers=5), "lacks weights"),
        (
            lambda folder: (folder / "adapter_config.json").write_text('{"peft_type": "IA3"}'),
            "Only LoRA",
        ),
    ],
)
def test_a_bad_checkpoint_is_named(damage, message, tmp_path):
    folder = tiny.saved("1.0", tmp_path)
    damage(folder)
    with pytest.raises(CompressError, match=message):
        load(str(folder))
