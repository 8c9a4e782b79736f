"""A loaded bundle: its graphs behind the decoding pipeline."""

from pathlib import Path

from compress.data.tokens import Vocabulary
from compress.decoding.confidence.model import DEFAULT_WEIGHTS
from compress.decoding.pipeline import Levers, Pipeline, Settings
from compress.errors import CompressError
from compress.records.cuts import Device
from compress.runtime.contents import Contents
from compress.runtime.graphs import Graphs
from compress.runtime.sessions import check_cuda
from compress.runtime.static import StaticGraphs


def load_graphs(contents: Contents, threads: int, device: Device) -> Graphs | StaticGraphs:
    if contents.manifest.target == "cuda":
        return StaticGraphs(contents, threads, device)
    if device == "cuda":
        check_cuda()
        raise CompressError(
            f"{contents.folder} was made for the CPU, and its graphs do not run on a GPU. Make one "
            "with `compress prune RUN --target cuda`."
        )
    return Graphs(contents, threads)


class Engine(Pipeline):
    def __init__(
        self,
        bundle: Path | Contents,
        threads: int,
        levers: Levers | None = None,
        device: Device = "cpu",
    ) -> None:
        contents = bundle if isinstance(bundle, Contents) else Contents(bundle)
        manifest, levers = contents.manifest, levers or Levers()
        self.graphs = load_graphs(contents, threads, device)
        vocabulary = Vocabulary(contents.tokenizer, manifest.input_format, manifest.names_database)
        stored = Settings(
            decoding=manifest.decoding,
            matching=manifest.matching,
            focus=manifest.focus,
            weights=manifest.confidence or DEFAULT_WEIGHTS,
        )
        super().__init__(self.graphs, vocabulary, contents.habits, levers.applied_to(stored))
