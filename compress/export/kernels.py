"""Choosing between onnxruntime's two int8 products, by timing both on this machine."""

import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from compress.export import int8
from compress.export.graph import Graph, WeightFile
from compress.records.manifest import WEIGHTS
from compress.runtime.cores import default_threads
from compress.runtime.sessions import cpu_session

Kernel = Literal["dynamic", "blocks"]
"""`DynamicQuantizeMatMul`, with one scale for all the activations, or `MatMulNBits`, with one for
each block of a token's."""

_MIN_WIDTH = 256
"""A narrower product takes too little time to be measured."""
_PRODUCTS, _REPEATS = 12, 9
_MIN_GAIN = 1.2
"""So that noise never decides, and one machine always writes the same bundle."""


def int8_product(graph: Graph, kernel: Kernel, states: str, weight: Tensor) -> str:
    """Multiplies by `weight` [outputs, inputs]."""
    if kernel == "blocks":
        return block_product(graph, states, *int8.quantise_blocks(weight))
    integers, scales = int8.quantise(weight)
    quantised, scale, zero_point = graph.ops("DynamicQuantizeLinear", 3, states)
    stored = integers.T.to(torch.int8)
    return graph.op("MatMulIntegerToFloat", quantised, stored, scale, scales[:, 0], zero_point)


def block_product(
    graph: Graph, states: str, values: np.ndarray, scales: np.ndarray, inputs: int
) -> str:
    layout = {"N": len(values), "K": inputs, "block_size": values.shape[2], "bits": 8}
    return graph.op("MatMulNBits", states, values, scales, accuracy_level=4, **layout)


@cache
def fastest_kernel(width: int, tokens: int) -> Kernel:
    """The kernel for a model of this width, where a product has about so many tokens."""
    if width < _MIN_WIDTH:
        return "dynamic"
    runs = {kernel: _chain_of_products(kernel, width, tokens) for kernel in get_args(Kernel)}
    seconds = dict.fromkeys(runs, np.inf)
    for _ in range(_REPEATS):
        for kernel, run in runs.items():
            start = time.perf_counter()
            run()
            seconds[kernel] = min(seconds[kernel], time.perf_counter() - start)
    return "blocks" if seconds["dynamic"] > _MIN_GAIN * seconds["blocks"] else "dynamic"


def _chain_of_products(kernel: Kernel, width: int, tokens: int) -> Callable[[], object]:
    """Feed-forward products with random weights, too many to stay in a core's own cache."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (folder / WEIGHTS).open("wb") as file:
            graph = Graph(WeightFile(file))
            states, shape = graph.input("states", 1, tokens, width), (4 * width, width)
            for _ in range(_PRODUCTS):
                weight = torch.from_numpy(rng.standard_normal(shape, np.float32) / shape[1] ** 0.5)
                states, shape = int8_product(graph, kernel, states, weight), shape[::-1]
            graph.output("result", states)
        graph.save(folder / "graph")
        content, weights = (folder / "graph").read_bytes(), (folder / WEIGHTS).read_bytes()
    session = cpu_session(content, weights, default_threads())
    return partial(session.run, None, {"states": np.ones((1, tokens, width), np.float32)})
