import copy
import json

import pytest
import torch
from peft import PeftModel, PrefixTuningConfig, get_peft_model
from transformers import T5ForConditionalGeneration
from transformers.models.t5 import modeling_t5

from compress.data.serialise import Serialiser
from compress.errors import CompressError
from compress.model.checkpoints.loading import load
from compress.model.inference.generation import generate
from compress.model.masks import mask
from compress.records.cuts import Cut
from tests import tiny
from tests.model.test_checkpoint import assert_same_logits, first_question


@pytest.mark.parametrize("projection", [False, True])
def test_a_peft_prefix_equals_peft(projection, tmp_path):
    folder = tiny.saved("1.0", tmp_path)
    config = PrefixTuningConfig(
        task_type="SEQ_2_SEQ_LM", num_virtual_tokens=5, token_dim=48, prefix_projection=projection
    )
    torch.manual_seed(0)
    tuned = get_peft_model(T5ForConditionalGeneration.from_pretrained(folder), config)
    tuned.save_pretrained(tmp_path / "adapter")
    checkpoint = load(str(tmp_path / "adapter"))
    base = T5ForConditionalGeneration.from_pretrained(folder)
    reference = PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_same_logits(checkpoint, reference)
    assert checkpoint.fingerprint != load(str(folder)).fingerprint
    prompt, _ = first_question(checkpoint)
    expected = reference.generate(input_ids=torch.tensor([prompt.ids]), max_new_tokens=8)
    assert dict(generate(checkpoint.model, [prompt], 8))[0] == expected[0, 1:].tolist()


def test_a_unifiedskg_checkpoint_equals_t5_with_its_prefix_in_each_attention(tmp_path, monkeypatch):
    folder, prefix = tiny.saved("1.0", tmp_path), tiny.unifiedskg_prefix()
    reference = copy.deepcopy(tiny.original("1.0", tiny.ALL_TOKENS))
    backbone = {f"pretrain_model.{name}": w for name, w in reference.state_dict().items()}
    (folder / "model.safetensors").unlink()
    torch.save(backbone | prefix | {"input_tokens": torch.arange(5)}, folder / "pytorch_model.bin")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["Model"]}))
    names = {module: name for name, module in reference.named_modules()}

    def attend(module, query, key, value, mask, position_bias, **_):
        name = names[module]
        end = "_enc" if name.startswith("encoder") else "_dec" if "EncDec" in name else ""
        mlp = {key.removeprefix(f"control_trans{end}."): value for key, value in prefix.items()}
        hidden = (prefix[f"wte{end}.weight"] @ mlp["0.weight"].T + mlp["0.bias"]).tanh()
        every = (hidden @ mlp["2.weight"].T + mlp["2.bias"]).view(1, 5, 6, 4, 12)
        keys, values = every.permute(2, 0, 3, 1, 4).split(2)[int(name.split(".")[2])]
        scores = query @ key.mT + position_bias + (0 if mask is None else mask)
        weights = torch.cat([query @ keys.mT, scores], 3).softmax(3)
        return (weights @ torch.cat([values, value], 2)).transpose(1, 2), weights

    checkpoint = load(str(folder))
    reference.set_attn_implementation("eager")
    for stack in (reference.encoder, reference.decoder):
        stack.config._attn_implementation = "eager"
    monkeypatch.setattr(modeling_t5, "eager_attention_forward", attend)
    assert_same_logits(checkpoint, reference)
    schema = first_question(checkpoint)[0].schema
    text = Serialiser(schema, None, checkpoint.vocabulary).prompt("Why?").text
    assert text.startswith(f"Why? ; structured knowledge: | {schema.db_id} | ")


def test_a_cut_of_a_prefix_that_is_not_there_is_named():
    with pytest.raises(CompressError, match="has none"):
        mask(tiny.model("peft"), [Cut(module="encoder.self", layers=[0], keys="P")])
