"""Where a bundle's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from compress.decoding.pipeline import Request
from compress.records import manifest as files
from compress.records.cuts import Device
from compress.runtime.engine import Engine

_PARTS = {
    files.SCHEMA_GRAPH: "schema, when not cached",
    files.ENCODER_GRAPH: "encoder",
    files.DECODER_GRAPH: "decoder steps",
    files.OUTPUT_GRAPH: "whole vocabulary, in strings",
}
_PYTHON = "Python: values, linker, drafts, checks"


def profile(
    bundle: Path, requests: Sequence[Request], threads: int, device: Device = "cpu"
) -> dict[str, float]:
    """Milliseconds a question. onnxruntime's own profiler would add half to a decoder step."""
    engine, spent = Engine(bundle, threads, device=device), defaultdict[str, float](float)
    for request in requests if device == "cuda" else ():
        engine.answer(*request)

    def timed(part: str, run: Callable[..., object], *arguments: object) -> object:
        start = time.perf_counter()
        outputs = run(*arguments)
        spent[part] += time.perf_counter() - start
        return outputs

    for name, own in engine.graphs.sessions.items():
        for method in ("run", "replay"):
            setattr(own, method, partial(timed, _PARTS[name], getattr(own, method)))
    for _, database, schema in requests:
        engine.databases.get(database, schema)
    start = time.perf_counter()
    for request in requests:
        engine.answer(*request)
    spent[_PYTHON] = time.perf_counter() - start - sum(spent.values())
    return {part: 1000 * seconds / len(requests) for part, seconds in spent.items()}
