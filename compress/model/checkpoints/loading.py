"""A transformers T5, a PEFT adapter for one or a UnifiedSKG checkpoint, read into our layout."""

import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers.modeling_utils import load_state_dict
from transformers.utils import cached_file

from compress.data.serialise import Serialiser
from compress.data.sql_text import without_database_name
from compress.data.tokens import Vocabulary
from compress.db.schema import Schema, Table
from compress.errors import CompressError
from compress.model import device
from compress.model.checkpoints import prefixes
from compress.model.checkpoints.agreement import check_agreement, library_logits
from compress.model.checkpoints.conversion import convert
from compress.model.inference.generation import generate
from compress.model.t5 import T5
from compress.records.base import read_json
from compress.records.templates import TEMPLATE_FILE, InputFormat, InputTemplate, find_format
from compress.records.tuning import FINETUNE_FILE, FinetuneResult

_PROBE_TOKENS = 12
"""Enough of an answer to show whether it begins with the database's name."""


@dataclass(frozen=True)
class Checkpoint:
    """A loaded model with its tokenizer, in our layout and in transformers'."""

    name: str
    """A hub name, or a folder's absolute path."""
    model: T5
    vocabulary: Vocabulary
    original: Any
    """The transformers model, with any adapter merged."""
    tokenizer: Any
    pretrained: str | None = None
    """The model that it was tuned from, where the checkpoint names one."""
    plain: bool = False
    """Whether transformers loads all of it, with no adapter and no prefix."""
    knows_layout: bool = True
    """Whether its files or its user gave the input layout. If not, it has PICARD's for now."""

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def short_name(self) -> str:
        """The hub name, or the folder's name without its path."""
        return Path(self.name).name if self.is_local else self.name

    @property
    def public_pretrained(self) -> str | None:
        """The model that it was tuned from, unless that is known by a path."""
        is_path = self.pretrained and Path(self.pretrained).exists()
        return None if is_path or str(self.pretrained).count("/") > 1 else self.pretrained

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the tokenizer and the weights, by which stored results know their model."""
        digest = sha256(self.vocabulary.definition.encode())
        for weight in self.original.parameters():
            digest.update(weight.detach().contiguous().numpy().data)
        for sub in self.model.sublayers:
            if sub.prefix is not None:
                digest.update(sub.prefix.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]


def load(name: str, layout: str | Path | InputTemplate | None = None) -> Checkpoint:
    """Loads a folder or a hub model. A `layout`'s name or file overrides the checkpoint's own."""
    input_format = None if layout is None else find_format(layout)
    if Path(name).is_dir():
        name = str(Path(name).resolve())
    elif Path(name).exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise CompressError(f"There is no model folder at {name}.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with torch.device("cpu"):
            weights = _load_weights(name)
            original = weights.original
            backbone = convert(original)
            model = weights.attach_prefix(backbone)
            check_agreement(name, model if weights.logits_have_prefix else backbone, weights.logits)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            weights.tokenizer_source, trust_remote_code=False
        )
    except (OSError, ValueError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        reason = str(error).strip().splitlines()[0]
        raise CompressError(f"Cannot load the model {name}: {reason}") from error
    input_format = input_format or weights.input_format
    vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str(), input_format or "picard")
    if vocabulary.size > original.config.vocab_size:
        raise CompressError(
            f"The tokenizer of {name} has {vocabulary.size:,} tokens, "
            f"and its model only {original.config.vocab_size:,}."
        )
    if isinstance(original.config.eos_token_id, list):
        model = replace(model, end=vocabulary.end)
    model = model.to(device.current())
    vocabulary.names_database = weights.names_database or names_database(model, vocabulary)
    plain = not weights.adapted and not model.shape.prefixed
    return Checkpoint(
        name, model, vocabulary, original, tokenizer, weights.pretrained, plain, bool(input_format)
    )


def names_database(model: T5, vocabulary: Vocabulary) -> bool:
    """Whether the model's answers begin with the database's name. No config says, so it is run."""
    if "{database}" not in vocabulary.template.input or vocabulary.template.output.form != "sql":
        return False
    schema = Schema("shop", (Table("product", ("name", "price")),))
    prompt = Serialiser(schema, None, vocabulary).prompt("How many products are there?")
    [(_, ids)] = generate(model, [prompt], _PROBE_TOKENS)
    answer = vocabulary.decode(ids)
    return without_database_name(answer) != answer


def _find_file(name: str, *files: str) -> str | None:
    """Returns the local path of the first of those files that the checkpoint has."""
    for file in files:
        if path := cached_file(name, file, _raise_exceptions_for_missing_entries=False):
            return path
    return None


@dataclass(frozen=True)
class _Weights:
    """What a checkpoint's files hold, before conversion."""

    original: Any
    logits: Tensor
    """What transformers, or PEFT before any merge, computes on the input of `check_agreement`."""
    tokenizer_source: str
    """The folder or hub name that has the tokenizer."""
    pretrained: str | None = None
    attach_prefix: Callable[[T5], T5] = lambda model: model
    input_format: InputFormat | None = None
    adapted: bool = False
    logits_have_prefix: bool = False
    """transformers' own T5 has no place for a prefix."""
    names_database: bool = False


