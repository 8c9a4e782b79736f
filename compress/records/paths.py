"""The paper's attention paths, by name, as cuts."""

from compress.records.analysis import Condition, Measure
from compress.records.cuts import Cut, Module, Scheme, Section, Shape

_Route = tuple[Module, Section, Section]
"""A module, the section that attends (queries), and the section attended to (keys)."""
_ROUTES: dict[str, tuple[_Route, ...]] = {
    "encoder S→T": (("encoder.self", "S", "T"),),
    "encoder T→S": (("encoder.self", "T", "S"),),
    "encoder T↔S": (("encoder.self", "S", "T"), ("encoder.self", "T", "S")),
    "encoder T→T": (("encoder.self", "T", "T"),),
    "encoder S→S": (("encoder.self", "S", "S"),),
    "encoder T→P": (("encoder.self", "T", "P"),),
    "encoder S→P": (("encoder.self", "S", "P"),),
    "encoder TS→P": (("encoder.self", "all", "P"),),
    "node→P": (("encoder.self", "node", "P"),),
    "node→T": (("encoder.self", "node", "T"),),
    "node→self-node": (("encoder.self", "node", "node"),),
    "node→S": (("encoder.self", "node", "S"),),
    "node→T and S": (("encoder.self", "node", "T"), ("encoder.self", "node", "S")),
    "node→context": (("encoder.self", "node", "context"),),
    "node→T and context": (("encoder.self", "node", "T"), ("encoder.self", "node", "context")),
    "node→all": (("encoder.self", "node", "all"),),
    "cross →P": (("decoder.cross", "all", "P"),),
    "cross →self-node": (("decoder.cross", "all", "node"),),
    "cross →context": (("decoder.cross", "all", "context"),),
    "decoder →P": (("decoder.self", "all", "P"),),
    "encoder S→all": (("encoder.self", "S", "all"),),
    "encoder all": (("encoder.self", "all", "all"),),
    "cross →T": (("decoder.cross", "all", "T"),),
    "cross →S": (("decoder.cross", "all", "S"),),
    "cross all": (("decoder.cross", "all", "all"),),
    "decoder all": (("decoder.self", "all", "all"),),
    "encoder S→T and cross →T": (("encoder.self", "S", "T"), ("decoder.cross", "all", "T")),
}

MODULE_NAMES: dict[Module, str] = {
    "encoder.self": "the encoder's attention",
    "encoder.ffn": "the encoder's feed-forward",
    "decoder.self": "the decoder's self-attention",
    "decoder.cross": "cross-attention",
    "decoder.ffn": "the decoder's feed-forward",
}
CLEAN = Condition(path="none")
"""The baseline, with nothing cut."""
FUSION = ("encoder S→T", "cross →T", "encoder S→T and cross →T")
"""The two places where question and schema are fused, and both at once."""
SCHEMES: tuple[Scheme, ...] = ("weights", "logits")
REDUNDANT = 0.02
"""The most confidence that a redundant path's cut may cost any token type."""


def worst_drop(baseline: Measure, cut: Measure) -> float:
    """The largest loss of confidence that the cut causes in any token type."""
    drops = (baseline.confidence[kind] - remaining for kind, remaining in cut.confidence.items())
    return max(drops, default=0)


def module_of(path: str) -> Module:
    """The module that the path runs through, or the first of them."""
    module, _, _ = _ROUTES[path][0]
    return module


def exists(shape: Shape, path: str) -> bool:
    """Whether the model has the path. One that leads to the prefix needs a prefix."""
    return all(keys != "P" or module in shape.prefixed for module, _, keys in _ROUTES[path])


def condition(
    shape: Shape, path: str, scope: str | int, scheme: Scheme = "logits", head: int | None = None
) -> Condition:
    """The condition that cuts a path. `scope` is a layer, or the name of a range of layers."""
    # The two schemes do not differ where a query loses all of its keys.
    whole_rows = all(keys == "all" for _, _, keys in _ROUTES[path])
    cuts = tuple(
        Cut(
            module=module,
            layers=(scope,) if isinstance(scope, int) else shape.ranges(module)[scope],
            heads=None if head is None else (head,),
            queries=queries,
            keys=keys,
            scheme="logits" if whole_rows else scheme,
        )
        for module, queries, keys in _ROUTES[path]
    )
    name = scope if isinstance(scope, str) else f"layer {scope}"
    return Condition(
        path=path,
        scope=name if head is None else f"{name} head {head}",
        scheme=None if whole_rows else scheme,
        cuts=cuts,
    )
