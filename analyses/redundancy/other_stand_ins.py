"""Two ways to replace a decoder sublayer's work that no plan can hold, beside its plain removal.

One is a low-rank linear map in its place. The other is to give cross-attention the keys and values
of the layer below.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from analyses.redundancy.workbench import Workbench
from compress.interventions.fitting.least_squares import solve, with_ones
from compress.model import forward
from compress.model.batches import Batch
from compress.model.t5 import T5, Sublayer
from compress.records.analysis import CutFinding, Grid
from compress.records.cuts import Cut

_SUBLAYERS = 3
_RANK = 64
"""It then has half the weights of one head."""
_FITTING_QUESTIONS = 96


def grids(bench: Workbench, sublayers: Sequence[CutFinding]) -> list[Grid]:
    """`sublayers` are the findings on whole sublayers. The cheapest of the decoder's are tried."""
    by_name = {sub.name: sub for sub in bench.model.decoder.sublayers}
    removals = {}
    for finding in sorted(sublayers, key=lambda finding: finding.alone.value):
        (cut,) = finding.cuts
        if sub := by_name.get(f"{cut.module}.{cut.layers[0]}"):
            removals[sub] = finding.alone.value
    cheapest = list(removals)[:_SUBLAYERS]
    meter = bench.calibrated.meter
    low_rank = {}
    for sub, linear_map in _low_rank_maps(bench, cheapest).items():
        divergences = meter.divergences(bench.model, decode=partial(_decode, sub, linear_map))
        low_rank[sub.name] = {"its mean": removals[sub], f"rank {_RANK}": float(divergences.mean())}

    note = f"Divergence in nats a question, on {bench.lab.describe(bench.questions)}."
    return [
        Grid.of("A low-rank map in a sublayer's place", note, low_rank),
        Grid.of("Cross-attention with the keys and values below it", note, _shared_keys(bench)),
    ]


def _shared_keys(bench: Workbench) -> dict[str, dict[str, float]]:
    """Tries a low, a middle and a high layer."""
    layers, rows = bench.model.cross_attention, {}
    for index in sorted({1, len(layers) // 2, len(layers) - 1} - {0, len(layers)}):
        sub = layers[index]
        shared = replace(sub, inputs=torch.cat([sub.inputs[:1], layers[index - 1].inputs[1:]]))
        model = bench.model.map(lambda each: shared if each is sub else each)  # noqa: B023
        rows[sub.name] = {
            "its mean": bench.cost([Cut(module=sub.module, layers=[sub.layer])]).value,
            "shared": float(bench.calibrated.meter.divergences(model).mean()),
        }
    return rows


@torch.no_grad()
def _low_rank_maps(bench: Workbench, sublayers: list[Sublayer]) -> dict[Sublayer, Tensor]:
    """[D + 1, D]: reduced-rank regression of each sublayer's output on its normalised input."""
    seen: dict[Sublayer, list[tuple[Tensor, Tensor]]] = {sub: [] for sub in sublayers}

    def observe(sub: Sublayer, states: Tensor, normed: Tensor, activations: Tensor) -> None:
        if sub in seen:
            seen[sub].append((with_ones(normed), activations @ sub.output.flatten(0, 1)))

    data = bench.calibrated.data
    for batch in data.batches(bench.lab.reduced(_FITTING_QUESTIONS), 3, data.focus):
        forward.force(bench.model, *batch, observe)
    maps = {}
    for sub, pairs in seen.items():
        inputs, outputs = map(torch.cat, zip(*pairs, strict=True))
        full = solve(inputs.T @ inputs, inputs.T @ outputs)
        directions = torch.linalg.svd(inputs @ full, full_matrices=False).Vh[:_RANK]
        maps[sub] = full @ directions.T @ directions
    return maps


def _decode(sub: Sublayer, linear_map: Tensor, model: T5, batch: Batch, encoded: Tensor) -> Tensor:
    """Runs the decoder with the map in the sublayer's place."""
    source, target = batch
    cross = forward.cross_keys(model, source, encoded)
    keys = forward.decoder_keys(forward.causal_keys(model, target), cross)
    sublayers = model.decoder.sublayers
    index = [each.name for each in sublayers].index(sub.name)
    states = forward.run(model, sublayers[:index], model.embedding[target.ids], target, keys)
    states = states + with_ones(model.normalise(states, sub.norm)) @ linear_map
    return forward.run(model, sublayers[index + 1 :], states, target, keys)
