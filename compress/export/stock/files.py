"""A transformers model's files, written so that transformers 4 and 5 both read them."""

import json
import shutil
from pathlib import Path
from typing import Any

from compress.model.checkpoints.loading import Checkpoint
from compress.model.checkpoints.saving import save_tokenizer
from compress.records.templates import TEMPLATE_FILE, as_toml


def save_model(hf_model: Any, source: Checkpoint, folder: Path) -> None:
    """Writes a `T5ForConditionalGeneration`, with the tokenizer and the layout of `source`."""
    hf_model.save_pretrained(folder)
    save_configuration(hf_model, source, folder)
    # safetensors makes files that only their owner can read. Python's have the umask's mode.
    for weights_file in folder.glob("*.safetensors"):
        shutil.copymode(folder / TEMPLATE_FILE, weights_file)


def save_configuration(hf_model: Any, source: Checkpoint, folder: Path) -> None:
    """Writes all of those files but the weights."""
    hf_model.config.save_pretrained(folder)
    hf_model.generation_config.save_pretrained(folder)
    save_tokenizer(source.tokenizer, folder)
    (folder / TEMPLATE_FILE).write_text(as_toml(source.vocabulary.template), encoding="utf-8")
    # transformers 5 writes these two in ways that version 4, which optimum needs, misreads.
    _update_json(folder / "config.json", tie_word_embeddings=hf_model.config.scale_decoder_outputs)
    _update_json(folder / "tokenizer_config.json", extra_special_tokens={})


def _update_json(path: Path, **entries: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | entries, indent=1))
