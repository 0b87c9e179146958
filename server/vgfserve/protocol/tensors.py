"""Tensors as they are declared, announced, sent and answered."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vgfserve.signatures import Shape

# Each input's shape without the batch axis, in the model's order. Empty unless the model is dynamic.
Shapes: TypeAlias = tuple[tuple[str, Shape], ...]
Piece: TypeAlias = bytes | bytearray | memoryview

_SMALL_PIECE_BYTES = 1 << 16


class TensorSpec(NamedTuple):
    """One of a model's inputs or outputs."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape  # -1 is dynamic
    scale: float | None = None
    zero_point: int | None = None

    @property
    def static_bytes(self) -> int:
        """0 if the shape is dynamic."""
        return 0 if -1 in self.shape else math.prod(self.shape) * self.dtype.itemsize


class Header(NamedTuple):
    """What a client says of an input, before its bytes are looked at."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape


class Tensor(NamedTuple):
    """One output of a request."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    data: bytes | memoryview  # flat, dense and row-major

    def __reduce__(self) -> tuple[type["Tensor"], tuple[object, ...]]:
        return Tensor, (*self[:3], bytes(self.data))


class Payload:
    """Bytes, left in the messages that brought them. They are copied once, from there to the device."""

    __slots__ = ("_size", "pieces")

    def __init__(self, first: Piece = b"") -> None:
        self.pieces = [first]
        self._size = len(first)

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[type["Payload"], tuple[bytes]]:
        return Payload, (b"".join(self.pieces),)

    def append(self, piece: Piece) -> None:
        self._size += len(piece)
        if len(piece) >= _SMALL_PIECE_BYTES:
            self.pieces.append(piece)
        elif isinstance(self.pieces[-1], bytearray):
            self.pieces[-1] += piece  # or a flood of tiny pieces would take far more memory than is counted
        else:
            self.pieces.append(bytearray(piece))

    def part(self, start: int, stop: int) -> "Payload":
        part = Payload()
        part.pieces, part._size = [], stop - start
        for piece in self.pieces:
            if start < len(piece) and stop > 0:
                part.pieces.append(memoryview(piece)[max(start, 0) : stop])
            start, stop = start - len(piece), stop - len(piece)
        return part
