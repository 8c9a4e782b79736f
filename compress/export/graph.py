"""Building ONNX graphs whose weights share one file."""

from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from compress.records.manifest import Array

_CONTRIB_OPS = (
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
    "SkipSimplifiedLayerNormalization",
)
_INLINE_BYTES = 1024
"""A larger constant goes into the weight file."""
_ALIGNMENT = 64


class WeightFile:
    """Stores each distinct array once, however many graphs use it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.name = file, Path(file.name).name
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray) -> Array:
        """Writes the array unless it is there already, and returns where it is."""
        content = array.tobytes()
        key = sha256(content).digest()
        if key not in self._offsets:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._offsets[key] = self._file.tell()
            self._file.write(content)
        return Array(offset=self._offsets[key], dtype=array.dtype.name, shape=array.shape)


class Graph:
    """Builds an ONNX graph. A string names a value, and any other input becomes a constant."""

    def __init__(self, weights: WeightFile, half: bool = False) -> None:
        self.scope = ""
        """Begins the names of the nodes that follow, so that a profile can be read by sublayer."""
        self._weights = weights
        self._float = TensorProto.FLOAT16 if half else TensorProto.FLOAT
        self._graph = onnx.GraphProto(name="compress")
        self._node_outputs: dict[tuple[object, ...], list[str]] = {}
        self._constants: dict[tuple[object, ...], str] = {}

    def input(self, name: str, *shape: int | str, dtype: int | None = None) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, dtype or self._float, shape))
        return name

    def output(self, name: str, value: str, dtype: int | None = None) -> str:
        self._graph.node.append(
            helper.make_node("Identity", [value], [name], f"{self.scope}/{name}")
        )
        self._graph.output.append(helper.make_tensor_value_info(name, dtype or self._float, None))
        return name

    def op(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Adds a node with one output, and returns its name."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(
        self,
        kind: str,
        count: int,
        *inputs: str | ArrayLike,
        skip: range = range(0),
        **attributes: Any,
    ) -> list[str]:
        """Adds a node with `count` outputs, less those to `skip`, and returns their names.

        A node that is asked for twice is built once.
        """
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        key = (kind, count, *names, repr(attributes))
        if key not in self._node_outputs:
            name = f"{self.scope}/{kind}.{len(self._graph.node)}"
            outputs = ["" if n in skip else f"{name}.{n}" for n in range(count)]
            domain = "com.microsoft" if kind in _CONTRIB_OPS else None
            node = helper.make_node(kind, names, outputs, name, domain=domain, **attributes)
            self._graph.node.append(node)
            self._node_outputs[key] = outputs
        return self._node_outputs[key]

    def save(self, path: Path) -> None:
        opsets = [helper.make_opsetid("", 20)]
        if any(node.domain for node in self._graph.node):
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        onnx.save(helper.make_model(self._graph, opset_imports=opsets, ir_version=10), path)

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        if array.dtype == np.float32:
            array = array.astype(helper.tensor_dtype_to_np_dtype(self._float), copy=False)
        inline = array.nbytes <= _INLINE_BYTES
        content_or_offset = array.tobytes() if inline else self._weights.add(array).offset
        key = (array.dtype, array.shape, content_or_offset)
        if key not in self._constants:
            name = f"constant.{len(self._graph.initializer)}"
            if isinstance(content_or_offset, bytes):
                tensor = numpy_helper.from_array(array, name)
            else:
                tensor = _external_tensor(name, array, self._weights.name, content_or_offset)
            self._graph.initializer.append(tensor)
            self._constants[key] = name
        return self._constants[key]


def _external_tensor(name: str, array: np.ndarray, file: str, offset: int) -> TensorProto:
    """Describes an array that lies in the weight file."""
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=data_type, dims=array.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": file, "offset": offset, "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
