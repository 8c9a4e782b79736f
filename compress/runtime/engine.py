"""A loaded bundle: its graphs behind the decoding pipeline."""

from pathlib import Path

from compress.data.tokens import Vocabulary
from compress.decoding.confidence.model import DEFAULT_WEIGHTS
from compress.decoding.pipeline import EngineOptions, Pipeline, Settings
from compress.errors import CompressError
from compress.records.cuts import Device
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cpu import CpuBackend
from compress.runtime.cuda_backend import CudaBackend
from compress.runtime.sessions import check_cuda


def load_backend(contents: BundleFiles, threads: int, device: Device) -> CpuBackend | CudaBackend:
    """Loads a bundle's graphs into the backend for the target that it was exported for."""
    if contents.manifest.target == "cuda":
        return CudaBackend(contents, threads, device)
    if device == "cuda":
        check_cuda()
        raise CompressError(
            f"{contents.folder} was made for the CPU, and its graphs do not run on a GPU. Make one "
            "with `compress prune RUN --target cuda`."
        )
    return CpuBackend(contents, threads)


class Engine(Pipeline):
    """The pipeline over a bundle, with the settings of its manifest as `options` change them."""

    def __init__(
        self,
        bundle: Path | BundleFiles,
        threads: int,
        options: EngineOptions | None = None,
        device: Device = "cpu",
    ) -> None:
        contents = bundle if isinstance(bundle, BundleFiles) else BundleFiles(bundle)
        manifest, options = contents.manifest, options or EngineOptions()
        self.graphs = load_backend(contents, threads, device)
        vocabulary = Vocabulary(contents.tokenizer, manifest.input_format, manifest.names_database)
        stored = Settings(
            decoding=manifest.decoding,
            matching=manifest.matching,
            focus=manifest.focus,
            weights=manifest.confidence or DEFAULT_WEIGHTS,
        )
        settings = options.applied_to(stored)
        super().__init__(
            self.graphs, vocabulary, contents.draft_model, settings, contents.draft_head
        )
