"""Loading that many tests would repeat to the same result is done once in each process."""

import copy
from dataclasses import replace
from functools import cache
from pathlib import Path

from transformers import AutoTokenizer

from compress.model.checkpoints import loading
from tests import tiny

TOKENIZER_FILES = ("*token*.json", "spiece.model", "vocab.json", "merges.txt")


def share_tokenizers(patch):
    """Folders with the same tokenizer files get the same tokenizer, so no test may change one."""
    from_pretrained, loaded = AutoTokenizer.from_pretrained, {}

    def shared(source, **options):
        folder = Path(source)
        files = [path for pattern in TOKENIZER_FILES for path in folder.glob(pattern)]
        contents = frozenset((path.name, path.read_bytes()) for path in files)
        key = (contents or source, (folder / "config.json").exists(), repr(options))
        if key not in loaded:
            loaded[key] = from_pretrained(source, **options)
        return loaded[key]

    patch.setattr(AutoTokenizer, "from_pretrained", shared)


def merge_the_demo_once(patch):
    """Each load of the demo model gets its own copy of the weights that the first one merged."""
    load_weights = loading._load_weights
    load_once = cache(load_weights)

    def copied(name):
        if Path(name).resolve() != tiny.DEMO_MODEL.resolve():
            return load_weights(name)
        weights = load_once(name)
        return replace(weights, original=copy.deepcopy(weights.original))

    patch.setattr(loading, "_load_weights", copied)
