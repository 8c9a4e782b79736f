"""Cuts and plans: the one vocabulary of analysis, surgery and export."""

from typing import Literal, Self

from pydantic import NonNegativeInt, model_validator

from compress.records.base import Document, Record

Module = Literal["encoder.self", "encoder.ffn", "decoder.self", "decoder.cross", "decoder.ffn"]
Section = Literal["T", "S", "all"]
"""T is the question's tokens, S the schema's."""
Scheme = Literal["weights", "logits"]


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

    @model_validator(mode="after")
    def _check(self) -> Self:
        feed_forward = self.module.endswith(".ffn")
        if not self.layers:
            raise ValueError("a cut needs at least one layer")
        if (self.heads if feed_forward else self.channels) is not None:
            raise ValueError(f"{self.module} has no {'heads' if feed_forward else 'channels'}")
        if self.queries != "all" and self.module.startswith("decoder"):
            raise ValueError(f"the queries of {self.module} are SQL tokens, not {self.queries}")
        if self.keys != "all" and self.module not in ("encoder.self", "decoder.cross"):
            raise ValueError(f"{self.module} does not attend to {self.keys}")
        return self

    @property
    def units(self) -> tuple[int, ...] | None:
        """Its heads or its channels."""
        return self.channels if self.heads is None else self.heads


class Plan(Document):
    cuts: tuple[Cut, ...]
    refit: bool = False
    """Whether the heads and channels that stay are rescaled to make up for those that go."""


class Shape(Record):
    """The size of a model before any cut."""

    encoder_layers: int
    decoder_layers: int
    heads: int
    channels: int

    def layers(self, module: Module) -> int:
        return self.encoder_layers if module.startswith("encoder") else self.decoder_layers

    def units(self, module: Module) -> int:
        return self.channels if module.endswith(".ffn") else self.heads

    def ranges(self, module: Module) -> dict[str, tuple[int, ...]]:
        """The paper's layer ranges: the first, the middle and the last half, and the whole."""
        layers = tuple(range(self.layers(module)))
        half = (len(layers) + 1) // 2
        start = (len(layers) - half + 1) // 2
        middle = layers[start : start + half]
        return {"low": layers[:half], "middle": middle, "high": layers[-half:], "all": layers}
