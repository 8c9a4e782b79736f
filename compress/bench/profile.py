"""Where a bundle's time goes."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from compress.records import manifest as files
from compress.runtime.engine import Engine, Request
from compress.runtime.graphs import Arrays, Session

_PARTS = {
    files.SCHEMA_GRAPH: "schema, when not cached",
    files.ENCODER_GRAPH: "encoder",
    files.DECODER_GRAPH: "decoder steps",
    files.OUTPUT_GRAPH: "whole vocabulary, in strings",
}
_PYTHON = "Python: tokens, values, drafts"


def profile(bundle: Path, requests: Sequence[Request], threads: int) -> dict[str, float]:
    """Milliseconds a question. onnxruntime's own profiler would add half to a decoder step."""
    engine, spent = Engine(bundle, threads), defaultdict[str, float](float)

    def timed(part: str, session: Session, inputs: Arrays) -> list[np.ndarray]:
        start = time.perf_counter()
        outputs = Session.run(session, inputs)
        spent[part] += time.perf_counter() - start
        return outputs

    for name, session in engine.graphs.sessions.items():
        session.run = partial(timed, _PARTS[name], session)  # type: ignore[method-assign]
    for _, database, schema in requests:
        engine.database(database, schema)
    start = time.perf_counter()
    for request in requests:
        engine.answer(*request)
    spent[_PYTHON] = time.perf_counter() - start - sum(spent.values())
    return {part: 1000 * seconds / len(requests) for part, seconds in spent.items()}
