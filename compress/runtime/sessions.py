"""onnxruntime sessions, which run where they were asked to or not at all."""

import ctypes
import os
import sys
import weakref
from contextlib import redirect_stdout
from importlib.metadata import packages_distributions
from typing import Any

import numpy as np

from compress.errors import CompressError
from compress.records.cuts import Device
from compress.records.manifest import OUTPUT_GRAPH, WEIGHTS
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.cores import usable_cpus

# Its official builds send telemetry, and only this, before it starts, stops all of it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import onnxruntime
    from onnxruntime import OrtValue as OrtValue
    from onnxruntime import RunOptions as RunOptions
except ModuleNotFoundError as error:
    raise CompressError(
        "onnxruntime is not installed. In compress's source folder, run `pip install '.[cpu]'`, or "
        "take the gpu extra."
    ) from error

onnxruntime.disable_telemetry_events()  # For a host program that had started it already.

Arrays = dict[str, np.ndarray]

_CUDA = "CUDAExecutionProvider"
# Without the strict mode, a fused norm may sum its squares in half precision.
_CUDA_OPTIONS = {"enable_cuda_graph": "1", "enable_skip_layer_norm_strict_mode": "1"}


_LIVE_SESSIONS: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _abandon_sessions() -> None:
    """Freeing a session joins its threads, and a forked child has none, so it would hang."""
    for session in _LIVE_SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session.session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


def check_cuda() -> None:
    if _CUDA in onnxruntime.get_available_providers():
        return
    both = "onnxruntime-gpu" in packages_distributions().get("onnxruntime", ())
    cause = "has overwritten onnxruntime-gpu" if both else "is installed, and not onnxruntime-gpu"
    raise CompressError(
        f"CUDA cannot be used: the CPU build of onnxruntime {cause}. Run `pip uninstall "
        "onnxruntime onnxruntime-gpu`, then install the gpu extra from compress's source folder."
    )


class Session:
    def __init__(
        self, contents: BundleFiles, name: str, threads: int, device: Device = "cpu"
    ) -> None:
        if device == "cuda":
            options = _options(contents.weights, threads)
            self.session = _on_cuda(contents.graphs[name], name, options)
        else:
            self.session = cpu_session(contents.graphs[name], contents.weights, threads)
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.session.disable_fallback()
        _LIVE_SESSIONS.add(self)

    def run(self, inputs: Arrays) -> list[np.ndarray]:
        return self.session.run(self.outputs, inputs)

    def replay(self, binding: Any, options: RunOptions) -> None:
        # A copy from the host may return before it has arrived, and the graph has its own stream.
        binding.synchronize_inputs()
        self.session.run_with_iobinding(binding, options)

    def named(self, inputs: Arrays) -> Arrays:
        return dict(zip(self.outputs, self.run(inputs), strict=True))


def cpu_session(graph: bytes, weights: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = _options(weights, threads)
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    session.borrowed_weights = weights  # It reads them in place, so they must outlive it.
    return session


def _options(weights: bytes, threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.add_external_initializers_from_files_in_memory([WEIGHTS], [weights], [len(weights)])
    # A product waits for its slowest thread, so one without a core would hold up all the others.
    options.intra_op_num_threads = min(threads, usable_cpus())
    options.log_severity_level = 3
    # Each graph has its own threads. Idle ones must soon leave the cores to the next graph's.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "400")
    # Shapes differ from call to call, so a remembered memory plan is never used again.
    options.enable_mem_pattern = False
    return options


def _on_cuda(
    graph: bytes, name: str, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    """Left to itself, onnxruntime warns and takes the CPU, for one node or for all."""
    check_cuda()
    with redirect_stdout(sys.stderr):  # It prints what it cannot find.
        onnxruntime.preload_dlls()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    advice = (
        "It needs an NVIDIA GPU that `nvidia-smi` lists, a driver for the CUDA version that "
        "onnxruntime-gpu was built for, and the libraries that the gpu extra installs."
    )
    # The output layer is one product of any number of states, so it is not captured.
    provider_options = {} if name == OUTPUT_GRAPH else _CUDA_OPTIONS
    try:
        session = onnxruntime.InferenceSession(
            graph, options, [(_CUDA, provider_options)], enable_fallback=False
        )
    except (RuntimeError, onnxruntime.capi.onnxruntime_pybind11_state.Fail) as error:
        raise CompressError(f"CUDA cannot be used: {str(error).strip()} {advice}") from error
    if _CUDA not in session.get_providers():
        raise CompressError(f"CUDA cannot be used: onnxruntime could not load it. {advice}")
    if strays := nodes_elsewhere(session, _CUDA):
        raise CompressError(
            f"In {name}, {', '.join(strays)} would run on the CPU. Upgrade onnxruntime-gpu."
        )
    return session


def nodes_elsewhere(session: onnxruntime.InferenceSession, provider: str) -> list[str]:
    parts = session.get_provider_graph_assignment_info()
    return [node.name for part in parts if part.ep_name != provider for node in part.get_nodes()]
