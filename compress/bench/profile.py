"""Where a bundle's time goes, by onnxruntime's own profiler."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from compress.runtime.engine import Engine, Request

OUTSIDE = "outside the graphs"


def profile(bundle: Path, requests: Sequence[Request], threads: int) -> dict[str, float]:
    """Milliseconds a question, by graph and sublayer, such as "decoder decoder.ffn.2"."""
    spent: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(bundle, threads, profile=Path(folder))
        for _, database, schema in requests:
            engine.database(database, schema)
        start = time.perf_counter()
        for request in requests:
            engine.answer(*request)
        spent[OUTSIDE] = round(1e6 * (time.perf_counter() - start))
        for name, session in engine.graphs.sessions.items():
            for event in json.loads(Path(session.session.end_profiling()).read_bytes()):
                if event["name"] == "model_run":
                    spent[OUTSIDE] -= event["dur"]
                elif event["cat"] == "Node":
                    scope = event["name"].rpartition("/")[0].partition("/")[0]
                    spent[f"{Path(name).stem} {scope}".strip()] += event["dur"]
    return {part: total / 1000 / len(requests) for part, total in spent.items()}


def shares(spent: dict[str, float]) -> dict[str, float]:
    """With the layers of each module added up."""
    parts: dict[str, float] = {}
    for part, milliseconds in spent.items():
        name = part.rstrip("0123456789.")
        parts[name] = parts.get(name, 0.0) + milliseconds / sum(spent.values())
    return dict(sorted(parts.items(), key=lambda part: -part[1]))
