"""KServe's data types and tensor encodings."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import Method
from vgfserve.protocol.tensors import Header
from vgfserve.signatures import Shape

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
DTYPES = {name: dtype for name, (dtype, _) in _TYPES.items()}

_NUMBERS_AT_ONCE = 1 << 15

InputTensor = pb.ModelInferRequest.InferInputTensor


def input_dtype(method: Method, name: str, datatype: str) -> np.dtype[Any]:
    if datatype not in _TYPES:
        expected = ", ".join(f"{spec.name!r} as {DATATYPES[spec.dtype]}" for spec in method.inputs)
        raise InvalidRequestError(f"input {name!r} has the datatype {datatype!r}; expected {expected}")
    if datatype == "UINT8":
        for spec in method.inputs:
            if spec.dtype in _FP8 and spec.name == name:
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


def ranked_rows(shape: Shape, *, has_batch_axis: bool) -> Shape:
    """The leading axes of an output along which `classification` ranks each row by itself.

    They are the batch axis, and the first of the model's own unless that is the axis of the classes.
    """
    batch, own = (shape[:1], shape[1:]) if has_batch_axis else ((), shape)
    if len(own) < 2 or (own[0] > 1 and math.prod(own[1:]) == 1):
        return batch
    return batch if batch and own[0] == 1 else batch + own[:1]


def classify(output: Header, data: memoryview, shape: Shape, labels: Sequence[str]) -> bytes:
    """A BYTES tensor with "score:index", or "score:index:label", for each row's best classes."""
    scores = np.frombuffer(data, output.dtype).reshape(math.prod(shape[:-1]), -1)
    best = np.argsort(-scores.astype(np.float64), kind="stable")[:, : shape[-1]]
    text = bytearray()
    for row, indexes in zip(scores, best, strict=True):
        for index in indexes:
            label = f":{labels[index]}" if index < len(labels) and labels[index] else ""
            entry = f"{row[index]!s}:{index}{label}".encode()
            text += struct.pack("<I", len(entry)) + entry
    return bytes(text)
