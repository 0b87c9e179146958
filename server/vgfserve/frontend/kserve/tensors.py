"""KServe's data types and tensor encodings."""

import struct
from typing import Any

import ml_dtypes
import numpy as np

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import Method
from vgfserve.protocol.tensors import Header

from ._generated import inference_pb2 as pb

# Each type, and the field of InferTensorContents that may hold it in place of raw bytes.
_TYPES: dict[str, tuple[np.dtype[Any], str | None]] = {
    "BOOL": (np.dtype(np.bool_), "bool_contents"),
    "UINT8": (np.dtype(np.uint8), "uint_contents"),
    "UINT16": (np.dtype(np.uint16), "uint_contents"),
    "UINT32": (np.dtype(np.uint32), "uint_contents"),
    "UINT64": (np.dtype(np.uint64), "uint64_contents"),
    "INT8": (np.dtype(np.int8), "int_contents"),
    "INT16": (np.dtype(np.int16), "int_contents"),
    "INT32": (np.dtype(np.int32), "int_contents"),
    "INT64": (np.dtype(np.int64), "int64_contents"),
    "FP16": (np.dtype(np.float16), None),
    "FP32": (np.dtype(np.float32), "fp32_contents"),
    "FP64": (np.dtype(np.float64), "fp64_contents"),
    "BF16": (np.dtype(ml_dtypes.bfloat16), None),
}
# KServe has no fp8, which travels as its bit patterns.
_FP8 = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))
DATATYPES = {dtype: name for name, (dtype, _) in _TYPES.items()} | dict.fromkeys(_FP8, "UINT8")

_NUMBERS_AT_ONCE = 1 << 15

InputTensor = pb.ModelInferRequest.InferInputTensor


def input_dtype(method: Method, tensor: InputTensor) -> np.dtype[Any]:
    datatype = tensor.datatype
    if datatype not in _TYPES:
        expected = ", ".join(f"{spec.name!r} as {DATATYPES[spec.dtype]}" for spec in method.inputs)
        raise InvalidRequestError(f"input {tensor.name!r} has the datatype {datatype!r}; expected {expected}")
    if datatype == "UINT8":
        for spec in method.inputs:
            if spec.dtype in _FP8 and spec.name == tensor.name:
                return spec.dtype
    return _TYPES[datatype][0]


def typed_size(tensor: InputTensor) -> int:
    """The bytes that an input will take, which came as a list of numbers."""
    dtype, field = _TYPES[tensor.datatype]
    if field is None or any(given.name != field for given, _ in tensor.contents.ListFields()):
        place = f"contents.{field} or raw_input_contents" if field else "raw_input_contents"
        raise InvalidRequestError(f"input {tensor.name!r} is {tensor.datatype}: expected its data in {place}")
    return len(getattr(tensor.contents, field)) * dtype.itemsize


def read_typed(tensor: InputTensor, data: memoryview) -> None:
    """Writes those bytes. One call for all the numbers would hold up the event loop for seconds."""
    dtype, field = _TYPES[tensor.datatype]
    numbers = getattr(tensor.contents, field or "")
    array = np.frombuffer(data, dtype)
    try:
        for start in range(0, len(array), _NUMBERS_AT_ONCE):
            array[start : start + _NUMBERS_AT_ONCE] = numbers[start : start + _NUMBERS_AT_ONCE]
    except OverflowError:
        raise InvalidRequestError(f"input {tensor.name!r} has a value that {dtype} cannot hold") from None


def classify(output: Header, data: memoryview, count: int, batched: bool) -> tuple[tuple[int, ...], bytes]:
    """The shape and bytes of a BYTES tensor that holds "score:index" for each row's `count` best classes."""
    rows = np.frombuffer(data, output.dtype).reshape(output.shape[0] if batched else 1, -1)
    best = np.argsort(-rows.astype(np.float64), kind="stable")[:, :count]
    labels = [f"{row[i]!s}:{i}".encode() for row, indexes in zip(rows, best, strict=True) for i in indexes]
    text = b"".join(struct.pack("<I", len(label)) + label for label in labels)
    return best.shape if batched else best.shape[1:], text
