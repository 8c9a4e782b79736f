import copy
import json
import shutil

import pytest
import torch
from huggingface_hub import hf_hub_download
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import T5ForConditionalGeneration

from compress.data.dataset import load_split
from compress.data.sampling import sample
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.errors import CompressError
from compress.interventions.teacher_forcing import probabilities
from compress.model import forward
from compress.model.batches import teacher_forced_batch
from compress.model.checkpoints import conversion
from compress.model.checkpoints.loading import load
from compress.model.inference.generation import generate
from compress.records.cuts import Cut
from tests import tiny
from tests.export.bundles import graphs_of, onnx_logits, torch_logits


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
        (lambda folder: _edit_config(folder, dense_act_fn="silu"), "layers are silu"),
        (lambda folder: _edit_config(folder, tokenizer_class="ByT5Tokenizer"), "reads bytes"),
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


@pytest.mark.parametrize("activation", ["gelu", "silu", "relu"])
def test_the_gate_is_the_one_that_transformers_takes(activation, tmp_path):
    folder = tiny.saved("1.1", tmp_path)
    _edit_config(folder, dense_act_fn=activation)
    checkpoint, prompt = load(str(folder)), tiny.prompt(20, 5)
    assert_same_logits(checkpoint, T5ForConditionalGeneration.from_pretrained(folder))
    exported = onnx_logits(graphs_of(checkpoint.model, tmp_path), prompt)
    assert exported == pytest.approx(torch_logits(checkpoint.model, prompt), abs=1e-4)


def test_a_model_that_we_would_compute_otherwise_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(conversion._ACTIVATIONS, "gated-gelu_new", "gated-relu")
    with pytest.raises(CompressError, match="logits differ"):
        load(str(tiny.saved("1.1", tmp_path)))


def lora_on(targets, kind, parent):
    """Saves an adapter with random factors. Returns its folder, and PEFT's model of it."""
    folder = str(tiny.saved(kind, parent))
    config = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=targets, init_lora_weights=False)
    tuned = get_peft_model(T5ForConditionalGeneration.from_pretrained(folder), config).eval()
    tuned.save_pretrained(parent / "adapter", save_embedding_layers=False)
    return str(parent / "adapter"), tuned


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("table", ["lm_head", "shared"])
def test_lora_on_one_tied_table_leaves_the_others_alone(table, kind, tmp_path):
    folder, tuned = lora_on(["q", table], kind, tmp_path)
    assert_same_logits(load(folder), tuned)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_lora_that_gives_each_stack_its_own_embeddings_is_refused(tmp_path):
    folder, _ = lora_on(["embed_tokens"], "1.0", tmp_path)
    with pytest.raises(CompressError, match="different embeddings"):
        load(folder)


def test_sharded_half_precision_weights_and_a_list_of_end_tokens(tmp_path):
    folder = tiny.saved("1.1", tmp_path)
    (folder / "model.safetensors").unlink()
    half = copy.deepcopy(tiny.original("1.1", tiny.ALL_TOKENS)).bfloat16()
    half.save_pretrained(folder, max_shard_size="2MB")
    _edit_config(folder, eos_token_id=[2, 1])
    checkpoint = load(str(folder))
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert checkpoint.model.end == 1
    assert_same_logits(checkpoint, half.float())


def test_a_sentencepiece_model_alone_is_a_tokenizer(tmp_path):
    folder = tiny.saved("1.0", tmp_path)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    (folder / "added_tokens.json").write_text('{" <=": 32100, " <": 32101}')
    shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), folder)
    vocabulary, sql = load(str(folder)).vocabulary, "select name from singer where age <= 30"
    assert vocabulary.encode("How many singers?") == tiny.vocabulary().encode("How many singers?")
    assert vocabulary.decode(vocabulary.encode(sql)) == sql
