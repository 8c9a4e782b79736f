"""Cuts and plans: the one vocabulary of analysis, surgery and export."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeInt, model_validator

from compress.errors import CompressError
from compress.records.base import Document, Record, write_atomically

Module = Literal["encoder.self", "encoder.ffn", "decoder.self", "decoder.cross", "decoder.ffn"]
STACK_MODULES: dict[str, tuple[Module, ...]] = {
    "encoder": ("encoder.self", "encoder.ffn"),
    "decoder": ("decoder.self", "decoder.cross", "decoder.ffn"),
}
"""The sublayers of one layer, in their order."""
Section = Literal["T", "S", "all", "P", "node", "context"]
"""T is the question's tokens, S the schema's, and P a learned prefix. In a study, S is split into
the self-node, which is the name being predicted, and the structure context."""
Matching = Literal["exact", "fuzzy", "none"]
"""How a question's words are matched to a database's cells."""
Scheme = Literal["weights", "logits"]
"""How attention is blocked: by zeroing weights after the softmax, or by masking logits before
it."""
Kind = Literal["cache", "drop"]
"""A cut that is more than a mask. See `Cut.kind`."""
Precision = Literal["int8", "fp16", "fp32"]
Device = Literal["cpu", "cuda"]
LibraryFormat = Literal["optimum", "transformers"]
"""What `prune` can write in place of a bundle, by the library that opens it."""
OrderTarget = Device | LibraryFormat
"""What findings are put in order for: a bundle on that device, or files for that library."""
MAX_BEAMS = 16
REDUCED_PRECISION: dict[Device, Precision] = {"cpu": "int8", "cuda": "fp16"}
"""The reduced precision that each device runs in."""


def _key_sections(module: Module) -> tuple[Section, ...]:
    """The sections that a cut of this module may name as its keys."""
    if module.endswith(".ffn"):
        return ("all",)
    if module == "decoder.self":
        return ("all", "P")
    return get_args(Section)


class Cut(Record):
    """Stops `queries` tokens from attending to `keys` tokens, or from using feed-forward channels.

    A cut that names no section removes its heads or channels. One that names no heads or channels
    takes all of them.
    """

    module: Module
    layers: tuple[NonNegativeInt, ...]
    heads: tuple[NonNegativeInt, ...] | None = None
    channels: tuple[NonNegativeInt, ...] | None = None
    queries: Section = "all"
    keys: Section = "all"
    scheme: Scheme = "logits"
    kind: Kind | None = None
    """With "cache", S→T is cut in the first layers, and the schema there is the database's whole
    one without values. Matched values count as T, and schema filtering comes after those layers.
    With "drop", the schema's `tokens` leave the encoder for good at the first of the `layers`."""
    tokens: tuple[NonNegativeInt, ...] | None = None
    """Ids in the model's vocabulary."""
    evidence: tuple[str, ...] | None = Field(None, repr=False)
    """The ids of the analysis's findings that measured it. A cut that a person wrote needs none."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        feed_forward = self.module.endswith(".ffn")
        if not self.layers:
            raise ValueError("a cut needs at least one layer")
        if feed_forward and self.heads is not None:
            raise ValueError(f"{self.module} has no heads")
        if not feed_forward and self.channels is not None:
            raise ValueError(f"{self.module} has no channels")
        if self.queries != "all" and self.module.startswith("decoder"):
            raise ValueError(f"the queries of {self.module} are SQL tokens, not {self.queries}")
        if self.queries == "P" or (feed_forward and self.queries in ("node", "context")):
            raise ValueError(f"{self.module} has no queries in {self.queries}")
        if self.keys not in _key_sections(self.module):
            raise ValueError(f"{self.module} does not attend to {self.keys}")
        self._check_kind()
        return self

    def _check_kind(self) -> None:
        if (self.kind == "drop") != bool(self.tokens):
            raise ValueError("a cut of the kind drop names its tokens, and no other cut has any")
        if self.kind is None:
            return
        if self.module != "encoder.self" or self.heads is not None or self.scheme != "logits":
            raise ValueError(f"a cut of the kind {self.kind} takes all of encoder.self, by logits")
        sections = ("S", "T") if self.kind == "cache" else ("all", "S")
        if (self.queries, self.keys) != sections:
            raise ValueError(
                f"a cut of the kind {self.kind} has the queries {sections[0]} and the keys "
                f"{sections[1]}"
            )
        if self.kind == "cache" and sorted(self.layers) != list(range(len(self.layers))):
            raise ValueError("the cached layers begin at 0, and have no gap")

    @classmethod
    def caching(cls, depth: int) -> Self:
        """The cut that caches the whole schema in the first `depth` layers."""
        return cls(module="encoder.self", layers=range(depth), queries="S", keys="T", kind="cache")

    @classmethod
    def dropping(cls, tokens: Iterable[int], layers: Iterable[int]) -> Self:
        """The cut that takes those tokens of the schema out of those last layers."""
        return cls(module="encoder.self", layers=layers, keys="S", kind="drop", tokens=tokens)

    @classmethod
    def removing(
        cls, module: Module, layers: Iterable[int], units: Iterable[int], queries: Section = "all"
    ) -> Self:
        """A cut of the given heads, or of the given channels if the module is feed-forward."""
        kind = "channels" if module.endswith(".ffn") else "heads"
        return cls.model_validate(
            {"module": module, "layers": layers, kind: units, "queries": queries}
        )

    @property
    def needs_node(self) -> bool:
        """Whether it names the self-node or its context, which only a study can locate."""
        return bool({self.queries, self.keys} & {"node", "context"})

    @property
    def units(self) -> tuple[int, ...] | None:
        """Its heads or its channels."""
        return self.channels if self.heads is None else self.heads


def merged(cuts: Iterable[Cut]) -> tuple[Cut, ...]:
    """The same cuts, with all that remove units from the same place joined into one.

    So are all that cache the schema, and all that drop the same tokens. No evidence is lost.
    """
    by_place: dict[Cut, Cut] = {}
    for cut in cuts:
        free: dict[str, object] = {"evidence": None}
        if cut.kind:
            free["layers"] = ()
        elif cut.units is not None:
            free["heads" if cut.heads is not None else "channels"] = ()
        place = cut.model_copy(update=free)
        earlier = by_place.get(place, cut)
        joined = {
            name: tuple(sorted({*(getattr(earlier, name) or ()), *(getattr(cut, name) or ())}))
            for name in free
        }
        by_place[place] = cut.model_copy(update=joined | {"evidence": joined["evidence"] or None})
    return tuple(sorted(by_place.values(), key=lambda cut: (not cut.kind, cut.module, cut.layers)))


class Focus(Record):
    """Schema filtering: drops the names to which the linker gives less than these probabilities."""

    tables: float = Field(ge=0, le=1)
    columns: float = Field(ge=0, le=1)


class Decoding(Record):
    """How an answer is searched for."""

    beams: int = Field(1, ge=1, le=MAX_BEAMS)
    constrained: bool = False
    """Where SQLite refuses the answer, one that it accepts is searched for."""

    def __str__(self) -> str:
        search = f"{self.beams} beams" if self.beams > 1 else "greedy"
        return f"{search}, constrained" if self.constrained else search

    def overridden(self, beams: int | None, constrained: bool | None) -> "Decoding":
        """A copy with each setting replaced that is not None."""
        return Decoding(
            beams=beams or self.beams,
            constrained=self.constrained if constrained is None else constrained,
        )


GREEDY = Decoding()
CONSTRAINED = Decoding(constrained=True)
"""What `prune` gives a new bundle."""


class Plan(Document):
    """How to make a bundle from a model: its cuts, its schema filtering and its export settings."""

    target: Device = "cpu"
    precision: Precision = Field(default_factory=lambda given: REDUCED_PRECISION[given["target"]])
    refit: bool = False
    """Whether the heads and channels that stay are fitted to make up for those that go."""
    healed: str | None = Field(None, pattern=r"^[\w-]+$")
    """The name of distilled weights in the run's `healed` folder, which replace the unpruned
    model's."""
    focus: Focus | None = None
    decoding: Decoding = GREEDY
    cuts: tuple[Cut, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.refit and self.healed:
            raise ValueError("healed weights cannot be refitted")
        if any(cut.needs_node for cut in self.cuts):
            raise ValueError("only a study knows the self-node and its context")
        if any((cut.module, cut.keys) == ("decoder.self", "P") for cut in self.cuts):
            raise ValueError("a bundle keeps the decoder's prefix in its cache, and cannot cut it")
        if self.target == "cuda" and any(cut.kind for cut in self.cuts):
            raise ValueError("a cuda bundle neither caches the schema nor drops tokens")
        if self.precision not in ("fp32", REDUCED_PRECISION[self.target]):
            raise ValueError(f"a {self.target} bundle is {REDUCED_PRECISION[self.target]} or fp32")
        return self

    def retargeted(self, target: Device) -> Self:
        """The same plan for another device, in that device's reduced precision unless fp32.

        On a GPU, caching the schema and dropping tokens save no time, so those cuts are left out.
        """
        precision = "fp32" if self.precision == "fp32" else REDUCED_PRECISION[target]
        cuts = tuple(cut for cut in self.cuts if target == "cpu" or not cut.kind)
        return self.model_copy(update={"target": target, "precision": precision, "cuts": cuts})

    def only(self, cuts: Iterable[Cut] = (), focus: Focus | None = None) -> "Plan":
        """A plan with just these cuts of the unpruned model, exported and decoded like this one."""
        settings = {"target": self.target, "precision": self.precision, "decoding": self.decoding}
        return Plan.model_validate(settings | {"focus": focus, "cuts": cuts})

    def save(self, path: Path) -> None:
        """Writes JSON with one cut a line, which is easier to edit than one number a line."""
        head = self.model_dump_json(exclude={"cuts"}, indent=1).removesuffix("\n}")
        cuts = ",".join(f"\n  {cut.model_dump_json(exclude_none=True)}" for cut in self.cuts)
        write_atomically(path, f'{head},\n "cuts": [{cuts}\n ]\n}}\n'.encode())


class Shape(Record):
    """The size of a model before any cut."""

    encoder_layers: int
    decoder_layers: int
    heads: int
    channels: int
    prefixed: tuple[Module, ...] = ()
    """The modules that attend to a learned prefix, as after prefix tuning."""

    def layers(self, module: Module) -> int:
        return self.encoder_layers if module.startswith("encoder") else self.decoder_layers

    def units(self, module: Module) -> int:
        """How many heads or feed-forward channels one layer of the module has."""
        return self.channels if module.endswith(".ffn") else self.heads

    def ranges(self, module: Module) -> dict[str, tuple[int, ...]]:
        """The paper's layer ranges: the first, the middle and the last half, and the whole."""
        layers = tuple(range(self.layers(module)))
        half = (len(layers) + 1) // 2
        start = (len(layers) - half + 1) // 2
        middle = layers[start : start + half]
        return {"low": layers[:half], "middle": middle, "high": layers[-half:], "all": layers}


def check(cuts: Sequence[Cut], shape: Shape) -> None:
    """Refuses cuts that name a layer, head, channel or prefix that the model does not have."""
    for number, cut in enumerate(cuts, 1):
        if cut.keys == "P" and cut.module not in shape.prefixed:
            raise CompressError(f"Cut {number} names the prefix, but {cut.module} has none.")
        if cut.kind == "drop" and set(range(min(cut.layers), shape.encoder_layers)) - {*cut.layers}:
            raise CompressError(
                f"Cut {number} drops tokens, which never come back, so its layers must run on to "
                f"{shape.encoder_layers - 1}."
            )
        unit = "channel" if cut.heads is None else "head"
        for kind, indices, count in (
            ("layer", cut.layers, shape.layers(cut.module)),
            (unit, cut.units, shape.units(cut.module)),
        ):
            if indices and max(indices) >= count:
                raise CompressError(
                    f"Cut {number} names {kind} {max(indices)}, but {cut.module} has "
                    f"{kind}s 0 to {count - 1}."
                )
