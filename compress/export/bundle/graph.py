"""Building ONNX graphs whose weights share one file."""

from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from compress.records.manifest import WEIGHTS, Array

_CONTRIB = (
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
    "SkipSimplifiedLayerNormalization",
)
_INLINE_BYTES = 1024
_ALIGNMENT = 64


class WeightFile:
    """Stores each distinct array once, however many graphs use it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[bytes, int] = {}

    def add(self, array: np.ndarray) -> Array:
        content = array.tobytes()
        key = sha256(content).digest()
        if key not in self._offsets:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._offsets[key] = self._file.tell()
            self._file.write(content)
        return Array(offset=self._offsets[key], dtype=array.dtype.name, shape=array.shape)


class Graph:
    """Values are named by strings. Anything else that is given to `op` becomes a constant."""

    def __init__(self, weights: WeightFile, half: bool = False) -> None:
        self.scope = ""
        """Begins the names of the nodes that follow, so that a profile can be read by sublayer."""
        self._weights = weights
        self._float = TensorProto.FLOAT16 if half else TensorProto.FLOAT
        self._graph = onnx.GraphProto(name="compress")
        self._shared: dict[tuple[object, ...], list[str]] = {}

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
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(
        self,
        kind: str,
        count: int,
        *inputs: str | ArrayLike,
        skip: range = range(0),
        **attributes: Any,
    ) -> list[str]:
        """A node with `count` outputs, less those to `skip`. Asked for twice, it is built once."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        key = (kind, count, *names, repr(attributes))
        if key not in self._shared:
            name = f"{self.scope}/{kind}.{len(self._graph.node)}"
            self._shared[key] = outputs = ["" if n in skip else f"{name}.{n}" for n in range(count)]
            domain = "com.microsoft" if kind in _CONTRIB else None
            node = helper.make_node(kind, names, outputs, name, domain=domain, **attributes)
            self._graph.node.append(node)
        return self._shared[key]

    def save(self, path: Path) -> None:
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(self._graph, opset_imports=opsets, ir_version=10), path)

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        if array.dtype == np.float32:
            array = array.astype(helper.tensor_dtype_to_np_dtype(self._float), copy=False)
        inline = array.nbytes <= _INLINE_BYTES
        place = array.tobytes() if inline else self._weights.add(array).offset
        key = (array.dtype, array.shape, place)
        if key not in self._shared:
            self._shared[key] = [name := f"constant.{len(self._graph.initializer)}"]
            if inline:
                tensor = numpy_helper.from_array(array, name)
            else:
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                tensor = TensorProto(name=name, data_type=kind, dims=array.shape)
                tensor.data_location = TensorProto.EXTERNAL
                entries = {"location": WEIGHTS, "offset": place, "length": array.nbytes}
                for field, entry in entries.items():
                    tensor.external_data.add(key=field, value=str(entry))
            self._graph.initializer.append(tensor)
        return self._shared[key][0]
