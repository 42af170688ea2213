"""ONNX's protobuf classes, and the arrays in its tensors, without running `import onnx`.

That imports ml_dtypes, which takes as long as all the rest of an easy `verify`. Only a rare number
type or layout, such as bfloat16, is left to it.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import NDArray

_GENERATED = "onnx.onnx_ml_pb2"


def _schema() -> bytes:
    """From the module that protoc generated, which imports only protobuf."""
    generated = sys.modules.get(_GENERATED)
    if generated is None:
        package: Any = find_spec("onnx")
        spec: Any = PathFinder.find_spec(_GENERATED, package.submodule_search_locations)
        spec.loader.exec_module(generated := module_from_spec(spec))
    return bytes(generated.DESCRIPTOR.serialized_pb)


if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    # In a pool of their own, so that they and a later `import onnx` leave each other alone.
    _TYPES = DescriptorPool().AddSerializedFile(_schema()).message_types_by_name
    AttributeProto = GetMessageClass(_TYPES["AttributeProto"])
    GraphProto = GetMessageClass(_TYPES["GraphProto"])
    ModelProto = GetMessageClass(_TYPES["ModelProto"])
    NodeProto = GetMessageClass(_TYPES["NodeProto"])
    TensorProto = GetMessageClass(_TYPES["TensorProto"])
    ValueInfoProto = GetMessageClass(_TYPES["ValueInfoProto"])

_DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.BOOL: np.dtype("?"),
    TensorProto.UINT8: np.dtype("u1"),
    TensorProto.INT8: np.dtype("i1"),
    TensorProto.INT32: np.dtype("<i4"),
    TensorProto.INT64: np.dtype("<i8"),
    TensorProto.FLOAT16: np.dtype("<f2"),
    TensorProto.FLOAT: np.dtype("<f4"),
    TensorProto.DOUBLE: np.dtype("<f8"),
}
_LISTS: dict[int, str] = {
    TensorProto.INT32: "int32_data",
    TensorProto.INT64: "int64_data",
    TensorProto.FLOAT: "float_data",
    TensorProto.DOUBLE: "double_data",
}
"""The field that has a tensor's entries, unless they are raw bytes."""


def dtype_of(code: int) -> np.dtype[Any]:
    if code in _DTYPES:
        return _DTYPES[code]
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(code)


def array_in(tensor: TensorProto) -> NDArray[Any]:
    code, shape = tensor.data_type, tuple(tensor.dims)
    if not tensor.HasField("segment") and tensor.data_location == TensorProto.DEFAULT:
        if code in _DTYPES and tensor.HasField("raw_data"):
            return np.frombuffer(tensor.raw_data, _DTYPES[code]).reshape(shape)
        if code in _LISTS:
            return np.array(getattr(tensor, _LISTS[code]), _DTYPES[code]).reshape(shape)
    from onnx.numpy_helper import to_array

    return to_array(tensor)


def overwrite(tensor: TensorProto, array: NDArray[Any]) -> None:
    """Only the tensor's name stays."""
    (code,) = (code for code, dtype in _DTYPES.items() if dtype.type is array.dtype.type)
    raw = array.astype(_DTYPES[code]).tobytes()
    tensor.CopyFrom(TensorProto(name=tensor.name, dims=array.shape, data_type=code, raw_data=raw))
