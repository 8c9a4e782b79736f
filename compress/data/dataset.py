"""A folder of questions, in whichever layout it has."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

from compress.data.example import Example
from compress.data.formats import custom_dataset as own
from compress.data.formats import spider, wikisql
from compress.db.sqlite.connection import file_digests
from compress.errors import CompressError

SPLITS = ("train", "dev", "test")


def has_split(folder: Path, split: str) -> bool:
    return split in _splits(folder)


def is_users_own(folder: Path) -> bool:
    """As against a public data set, whose figures are compared with published ones."""
    return not spider.splits(folder) and not wikisql.splits(folder)


def load_split(folder: Path, split: str = "dev") -> list[Example]:
    """The split's questions in the file's order. "all" is every split."""
    if split not in (*SPLITS, "all"):
        raise CompressError(f"Unknown split {split!r}. Choose from {', '.join(SPLITS)} and all.")
    splits = _splits(folder)
    if split in splits:
        return splits[split]()
    if split == "all":
        return [example for load in splits.values() for example in load()]
    hint = f" ({spider.FILES[split]})" if (folder / spider.TABLES).exists() else ""
    raise CompressError(f"{folder} has no {split} split{hint}. It has {', '.join(splits)}.")


def fingerprint(examples: Sequence[Example]) -> str:
    """Changes when a question, a query, a schema or a database's content does."""
    digest = sha256(repr([(e.question, e.query, e.schema) for e in examples]).encode())
    paths = dict.fromkeys(example.database for example in examples)
    # A training database may be absent.
    for content in file_digests([path for path in paths if path.exists()]):
        digest.update(content.encode())
    return digest.hexdigest()[:16]


def _splits(folder: Path) -> dict[str, Callable[[], list[Example]]]:
    if not folder.is_dir():
        raise CompressError(f"There is no data folder at {folder}.")
    for layout in (spider, wikisql, own):
        if found := layout.splits(folder):
            return found
    raise CompressError(
        f"{folder} holds no questions. It needs questions.csv, questions.json or questions.jsonl "
        "beside its SQLite files, or the layout of Spider or WikiSQL."
    )
