"""A pruned model in, a folder for `ORTModelForSeq2SeqLM.from_pretrained` out."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from compress.export import int8
from compress.export.graph import WeightFile
from compress.export.optimum.graphs import decoder_graph, encoder_graph
from compress.export.stock.files import save_configuration
from compress.export.t5_graph import GraphSource, T5Graph
from compress.model.batches import Batch
from compress.model.checkpoints.loading import Checkpoint
from compress.model.t5 import T5
from compress.records.cuts import Precision

_GRAPHS: dict[str, Callable[[GraphSource], T5Graph]] = {
    "encoder_model.onnx": encoder_graph,
    "decoder_model.onnx": partial(decoder_graph, with_past=False),
    "decoder_with_past_model.onnx": partial(decoder_graph, with_past=True),
}


def export(
    model: T5, source: Checkpoint, precision: Precision, calibration: Sequence[Batch], folder: Path
) -> None:
    """`model` is the checkpoint's after its cuts, each of which removes heads or channels."""
    weight_only = frozenset[str]()
    if precision == "int8":
        model, weight_only = int8.prepare(model, calibration)
    model = model.to("cpu")
    folder.mkdir(parents=True)
    for name, build in _GRAPHS.items():
        # From a model hub, optimum fetches a graph's weights only under this name.
        with torch.device("cpu"), (folder / f"{name}_data").open("wb") as file:
            build(GraphSource(model, WeightFile(file), precision, weight_only)).save(folder / name)
    save_configuration(source.original, source, folder)
