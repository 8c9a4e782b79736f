"""Loads a data set from a folder, in Spider's layout, WikiSQL's or the custom one."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from compress.data.example import Example
from compress.data.formats import custom_dataset, spider, wikisql
from compress.db.source import URL_SUFFIX
from compress.db.sqlite.connection import file_digests
from compress.errors import CompressError

SPLITS = ("train", "dev", "test")


def has_split(folder: Path, split: str) -> bool:
    return split in _split_loaders(folder)


def is_custom_dataset(folder: Path) -> bool:
    """Whether the folder holds a custom data set, for which no figures are published."""
    return not spider.splits(folder) and not wikisql.splits(folder)


def load_split(folder: Path, split: str = "dev") -> list[Example]:
    """Loads a split's examples in the file's order. The split "all" is every split."""
    if split not in (*SPLITS, "all"):
        raise CompressError(f"Unknown split {split!r}. Choose from {', '.join(SPLITS)} and all.")
    loaders = _split_loaders(folder)
    if split in loaders:
        return loaders[split]()
    if split == "all":
        return [example for load in loaders.values() for example in load()]
    hint = f" ({spider.FILES[split]})" if (folder / spider.TABLES).exists() else ""
    raise CompressError(f"{folder} has no {split} split{hint}. It has {', '.join(loaders)}.")


def fingerprint(examples: Sequence[Example]) -> str:
    """A digest that changes when a question, a query, a schema or a database's content does."""
    digest = sha256(repr([(e.question, e.query, e.schema) for e in examples]).encode())
    paths = dict.fromkeys(example.database for example in examples)
    # A training database may be absent. A server is known by its schema alone: its content cannot
    # be hashed, and its file holds a password.
    files = [path for path in paths if path.exists() and path.suffix.lower() != URL_SUFFIX]
    for file_digest in file_digests(files):
        digest.update(file_digest.encode())
    return digest.hexdigest()[:16]


def _split_loaders(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    """A function that loads each split, from the first layout that the folder matches."""
    if not folder.is_dir():
        raise CompressError(f"There is no data folder at {folder}.")
    for layout in (spider, wikisql, custom_dataset):
        if loaders := layout.splits(folder):
            return loaders
    raise CompressError(
        f"{folder} holds no questions. It needs questions.csv, questions.json or questions.jsonl "
        "beside its databases, or the layout of Spider or WikiSQL."
    )
