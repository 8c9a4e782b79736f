"""Where a bundle's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from compress.decoding.pipeline import Request
from compress.records import manifest
from compress.records.cuts import Device
from compress.runtime.engine import Engine

_PARTS = {
    manifest.SCHEMA_GRAPH: "schema, when not cached",
    manifest.ENCODER_GRAPH: "encoder",
    manifest.DECODER_GRAPH: "decoder steps",
    manifest.OUTPUT_GRAPH: "whole vocabulary, in strings and in doubt",
}
_PYTHON = "Python: values, linker, drafts, checks"


def profile(
    bundle: Path, requests: Sequence[Request], threads: int, device: Device = "cpu"
) -> dict[str, float]:
    """Milliseconds a question in each of the bundle's graphs, and in the Python around them.

    It wraps the sessions' calls, since onnxruntime's own profiler would add half to a decoder step.
    """
    engine = Engine(bundle, threads, device=device)
    if device == "cuda":  # The first pass captures the CUDA graphs.
        for request in requests:
            engine.answer(*request)
    spent = defaultdict[str, float](float)

    def timed(part: str, run: Callable[..., object], *arguments: object) -> object:
        start = time.perf_counter()
        outputs = run(*arguments)
        spent[part] += time.perf_counter() - start
        return outputs

    for graph, session in engine.graphs.sessions.items():
        for method in ("run", "replay"):
            setattr(session, method, partial(timed, _PARTS[graph], getattr(session, method)))
    # A database is opened only once, so that is left out of a question's time.
    for _, database, schema in requests:
        engine.databases.get(database, schema)
    start = time.perf_counter()
    for request in requests:
        engine.answer(*request)
    spent[_PYTHON] = time.perf_counter() - start - sum(spent.values())
    return {part: 1000 * seconds / len(requests) for part, seconds in spent.items()}
