"""Tensors are read and written as the onnx package does it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from hybrid_verifier.formats.graph.onnx.messages import TensorProto, array_in, dtype_of, overwrite

TYPES = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 UINT64 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"


@pytest.mark.parametrize("name", TYPES.split())
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_each_type_in_each_layout(name, raw, shape):
    code = getattr(onnx.TensorProto, name)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    array = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    theirs = helper.make_tensor("t", code, shape, array.tobytes() if raw else array.ravel(), raw)
    ours = array_in(TensorProto.FromString(theirs.SerializeToString()))
    assert dtype_of(code) == dtype
    np.testing.assert_array_equal(ours, array, strict=True)


@pytest.mark.parametrize("entries", [{"raw_data": bytes(8)}, {"float_data": [1, 2]}, {}])
def test_a_tensor_that_lacks_entries_is_refused(entries):
    with pytest.raises(ValueError, match="reshape"):
        array_in(TensorProto(dims=[3], data_type=TensorProto.FLOAT, **entries))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_overwriting(dtype):
    tensor = TensorProto(name="t", dims=[1], data_type=TensorProto.FLOAT, float_data=[1])
    overwrite(tensor, array := np.arange(6, dtype=dtype).reshape(2, 3).T)
    assert tensor.SerializeToString() == numpy_helper.from_array(array, "t").SerializeToString()
