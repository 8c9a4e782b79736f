"""Corrupting and restoring the encoder's states, section by section (Tables 2, 11 and 12)."""

from compress.interventions.lab import SHORTEST, Lab
from compress.interventions.sweep import Origin, Patch
from compress.interventions.term_probs import TermProbs
from compress.records.analysis import Grid, Study, TokenType
from compress.records.cuts import Section

_NODE_QUESTIONS = 70
_SECTIONS: dict[str, tuple[Section, tuple[str, ...]]] = {
    "text": ("T", ("text",)),
    "structure": ("S", ("context", "node")),
    "self-node": ("node", ("node",)),
    "structure context": ("context", ("context",)),
    "all": ("all", ("text", "context", "node")),
}
_TEXTS: dict[str, Origin] = {"clean": "clean", "dirty context": "S", "corrupted": "T"}
_STRUCTURES: dict[str, Origin] = {"clean": "clean", "dirty context": "T", "corrupted": "S"}


def study(lab: Lab) -> Study:
    embeddings = {name: Patch(own, own, own) for name, (own, _) in _SECTIONS.items()}
    finals = {name: _patch(parts, "zero", "clean") for name, (_, parts) in _SECTIONS.items()}
    restored = {name: _patch(parts, "clean", "T") for name, (_, parts) in _SECTIONS.items()}
    dirty = {
        (f"{name} structure", f"{other} text"): Patch(text, structure, structure)
        for name, structure in _STRUCTURES.items()
        for other, text in _TEXTS.items()
    }
    every = [*embeddings.values(), *finals.values(), *restored.values(), *dirty.values()]
    nodes = lab.node_chances(every, "States, by name", _NODE_QUESTIONS)
    plain = [own[name] for own in (embeddings, finals) for name in ("text", "structure", "all")]
    whole = lab.chances(plain, "States, for syntax", SHORTEST)

    def mean(found: TermProbs, patch: Patch, kind: TokenType) -> float | None:
        return found.mean(patch, found.counted(kind)) if patch in found.chance else None

    sections = {
        name: {
            "embeddings, column": mean(nodes, embeddings[name], "column"),
            "embeddings, syntax": mean(whole, embeddings[name], "syntax"),
            "encodings, column": mean(nodes, finals[name], "column"),
            "encodings, syntax": mean(whole, finals[name], "syntax"),
            "restored, column": mean(nodes, restored[name], "column"),
        }
        for name in _SECTIONS
    }
    contexts: dict[str, dict[str, float | None]] = {}
    kinds: tuple[TokenType, ...] = ("column", "table")
    for kind in kinds:
        for (structure, text), patch in dirty.items():
            contexts.setdefault(f"{kind}, {structure}", {})[text] = mean(nodes, patch, kind)
    node, context = "self-node", "structure context"
    return Study(
        grids=[
            Grid.of(
                "Zeroed and restored states (Table 2)",
                "Confidence with a section's embeddings or final encodings zeroed, and with its "
                "encodings restored while the text's embeddings are zeroed. Columns are from "
                f"{nodes.sample}, and syntax from {whole.sample}.",
                sections,
                "low",
            ),
            Grid.of(
                "Dirty context (Table 11)",
                "Confidence. A section with dirty context was encoded while the other's embeddings "
                f"were zeroed, and a corrupted one while its own were. {nodes.sample}.",
                contexts,
                "low",
            ),
            _changes(nodes, finals[context]),
        ],
        estimates={
            "without the context": nodes.contrast("column", {finals[context]: 1}),
            "zeroed": nodes.contrast("column", {finals[context]: 1, finals[node]: -1}),
            "restored": nodes.contrast("column", {restored[node]: 1, restored[context]: -1}),
        },
    )


def _patch(parts: tuple[str, ...], own: Origin, others: Origin) -> Patch:
    return Patch(*(own if part in parts else others for part in ("text", "context", "node")))


def _changes(found: TermProbs, patch: Patch) -> Grid:
    clean, corrupted, rows = found.right[()], found.right[patch], {}
    for kind in ("column", "table", "alias"):
        own = [term.kind == kind for term in found.terms]
        outcomes = {
            "both right": clean & corrupted,
            "only clean": clean & ~corrupted,
            "only corrupted": ~clean & corrupted,
            "neither": ~clean & ~corrupted,
        }
        rows[kind] = {name: int(outcome[own].sum()) for name, outcome in outcomes.items()}
    note = (
        "Terms that are predicted rightly with the context's encodings clean, and zeroed. "
        f"{found.sample}."
    )
    return Grid.of("Structure-context corruption (Table 12)", note, rows)
