"""Corrupting and restoring the encoder's states, section by section (Tables 2, 11 and 12)."""

from dataclasses import replace
from typing import NamedTuple

from compress.interventions.lab import SHORTEST_SHARE, Lab
from compress.interventions.sweep import Origin, Patch
from compress.interventions.term_probs import TermProbs
from compress.records.analysis import Grid, Study
from compress.records.cuts import Section


class _SectionPatches(NamedTuple):
    """The three experiments of Table 2, on one section."""

    embeddings: Patch
    """Its embeddings are zeroed."""
    encodings: Patch
    """Its final encodings are zeroed."""
    restored: Patch
    """Its final encodings are clean, while the text's embeddings are zeroed."""


def _section_patches(section: Section, *fields: str) -> _SectionPatches:
    """`fields` are those of `Patch` that make up the section."""

    def patch(inside: Origin, outside: Origin) -> Patch:
        return replace(Patch(outside, outside, outside), **dict.fromkeys(fields, inside))

    return _SectionPatches(
        embeddings=Patch(section, section, section),
        encodings=patch(inside="zero", outside="clean"),
        restored=patch(inside="clean", outside="T"),
    )


_SELF_NODE_QUESTIONS = 70
_SECTIONS = {
    "text": _section_patches("T", "text"),
    "structure": _section_patches("S", "context", "node"),
    "self-node": _section_patches("node", "node"),
    "structure context": _section_patches("context", "context"),
    "all": _section_patches("all", "text", "context", "node"),
}
_SYNTAX_SECTIONS = ("text", "structure", "all")
"""A syntax token has no self-node, and so no structure context."""
_TEXT_ORIGINS: dict[str, Origin] = {"clean": "clean", "dirty context": "S", "corrupted": "T"}
_STRUCTURE_ORIGINS: dict[str, Origin] = {"clean": "clean", "dirty context": "T", "corrupted": "S"}


def study(lab: Lab) -> Study:
    """Finds which section's encodings the prediction of a node or a syntax token depends on."""
    dirty_context = _dirty_context_patches()
    node_patches = [
        *(section.embeddings for section in _SECTIONS.values()),
        *(section.encodings for section in _SECTIONS.values()),
        *(section.restored for section in _SECTIONS.values()),
        *dirty_context.values(),
    ]
    node_probs = lab.node_term_probs(node_patches, "States, by name", _SELF_NODE_QUESTIONS)
    syntax_patches = [
        *(_SECTIONS[name].embeddings for name in _SYNTAX_SECTIONS),
        *(_SECTIONS[name].encodings for name in _SYNTAX_SECTIONS),
    ]
    syntax_probs = lab.term_probs(syntax_patches, "States, for syntax", SHORTEST_SHARE)

    node, context = _SECTIONS["self-node"], _SECTIONS["structure context"]
    return Study(
        grids=[
            _sections_grid(node_probs, syntax_probs),
            _dirty_context_grid(node_probs, dirty_context),
            _context_corruption_grid(node_probs, context.encodings),
        ],
        estimates={
            "without the context": node_probs.contrast("column", {context.encodings: 1}),
            "zeroed": node_probs.contrast("column", {context.encodings: 1, node.encodings: -1}),
            "restored": node_probs.contrast("column", {node.restored: 1, context.restored: -1}),
        },
    )


def _dirty_context_patches() -> dict[tuple[str, str], Patch]:
    """Each pairing of the structure's and the text's encodings, by its row and its column."""
    patches = {}
    for structure_name, structure in _STRUCTURE_ORIGINS.items():
        for text_name, text in _TEXT_ORIGINS.items():
            patch = Patch(text=text, context=structure, node=structure)
            patches[f"{structure_name} structure", f"{text_name} text"] = patch
    return patches


def _sections_grid(node_probs: TermProbs, syntax_probs: TermProbs) -> Grid:
    def syntax(patch: Patch) -> float | None:
        return syntax_probs.confidence(patch, "syntax") if patch in syntax_probs.probs else None

    rows = {
        name: {
            "embeddings, column": node_probs.confidence(section.embeddings, "column"),
            "embeddings, syntax": syntax(section.embeddings),
            "encodings, column": node_probs.confidence(section.encodings, "column"),
            "encodings, syntax": syntax(section.encodings),
            "restored, column": node_probs.confidence(section.restored, "column"),
        }
        for name, section in _SECTIONS.items()
    }
    note = (
        "Confidence with a section's embeddings or final encodings zeroed, and with its encodings "
        f"restored while the text's embeddings are zeroed. Columns are from {node_probs.sample}, "
        f"and syntax from {syntax_probs.sample}."
    )
    return Grid.of("Zeroed and restored states (Table 2)", note, rows, "low")


def _dirty_context_grid(node_probs: TermProbs, patches: dict[tuple[str, str], Patch]) -> Grid:
    rows: dict[str, dict[str, float | None]] = {}
    for kind in ("column", "table"):
        for (structure, text), patch in patches.items():
            cells = rows.setdefault(f"{kind}, {structure}", {})
            cells[text] = node_probs.confidence(patch, kind)
    note = (
        "Confidence. A section with dirty context was encoded while the other's embeddings were "
        f"zeroed, and a corrupted one while its own were. {node_probs.sample}."
    )
    return Grid.of("Dirty context (Table 11)", note, rows, "low")


def _context_corruption_grid(node_probs: TermProbs, patch: Patch) -> Grid:
    """Counts the terms that the patch makes wrong, makes right, or leaves as they are."""
    clean, corrupted = node_probs.clean_correct, node_probs.correct[patch]
    outcomes = {
        "both right": clean & corrupted,
        "only clean": clean & ~corrupted,
        "only corrupted": ~clean & corrupted,
        "neither": ~clean & ~corrupted,
    }
    rows: dict[str, dict[str, int]] = {}
    for kind in ("column", "table", "alias"):
        of_kind = node_probs.of_kind(kind)
        rows[kind] = {name: int(outcome[of_kind].sum()) for name, outcome in outcomes.items()}
    note = (
        "Terms that are predicted rightly with the context's encodings clean, and zeroed. "
        f"{node_probs.sample}."
    )
    return Grid.of("Structure-context corruption (Table 12)", note, rows)
