"""A pruned model in, a bundle out."""

import json
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from compress.data.tokens import Vocabulary
from compress.errors import CompressError
from compress.export import int8
from compress.export.decoder import decoder_graph, output_graph
from compress.export.encoder import cached_depth, encoder_graph, schema_graph
from compress.export.graph import WeightFile
from compress.export.layers import Source
from compress.model.batches import Batch
from compress.model.t5 import T5
from compress.records import manifest as files
from compress.records.base import file_digest
from compress.records.cuts import Precision
from compress.records.manifest import Habits, Layout, Manifest, Origin, Table


def export(
    model: T5,
    origin: Origin,
    vocabulary: Vocabulary,
    habits: Habits,
    calibration: Sequence[Batch],
    precision: Precision,
    folder: Path,
) -> None:
    """Writes into a new folder. The manifest comes last, so a half-written bundle never loads.

    Without `calibration`, an int8 bundle is fit only for timing.
    """
    if not any(sub.module == "decoder.cross" for sub in model.decoder.sublayers):
        raise CompressError(
            "The plan removes all cross-attention, so no answer could see its input."
        )
    wide = frozenset[str]()
    if precision == "int8" and calibration:
        model, wide = int8.prepare(model, calibration)
    graphs = {
        files.ENCODER_GRAPH: encoder_graph,
        files.DECODER_GRAPH: decoder_graph,
        files.OUTPUT_GRAPH: output_graph,
    }
    if cached_depth(model):
        graphs[files.SCHEMA_GRAPH] = schema_graph
    folder.mkdir(parents=True)
    with (folder / files.WEIGHTS).open("wb") as file:
        weights = WeightFile(file)
        for file_name, build in graphs.items():
            build(Source(model, weights, precision, wide)).save(folder / file_name)
        embedding = _table(weights, model.embedding, precision)
        unembedding = _table(weights, model.unembedding, precision)
        positions = weights.add(model.encoder.positions.numpy())
    compact = json.dumps(json.loads(vocabulary.definition), separators=(",", ":"))
    (folder / files.TOKENIZER).write_text(compact, encoding="utf-8")
    habits.write(folder / files.HABITS, indent=None)
    Layout(
        start=model.start,
        end=model.end,
        embedding=embedding,
        unembedding=unembedding,
        encoder_positions=positions,
    ).write(folder / files.LAYOUT)
    digests = {path.name: file_digest(path) for path in sorted(folder.iterdir())}
    Manifest(origin=origin, precision=precision, digests=digests).write(folder / files.MANIFEST)


def _table(weights: WeightFile, table: Tensor, precision: Precision) -> Table:
    if precision == "fp32":
        return Table(values=weights.add(table.numpy()), scales=None)
    values, scales = int8.quantise_table(table)
    return Table(values=weights.add(values), scales=weights.add(scales))
