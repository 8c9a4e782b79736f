"""A pruned model in, a bundle out."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from compress.data.tokens import Vocabulary
from compress.export import int8
from compress.export.bundle import fp16, static
from compress.export.bundle.decoder import decoder_graph, output_graph
from compress.export.bundle.encoder import encoder_graph, schema_graph, stages
from compress.export.graph import WeightFile
from compress.export.t5_graph import GraphSource, T5Graph, kv_names
from compress.model.batches import Batch
from compress.model.surgery import check_sees_input
from compress.model.t5 import T5
from compress.records import manifest
from compress.records.base import file_digest
from compress.records.cuts import Matching, Plan
from compress.records.draft_head import DraftHead
from compress.records.manifest import DraftModel, Layout, Manifest, Origin, Table


def export(
    model: T5,
    plan: Plan,
    origin: Origin,
    vocabulary: Vocabulary,
    draft_model: DraftModel,
    calibration: Sequence[Batch],
    folder: Path,
    matching: Matching = "exact",
    draft_head: DraftHead | None = None,
) -> None:
    """Writes a bundle into a new folder.

    The manifest comes last, so a half-written bundle never loads.
    `model` has had the plan's cuts. Without `calibration`, only an fp32 bundle is fit to answer.
    """
    check_sees_input(model)
    weight_only = frozenset[str]()
    if plan.precision == "int8" and calibration:
        model, weight_only = int8.prepare(model, calibration)
    elif plan.precision == "fp16" and calibration:
        model = fp16.prepare(model, calibration)
    folder.mkdir(parents=True)
    with torch.device("cpu"), (folder / manifest.WEIGHTS).open("wb") as file:
        source = GraphSource(model.to("cpu"), WeightFile(file), plan.precision, weight_only)
        for name, build in _graph_builders(model, plan).items():
            build(source).save(folder / name)
        layout = _store_layout(source)
    (folder / manifest.TOKENIZER).write_text(_compact_json(vocabulary.definition), encoding="utf-8")
    draft_model.write(folder / manifest.DRAFT_MODEL, indent=None)
    if draft_head and plan.target == "cpu":
        (folder / manifest.DRAFT_HEAD).write_bytes(draft_head.to_bytes())
    layout.write(folder / manifest.LAYOUT)
    Manifest(
        origin=origin,
        target=plan.target,
        precision=plan.precision,
        focus=plan.focus,
        matching=matching,
        input_format=vocabulary.input_format,
        names_database=vocabulary.names_database,
        decoding=plan.decoding,
        digests={path.name: file_digest(path) for path in sorted(folder.iterdir())},
    ).write(folder / manifest.MANIFEST)


@lru_cache(1)
def _compact_json(definition: str) -> str:
    return json.dumps(json.loads(definition), separators=(",", ":"))


def _graph_builders(model: T5, plan: Plan) -> dict[str, Callable[[GraphSource], T5Graph]]:
    """Chooses the target's graphs, by their file names."""
    if plan.target == "cuda":
        return {
            manifest.ENCODER_GRAPH: static.encoder_graph,
            manifest.DECODER_GRAPH: static.decoder_graph,
            manifest.OUTPUT_GRAPH: output_graph,
        }
    builders: dict[str, Callable[[GraphSource], T5Graph]] = {
        manifest.ENCODER_GRAPH: encoder_graph,
        manifest.DECODER_GRAPH: decoder_graph,
        manifest.OUTPUT_GRAPH: output_graph,
    }
    if model.cached_depth:
        builders[manifest.SCHEMA_GRAPH] = schema_graph
    return builders


def _store_layout(source: GraphSource) -> Layout:
    """Stores the arrays that the runtime reads itself, and returns where they are."""
    model, weights = source.model, source.weights
    embedding = _store_table(source, model.embedding)
    unembedding = _store_table(source, model.unembedding)
    encoder_positions = weights.add(model.encoder.positions.numpy())
    # The decoder's learned prefix is what its cache starts with.
    past = {}
    for sub in model.decoder.sublayers:
        if sub.module == "decoder.self" and sub.prefix is not None:
            for name, entries in zip(kv_names(f"past.{sub.layer}"), sub.prefix, strict=True):
                past[name] = weights.add(entries.numpy())
    return Layout(
        start=model.start,
        end=model.end,
        embedding=embedding,
        unembedding=unembedding,
        encoder_positions=encoder_positions,
        input_prefix=model.prefix_length("decoder.cross"),
        past=past,
        placed=model.decoder.prefix_positions > 0,
        caches_whole_schema=model.cached_layers > 0 and model.cached_depth > 0,
        stages={layer: model.dropped_by(layer) for layer in stages(model)},
    )


def _store_table(source: GraphSource, table: Tensor) -> Table:
    if source.precision == "int8":
        values, scales = map(source.weights.add, int8.quantise_table(table))
        return Table(values=values, scales=scales)
    stored = table.half() if source.precision == "fp16" else table
    return Table(values=source.weights.add(stored.numpy()), scales=None)
