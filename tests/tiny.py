"""Tiny random T5s, random inputs for them, and random plans."""

import random
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import torch
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer, processors
from transformers import T5Config, T5ForConditionalGeneration

import compress
from compress.data.prompt import Prompt
from compress.data.schema_cache import ABSENT, CachedSchema
from compress.data.tokens import Vocabulary
from compress.db.schema import Schema
from compress.model.checkpoints import prefixes
from compress.model.checkpoints.conversion import convert
from compress.records.cuts import Cut
from compress.records.templates import template_of

DEMO = Path(compress.__file__).parent / "demo"
DEMO_MODEL = DEMO / "t5-small-spider"
DEMO_DATA = DEMO / "data"
LIBRARY = DEMO_DATA / "database" / "library" / "library.sqlite"
FERRIES = Path(__file__).parents[1] / "reports" / "ferries" / "data"

KINDS = ("1.0", "1.1")
PREFIXED = ("peft", "unifiedskg")
LAYERS, HEADS, CHANNELS, TOKENS = 3, 4, 24, 96
ALL_TOKENS = 32128


@cache
def vocabulary():
    return Vocabulary((DEMO_MODEL / "tokenizer.json").read_text(encoding="utf-8"))


@cache
def byte_level_tokenizer():
    """The definition of a small tokenizer of CodeT5's kind."""
    tokenizer = ByteLevelBPETokenizer()
    text = (DEMO_DATA / "dev.json").read_text().lower().splitlines()
    tokenizer.train_from_iterator(
        text, 600, show_progress=False, special_tokens=["<pad>", "</s>", "<s>"]
    )
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 1), ("<s>", 2), add_prefix_space=False
    )
    return tokenizer.to_str()


@cache
def original(kind, tokens=TOKENS):
    torch.manual_seed(0)
    config = T5Config(
        vocab_size=tokens,
        d_model=32,
        d_kv=12,  # so that heads * d_kv is not d_model
        d_ff=CHANNELS,
        num_layers=LAYERS,
        num_heads=HEADS,
        relative_attention_max_distance=20,
        relative_attention_num_buckets=8,
        feed_forward_proj="relu" if kind == "1.0" else "gated-gelu",
        tie_word_embeddings=kind == "1.0",
        decoder_start_token_id=0,
    )
    model = T5ForConditionalGeneration(config).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "layer_norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "relative_attention_bias" in name:
                weight.normal_()
            elif "shared" in name:
                weight.mul_(0.3)  # or a tied model only ever repeats its last token
    if kind == "1.1":
        model.lm_head.weight = torch.nn.Parameter(torch.randn(tokens, 32) * 0.2)
    return model


@cache
def model(kind, tokens=TOKENS):
    if kind == "peft":
        entries = torch.randn(5, LAYERS * 2 * HEADS * 12, generator=torch.manual_seed(1))
        return prefixes.from_peft(model("1.0", tokens), entries)
    if kind == "unifiedskg":
        return prefixes.from_unifiedskg(model("1.1", tokens), unifiedskg_prefix())
    return convert(original(kind, tokens))


@cache
def with_constants(kind):
    """As a refit leaves it: two sublayers in three add a constant."""
    rng = torch.manual_seed(2)
    return model(kind).map(
        lambda sub: sub if sub.layer == 1 else sub.plus(torch.randn(32, generator=rng) / 4)
    )


def unifiedskg_prefix():
    torch.manual_seed(1)
    shapes = {"0.weight": (7, 32), "0.bias": (7,), "2.weight": (288, 7), "2.bias": (288,)}
    return {
        name: torch.randn(shape) / 2
        for end in ("", "_enc", "_dec")
        for name, shape in {
            f"wte{end}.weight": (5, 32),
            **{f"control_trans{end}.{part}": shape for part, shape in shapes.items()},
        }.items()
    }


def prompt(length, text, seed=0, question_last=False):
    ids = torch.randint(2, TOKENS, (length,), generator=torch.Generator().manual_seed(seed))
    # The whole schema has other tokens around each of the prompt's, and lacks every fifth.
    rng, whole, sources = random.Random(seed), [], []
    for position, token in enumerate(ids[text:].tolist()):
        whole += rng.choices(range(2, TOKENS), k=rng.randrange(3))
        sources.append(ABSENT if position % 5 == 1 else len(whole))
        whole.append(token)
    cached = CachedSchema(tuple(whole), sources)
    template = template_of("create-table" if question_last else "picard")
    return Prompt("", Schema("", ()), ids.tolist(), text, {}, template=template, cached=cached)


@st.composite
def prompts(draw, question_last=False):
    length = draw(st.integers(2, 60))
    return prompt(length, draw(st.integers(1, length - 1)), draw(st.integers(0, 99)), question_last)


def _some(count):
    return st.lists(st.integers(0, count - 1), min_size=1, unique=True).map(tuple)


@st.composite
def cuts(draw):
    modules = ["encoder.self"] * 3 + ["encoder.ffn", "decoder.self", "decoder.cross", "decoder.ffn"]
    module, sections = draw(st.sampled_from(modules)), st.sampled_from(["all", "T", "S"])
    units, count = ("channels", CHANNELS) if "ffn" in module else ("heads", HEADS)
    return Cut(
        module=module,
        layers=draw(_some(LAYERS)),
        queries=draw(sections) if "encoder" in module else "all",
        keys=draw(sections) if module in ("encoder.self", "decoder.cross") else "all",
        scheme=draw(st.sampled_from(["weights", "logits"])),
        **{units: draw(st.none() | _some(count))},
    )


@st.composite
def plans(draw, kinds=False):
    """Half begin with a cut that lets the schema be cached. With `kinds`, some are not masks."""
    depth = draw(st.sampled_from([0, 0, 0, 1, 2, LAYERS]))
    cached = (
        [Cut(module="encoder.self", layers=range(depth), queries="S", keys="T")] if depth else []
    )
    if kinds and draw(st.booleans()):
        if depth and draw(st.booleans()):
            cached = [Cut.caching(depth)]
        for first in draw(st.lists(st.integers(0, LAYERS - 1), max_size=2)):
            tokens = range(draw(st.integers(0, 3)), TOKENS, draw(st.integers(1, 4)))
            cached.append(Cut.dropping(tokens, range(first, LAYERS)))
    return cached + draw(st.lists(cuts(), max_size=5))


def saved(kind, parent):
    """A folder as transformers writes it, with a real tokenizer."""
    folder = parent / "model"
    original(kind, ALL_TOKENS).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO_MODEL / name, folder)
    return folder


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path
