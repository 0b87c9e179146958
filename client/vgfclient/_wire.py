"""Messages and arrays to bytes and back, for both the client and the server.

Bulk bytes bypass protobuf, which would copy them twice in each direction: `serialize` copies them once
and `parse` not at all. Calls that use these two give gRPC no serializer.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ._generated import workload_service_pb2 as pb

Array: TypeAlias = NDArray[Any]
Bytes: TypeAlias = bytes | memoryview
RunMessage: TypeAlias = pb.RunWorkloadRequest | pb.RunWorkloadResponse
_Message = TypeVar("_Message", pb.RunWorkloadRequest, pb.RunWorkloadResponse, pb.UploadModelRequest)

SERVICE = pb.DESCRIPTOR.services_by_name["WorkloadService"].full_name

# Leaves room for the other fields under gRPC's default limit of 4 MiB a message.
CHUNK_BYTES = 3 << 20

DTYPES: dict[int, np.dtype[Any]] = {
    pb.DATA_TYPE_BOOL: np.dtype(np.bool_),
    pb.DATA_TYPE_UINT8: np.dtype(np.uint8),
    pb.DATA_TYPE_UINT16: np.dtype(np.uint16),
    pb.DATA_TYPE_UINT32: np.dtype(np.uint32),
    pb.DATA_TYPE_UINT64: np.dtype(np.uint64),
    pb.DATA_TYPE_INT8: np.dtype(np.int8),
    pb.DATA_TYPE_INT16: np.dtype(np.int16),
    pb.DATA_TYPE_INT32: np.dtype(np.int32),
    pb.DATA_TYPE_INT64: np.dtype(np.int64),
    pb.DATA_TYPE_FLOAT16: np.dtype(np.float16),
    pb.DATA_TYPE_FLOAT32: np.dtype(np.float32),
    pb.DATA_TYPE_FLOAT64: np.dtype(np.float64),
    pb.DATA_TYPE_BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    pb.DATA_TYPE_FLOAT8_E4M3FN: np.dtype(ml_dtypes.float8_e4m3fn),
    pb.DATA_TYPE_FLOAT8_E5M2: np.dtype(ml_dtypes.float8_e5m2),
}
DATA_TYPES: dict[np.dtype[Any], Any] = {dtype: data_type for data_type, dtype in DTYPES.items()}

_DATA_TAG = b"\x0a"  # field 1, length-delimited
_MORE = pb.RunWorkloadRequest(more=True).SerializeToString()  # the same field in a response
_MAX_RANK = 32


class MalformedTensorError(ValueError):
    """Tensor descriptions that make no sense, or that disagree with their data."""


def parse(kind: type[_Message], raw: bytes) -> tuple[_Message, memoryview]:
    """A message and its `data`; use that view, not the field. Raises protobuf's DecodeError."""
    if raw[:1] == _DATA_TAG:
        size = 0
        for index, byte in enumerate(raw[1:6]):
            size |= (byte & 0x7F) << 7 * index
            start = index + 2
            if byte < 0x80:
                if start + size > len(raw):
                    break
                message = kind.FromString(raw[start + size :])
                # Where a field is repeated on the wire, the last one counts.
                return message, memoryview(message.data or memoryview(raw)[start : start + size])
    message = kind.FromString(raw)
    return message, memoryview(message.data)


def serialize(message: RunMessage | pb.UploadModelRequest, buffers: Sequence[Bytes] = ()) -> Iterator[bytes]:
    """The one or more wire messages that carry `message` with the flat byte `buffers` as its `data`."""
    fields = message.SerializeToString()
    more = b"" if isinstance(message, pb.UploadModelRequest) else _MORE
    pieces: list[Bytes] = []
    size = 0
    for buffer in buffers:
        while size + len(buffer) > CHUNK_BYTES:
            view, room = memoryview(buffer), CHUNK_BYTES - size
            yield b"".join((data_prefix(CHUNK_BYTES), *pieces, view[:room], fields, more))
            buffer, fields, pieces, size = view[room:], b"", [], 0
        pieces.append(buffer)
        size += len(buffer)
    yield b"".join((data_prefix(size), *pieces, fields))


@lru_cache  # a stream's messages are nearly always of one size
def data_prefix(size: int) -> bytes:
    prefix = bytearray(_DATA_TAG)
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return bytes(prefix)


def flat_bytes(array: Array) -> memoryview:
    """The array's elements in row-major order; a copy only where it is not contiguous."""
    return array.ravel().view(np.uint8).data


def pack(arrays: Mapping[str, Array], tensors: Any) -> list[memoryview]:
    """Describe `arrays` in `tensors`, a message's inputs or outputs, and return the buffers to serialize."""
    buffers = []
    for name, array in arrays.items():
        tensors.add(name=name, data_type=DATA_TYPES[array.dtype], shape=array.shape)
        buffers.append(flat_bytes(array))
    return buffers


def _layout(tensor: pb.Tensor) -> tuple[np.dtype[Any], list[int], int]:
    dtype, shape = DTYPES.get(tensor.data_type), tensor.shape[:]
    if dtype is None:
        raise MalformedTensorError(f"tensor {tensor.name!r} has the unknown data type {tensor.data_type}")
    if len(shape) > _MAX_RANK or (shape and min(shape) < 0):
        raise MalformedTensorError(f"tensor {tensor.name!r} has the impossible shape {shape[:_MAX_RANK]}")
    return dtype, shape, math.prod(shape) * dtype.itemsize


def unpack(tensors: Iterable[pb.Tensor], data: Bytes | Array) -> dict[str, Array]:
    """Views of the flat bytes `data` by name. They may be unaligned, and are read-only if `data` is."""
    arrays: dict[str, Array] = {}
    offset = 0
    for tensor in tensors:
        name = tensor.name
        dtype, shape, size = _layout(tensor)
        if name in arrays:
            raise MalformedTensorError(f"tensor {name!r} is given twice")
        if offset + size > len(data):
            raise MalformedTensorError(
                f"tensor {name!r} is {dtype}{shape}: expected {size} bytes, got {len(data) - offset}"
            )
        try:
            arrays[name] = np.ndarray(shape, dtype, data, offset)
        except ValueError:  # empty, with other dimensions too large for NumPy
            raise MalformedTensorError(f"tensor {name!r} has the impossible shape {shape}") from None
        offset += size
    if offset != len(data):
        raise MalformedTensorError(f"expected {offset} bytes of tensor data, got {len(data)}")
    return arrays
