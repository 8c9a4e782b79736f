"""A pruned model in, a bundle out."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from compress.data.tokens import Vocabulary
from compress.errors import CompressError
from compress.export.bundle import fp16 as half
from compress.export.bundle import int8, static
from compress.export.bundle.decoder import decoder_graph, output_graph
from compress.export.bundle.encoder import cached_depth, encoder_graph, schema_graph
from compress.export.bundle.graph import WeightFile
from compress.export.bundle.layers import Layers, Source
from compress.model.batches import Batch
from compress.model.t5 import T5
from compress.records import manifest as files
from compress.records.base import file_digest
from compress.records.cuts import Matching, Plan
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
) -> None:
    """Writes into a new folder. The manifest comes last, so a half-written bundle never loads.

    `model` has had the plan's cuts. Without `calibration`, only an fp32 bundle is fit to answer.
    """
    if not any(sub.module == "decoder.cross" for sub in model.decoder.sublayers):
        raise CompressError(
            "The plan removes all cross-attention, so no answer could see its input."
        )
    wide = frozenset[str]()
    if plan.precision == "int8" and calibration:
        model, wide = int8.prepare(model, calibration)
    elif plan.precision == "fp16" and calibration:
        model = half.prepare(model, calibration)
    folder.mkdir(parents=True)
    with torch.device("cpu"), (folder / files.WEIGHTS).open("wb") as file:
        source = Source(model.to("cpu"), WeightFile(file), plan.precision, wide)
        for name, build in _graphs(model, plan).items():
            build(source).save(folder / name)
        layout = Layout(
            start=model.start,
            end=model.end,
            embedding=_table(source, source.model.embedding),
            unembedding=_table(source, source.model.unembedding),
            encoder_positions=source.weights.add(source.model.encoder.positions.numpy()),
            input_prefix=max(
                s.prefix_length for s in model.sublayers if s.module == "decoder.cross"
            ),
            past={
                f"past.{sub.layer}.{part}": source.weights.add(entries.numpy())
                for sub in source.model.decoder.sublayers
                if sub.module == "decoder.self" and sub.prefix is not None
                for part, entries in zip(("keys", "values"), sub.prefix, strict=True)
            },
            placed=model.decoder.placed > 0,
        )
    (folder / files.TOKENIZER).write_text(_compact(vocabulary.definition), encoding="utf-8")
    draft_model.write(folder / files.DRAFT_MODEL, indent=None)
    layout.write(folder / files.LAYOUT)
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
    ).write(folder / files.MANIFEST)


@lru_cache(1)
def _compact(definition: str) -> str:
    return json.dumps(json.loads(definition), separators=(",", ":"))


def _graphs(model: T5, plan: Plan) -> dict[str, Callable[[Source], Layers]]:
    if plan.target == "cuda":
        return {
            files.ENCODER_GRAPH: static.encoder_graph,
            files.DECODER_GRAPH: static.decoder_graph,
        }
    return {
        files.ENCODER_GRAPH: encoder_graph,
        files.DECODER_GRAPH: decoder_graph,
        files.OUTPUT_GRAPH: output_graph,
        **({files.SCHEMA_GRAPH: schema_graph} if cached_depth(model) else {}),
    }


def _table(source: Source, table: Tensor) -> Table:
    if source.precision == "int8":
        values, scales = map(source.weights.add, int8.quantise_table(table))
        return Table(values=values, scales=scales)
    stored = table.half() if source.precision == "fp16" else table
    return Table(values=source.weights.add(stored.numpy()), scales=None)
