import grpc
import ml_dtypes
import numpy as np
import pytest

from vgfclient import TensorSpec, VgfError
from vgfclient._arrays import as_array


def convert(value, dtype):
    return as_array("x", value, [TensorSpec("x", np.dtype(dtype), (), None)])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([[-128, 127]], np.int8),
        ([1.0, 2.0], np.int32),
        ((0, 1), np.bool_),
        (5, np.int16),
        (0.1, np.float32),
        ([0.1, 1e-3, 2.5], np.float16),
        ([float("nan"), float("inf"), -0.0], np.float32),
        (np.random.default_rng(0).random(9, np.float32).tolist(), np.float32),
        ([1 << 24, -3], np.float32),
        ([0.5, -3, float("nan")], ml_dtypes.bfloat16),
        ([448, -2], ml_dtypes.float8_e4m3fn),
        ([np.int8([1, 2]), np.int8([3, 4])], np.int8),
        ([], np.int8),
    ],
)
def test_lists_take_the_models_type(value, dtype):
    converted, expected = convert(value, dtype), np.array(value, dtype)
    assert (converted.dtype, converted.shape) == (expected.dtype, expected.shape)
    assert converted.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([128], np.int8),
        ([-1], np.uint64),
        ([1 << 63], np.int64),
        ([1.5], np.int32),
        ([float("nan")], np.int32),
        ([2], np.bool_),
        ([(1 << 24) + 1], np.float32),
        ([0.123456789012], np.float32),
        ([1e40], np.float32),
        ([1e-60], np.float32),
        ([70000], np.float16),
        ([257], ml_dtypes.bfloat16),
        ([3.14159], ml_dtypes.bfloat16),
        ([float("inf")], ml_dtypes.float8_e4m3fn),
    ],
)
def test_a_list_that_would_lose_something_is_refused(value, dtype):
    with pytest.raises(VgfError, match=f"{np.dtype(dtype)}, which cannot hold") as caught:
        convert(value, dtype)
    assert caught.value.code is grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("value", [[[1], [1, 2]], "text", None, [1 << 70], np.array([1j])])
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises(VgfError, match="input 'x'"):
        convert(value, np.int32)


def test_arrays_keep_their_type_but_not_their_byte_order():
    assert convert(np.float64(1), np.float32).dtype == np.float64
    assert convert(np.array([1, 2], ">i4"), np.int8).tobytes() == np.array([1, 2], "<i4").tobytes()


class Tensor:
    """Behaves as PyTorch's does."""

    def __init__(self, values, dtype="torch.float32", requires_grad=False):
        self.values, self.dtype, self.requires_grad = values, dtype, requires_grad

    def float(self):
        return Tensor(self.values, requires_grad=self.requires_grad)

    def __array__(self, dtype=None):
        if self.requires_grad:
            raise RuntimeError("use tensor.detach()")
        if self.dtype == "torch.bfloat16":
            raise TypeError("unsupported type")
        return np.float32(self.values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_are_read_through_the_array_protocol(dtype):
    converted = convert(Tensor([1.5, -3], f"torch.{dtype}"), np.int8)
    assert (converted.dtype.name, converted.tolist()) == (dtype, [1.5, -3])
    with pytest.raises(VgfError, match=r"input 'x' cannot be read as an array: use tensor\.detach"):
        convert(Tensor([1.5], f"torch.{dtype}", requires_grad=True), np.int8)
