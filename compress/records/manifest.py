"""A bundle's files, and the records that describe them."""

from hashlib import sha256
from pathlib import Path
from typing import Self

from pydantic import model_validator

from compress.errors import CompressError
from compress.records.base import Document, Record
from compress.records.cuts import GREEDY, Decoding, Device, Focus, Matching, Precision
from compress.records.scores import BudgetVerdict
from compress.records.templates import InputFormat

DEMO_NAME = "demo"
MANIFEST = "manifest.json"
WEIGHTS = "weights.bin"
LAYOUT = "layout.json"
TOKENIZER = "tokenizer.json"
DRAFT_MODEL = "habits.json"
DRAFT_HEAD = "draft_head.npz"
SCHEMA_GRAPH = "schema.onnx"
ENCODER_GRAPH = "encoder.onnx"
DECODER_GRAPH = "decoder.onnx"
OUTPUT_GRAPH = "output.onnx"
ENCODED = "encoded"
"""The encoder graph's output of its last states."""
_REQUIRED = {WEIGHTS, LAYOUT, TOKENIZER, DRAFT_MODEL, ENCODER_GRAPH, DECODER_GRAPH}
BUNDLE_FILES = _REQUIRED | {MANIFEST, SCHEMA_GRAPH, OUTPUT_GRAPH, DRAFT_HEAD}


class Array(Record):
    """An array's place in the weights file."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


class Table(Record):
    """An embedding matrix, with a row a token. In int8, a weight is (value - 128) * block scale."""

    values: Array
    scales: Array | None


class DraftModel(Document):
    """The draft model of speculative decoding: how SQL is usually written.

    It is learnt from training queries without their names and values.
    """

    tokens: tuple[int, ...] = ()
    """The tokens that are always on the output vocabulary's shortlist."""
    clauses: tuple[int, ...] = ()
    """The tokens that begin a clause."""
    following: dict[str, tuple[tuple[int, float], ...]] = {}
    """For a context, the likely next symbols with their probabilities."""
    choices: dict[str, dict[int, int]] = {}
    """Where the next symbol depends on the question, each one's place in the linker's output."""
    linker: dict[str, tuple[tuple[float, ...], ...]] = {}
    """The linker's weight matrices, by name."""


class Layout(Document):
    """What the runtime needs of the model besides its graphs."""

    start: int
    end: int
    """The ids of the decoder's start token and of the end-of-sequence token."""
    embedding: Table
    unembedding: Table
    encoder_positions: Array
    input_prefix: int = 0
    """The length of the learned prefix of the encoder and of cross-attention."""
    past: dict[str, Array] = {}
    """The decoder's prefix, which its KV cache starts with: [head, entry, width] by input name."""
    placed: bool = False
    """Whether those entries have positions, as earlier tokens would."""
    caches_whole_schema: bool = False
    """Whether the schema graph reads the whole schema without values, and not the prompt's."""
    stages: dict[int, tuple[int, ...]] = {}
    """The encoder layers before which tokens leave, with the ids that the schema then lacks."""


class Origin(Record):
    """What `bench` needs to compare fairly. Serving uses none of it."""

    model: str
    """A hub name, or `DEMO_NAME`. It is empty for a folder, whose path and name are its owner's."""
    fingerprint: str
    chosen_on: tuple[str, ...] = ()
    """Digests of the gold queries that the plan was chosen on."""


class ConfidenceWeights(Record):
    """Two logistic regressions, each by feature name with its "bias"."""

    on_topic: dict[str, float]
    """For the probability that the database can answer the question."""
    right: dict[str, float]
    """For the probability that the answer is right, given that it can."""


class Manifest(Document):
    origin: Origin
    target: Device = "cpu"
    precision: Precision
    focus: Focus | None = None
    matching: Matching = "exact"
    input_format: InputFormat = "picard"
    names_database: bool = False
    """Whether answers begin with `db_id |`."""
    decoding: Decoding = GREEDY
    confidence: ConfidenceWeights | None = None
    """Weights calibrated for this bundle. Without them, the built-in ones are used."""
    verdict: BudgetVerdict | None = None
    digests: dict[str, str]
    """Each other file's SHA-256."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        # A GPU bundle from before release 0.5 has no output graph.
        optional = {SCHEMA_GRAPH, DRAFT_HEAD} if self.target == "cpu" else {OUTPUT_GRAPH}
        if missing_or_extra := (set(self.digests) ^ {*_REQUIRED, OUTPUT_GRAPH}) - optional:
            raise ValueError(f"it is wrong about {min(missing_or_extra)}")
        return self

    @classmethod
    def of(cls, bundle: Path) -> Self:
        """Reads a bundle's manifest, or explains why the folder is no bundle."""
        if not (bundle / MANIFEST).is_file():
            inner = bundle / "bundle"
            hint = f" Did you mean {inner}?" if (inner / MANIFEST).is_file() else ""
            raise CompressError(f"{bundle} is not a bundle: it has no {MANIFEST}.{hint}")
        return cls.read(bundle / MANIFEST)

    @property
    def files(self) -> list[str]:
        return [MANIFEST, *self.digests]


def amend_manifest(bundle: Path, **fields: object) -> None:
    """Rewrites the bundle's manifest with these fields replaced."""
    Manifest.of(bundle).model_copy(update=fields).write(bundle / MANIFEST)


def read_bundle(bundle: Path) -> tuple[Manifest, dict[str, bytes]]:
    """Reads the manifest and every other file, and checks each content against its digest."""
    manifest, files = Manifest.of(bundle), {}
    for name, expected in manifest.digests.items():
        try:
            files[name] = (bundle / name).read_bytes()
        except FileNotFoundError as error:
            raise CompressError(f"The bundle {bundle} is damaged: {name} is missing.") from error
        except OSError as error:
            raise CompressError(f"Cannot read {bundle / name}: {error.strerror}.") from error
        if sha256(files[name]).hexdigest() != expected:
            raise CompressError(f"The bundle {bundle} is damaged: {name} has changed.")
    return manifest, files


def is_bundle(folder: Path) -> bool:
    """Whether the folder is meant as a bundle.

    That is also true of a damaged bundle and of a run, which `Manifest.of` can then explain.
    """
    return any((folder / name).exists() for name in (MANIFEST, WEIGHTS, f"bundle/{MANIFEST}"))