def _load_weights(name: str) -> _Weights:
    """Loads the weights, with what their folder records of them: a template, or `finetune`'s."""
    weights = _load_files(name)
    if finetune_file := _find_file(name, FINETUNE_FILE):
        tuning = FinetuneResult.read(Path(finetune_file))
        weights = replace(
            weights,
            pretrained=tuning.pretrained,
            input_format=tuning.input_format,
            names_database=tuning.names_database,
        )
    if template_file := _find_file(name, TEMPLATE_FILE):
        weights = replace(weights, input_format=find_format(template_file))
    return weights


def _load_files(name: str) -> _Weights:
    # Without these files, transformers would make up a tokenizer that knows no words.
    has_tokenizer = _find_file(name, "tokenizer.json", "spiece.model", "vocab.json") is not None
    if adapter_file := _find_file(name, "adapter_config.json"):
        weights = _load_adapter(name, read_json(Path(adapter_file), dict[str, Any]))
        return replace(weights, tokenizer_source=name) if has_tokenizer else weights
    config_file = _find_file(name, "config.json")
    if not config_file:
        raise CompressError(f"{name} has no config.json or adapter_config.json, so it is no model.")
    config = read_json(Path(config_file), dict[str, Any])
    kind = config.get("model_type")
    if kind != "t5":
        raise CompressError(f"{name} is a {kind} model, not T5.")
    if config.get("tokenizer_class") == "ByT5Tokenizer":
        raise CompressError(
            f"{name} reads bytes, as ByT5 does. Schema filtering, drafts and literals all need a "
            "vocabulary of subwords."
        )
    if not has_tokenizer:
        raise CompressError(f"{name} has no tokenizer. Save the model's tokenizer beside it.")
    model, report = transformers.T5ForConditionalGeneration.from_pretrained(
        name,
        dtype=torch.float32,
        output_loading_info=True,
        key_mapping={f"^{prefixes.BACKBONE}": ""},
    )
    if report["missing_keys"]:
        raise CompressError(f"{name} lacks weights, such as {min(report['missing_keys'])}.")
    pretrained = config.get("_name_or_path") or None
    weights = _Weights(model.eval(), library_logits(model), name, pretrained)
    if {"wte.weight", prefixes.POSITIONS_KEY}.isdisjoint(report["unexpected_keys"]):
        return weights
    return _with_stored_prefix(name, weights)


def _with_stored_prefix(name: str, weights: _Weights) -> _Weights:
    """Adds the prefix that transformers skipped, which `finetune` or UnifiedSKG wrote."""
    state = load_state_dict(_find_file(name, "model.safetensors", "pytorch_model.bin"))
    if prefixes.POSITIONS_KEY in state:
        return replace(weights, attach_prefix=partial(prefixes.from_state_dict, state=state))
    attach_prefix = partial(prefixes.from_unifiedskg, state=state)
    return replace(weights, attach_prefix=attach_prefix, input_format="unifiedskg")


def _load_adapter(name: str, adapter: dict[str, Any]) -> _Weights:
    """Loads a PEFT adapter and its base model. LoRA is merged into the weights."""
    kind = adapter.get("peft_type")
    if kind not in ("LORA", "PREFIX_TUNING"):
        raise CompressError(f"{name} is a {kind} adapter. Only LoRA and prefix tuning load.")
    from peft import PeftModel  # Slow to import, and only adapters need it.

    pretrained = str(adapter.get("base_model_name_or_path"))
    base = replace(_load_weights(pretrained), pretrained=pretrained, adapted=True)
    tuned = PeftModel.from_pretrained(base.original, name, torch_device="cpu")
    base = replace(base, logits=library_logits(tuned))
    if kind == "LORA":
        return replace(base, original=_merged(tuned))
    attach_prefix = partial(prefixes.from_peft, entries=prefixes.peft_entries(tuned))
    return replace(base, attach_prefix=attach_prefix, logits_have_prefix=True)


def _merged(tuned: Any) -> Any:
    """Merges LoRA into the weights.

    T5's embeddings and output layer may be one tensor. LoRA on one of them acts on that one alone,
    so it gets a copy to be merged into.
    """
    t5 = tuned.get_base_model()
    for table in (t5.shared, t5.encoder.embed_tokens, t5.decoder.embed_tokens, t5.lm_head):
        if hasattr(table, "lora_A"):
            layer = table.get_base_layer()
            layer.weight = torch.nn.Parameter(layer.weight.clone(), requires_grad=False)
    with warnings.catch_warnings():
        # PEFT takes every T5's tables for tied, and is surprised by those that are not.
        warnings.filterwarnings("ignore", ".*(no longer tied|tie_word_embeddings)")
        t5 = tuned.merge_and_unload()
    encoder_table, decoder_table = t5.encoder.embed_tokens.weight, t5.decoder.embed_tokens.weight
    if not torch.equal(encoder_table, decoder_table):
        raise ValueError(
            "its adapter gives the encoder and the decoder different embeddings, and a bundle has "
            "one table for both."
        )
    t5.shared.weight = t5.decoder.embed_tokens.weight = encoder_table
    return t5
