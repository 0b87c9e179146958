"""Reads untrusted FlatBuffers through generated accessors: Python's flatbuffers has no verifier.

The VGF reader uses it too, so the caller names the type of error to raise.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flatbuffers.table import Table

from vgfserve.tracebacks import detached

MAX_ENTRIES = 500_000
_MAX_SHARING = 4


class FlatBuffer:
    """One buffer. Every table that it hands out checks its ranges.

    Many offsets may point at one object, so that a small file unfolds without end. What is read is therefore
    counted, in bytes against the buffer's size and in entries against a fixed limit.
    """

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._bytes_left = _MAX_SHARING * len(data)
        self._entries_left = MAX_ENTRIES

    def root(self, kind: Any) -> Any:
        return self.table(kind.GetRootAs(self._data))

    def table(self, accessor: Any) -> Any:
        """Check a table that a generated accessor returned; None stays None."""
        if accessor is not None:
            self.spend(size=4, entries=1)
            accessor._tab = _CheckedTable(self, self._data, accessor._tab.Pos)
        return accessor

    def member(self, union: Table | None, kind: Any) -> Any:
        """The table that a union field holds."""
        if union is None:
            raise ValueError("a union has a type but no value")
        accessor = kind()
        accessor.Init(self._data, union.Pos)
        return self.table(accessor)

    def items(self, owner: Any, field: str) -> Iterator[Any]:
        """A vector of strings or structs."""
        count = getattr(owner, f"{field}Length")()
        self.spend(size=4 * count, entries=count)
        return map(getattr(owner, field), range(count))

    def tables(self, owner: Any, field: str) -> Iterator[Any]:
        return map(self.table, self.items(owner, field))

    def numbers(self, owner: Any, field: str) -> tuple[Any, ...]:
        array = self._array(owner, field)
        self.spend(entries=array.size)
        return tuple(array.tolist())

    def view(self, owner: Any, field: str) -> memoryview:
        """A vector's bytes, not copied."""
        return self._array(owner, field).view(np.uint8).data

    def spend(self, size: int = 0, entries: int = 0) -> None:
        self._bytes_left -= size
        self._entries_left -= entries
        if self._bytes_left < 0:
            raise ValueError("it refers to far more data than it holds")
        if self._entries_left < 0:
            raise ValueError(f"it has more than {MAX_ENTRIES:,} entries")

    def _array(self, owner: Any, field: str) -> np.ndarray[Any, Any]:
        if getattr(owner, f"{field}IsNone")():
            return np.empty(0, np.uint8)
        array: np.ndarray[Any, Any] = getattr(owner, f"{field}AsNumpy")()
        self.spend(size=array.nbytes)
        return array


class _CheckedTable(Table):  # type: ignore[misc]
    """Scalars and numeric vectors are range-checked by struct and NumPy. This adds what they miss."""

    def __init__(self, buffer: FlatBuffer, data: memoryview, position: int) -> None:
        super().__init__(data, position)
        self._buffer = buffer
        vtable = position - struct.unpack_from("<i", data, position)[0]
        vtable_size, table_size = struct.unpack_from("<HH", data, max(vtable, 0))
        if vtable < 0 or vtable_size < 4 or max(vtable + vtable_size, position + table_size) > len(data):
            raise ValueError("a table lies outside it")

    def String(self, off: int) -> bytes:
        start = self.Indirect(off)
        (length,) = struct.unpack_from("<I", self.Bytes, start)
        if start + 4 + length >= len(self.Bytes):
            raise ValueError("a string runs past its end")
        self._buffer.spend(size=length)
        return bytes(super().String(off))


def text(field: bytes | None) -> str:
    return (field or b"").decode()


def within(data: memoryview, offset: int, size: int, what: str, error: type[ValueError]) -> memoryview:
    if offset + size > len(data):
        raise error(
            f"the file is cut short: {what} ends at byte {offset + size:,}, but there are {len(data):,}"
        )
    return data[offset : offset + size]


@contextmanager
def reading(data: memoryview, what: str, error: type[ValueError]) -> Iterator[FlatBuffer]:
    """Within the block, any sign of damage becomes an `error` that names `what`."""
    try:
        yield FlatBuffer(data)
    except error:
        raise
    except (struct.error, TypeError) as cause:  # flatbuffers raises TypeError for an offset beyond 32 bits
        raise error(f"{what} is damaged: an offset is out of range") from detached(cause)
    except ValueError as cause:
        raise error(f"{what} is damaged: {cause}") from detached(cause)
