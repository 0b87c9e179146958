"""Tensors as JSON arrays.

As Python's objects, 64 MiB of them could take 2 GB, and parsing it in one call would hold up the event loop
for seconds. So the arrays are cut out of the document, and converted a piece at a time once admitted.
"""

import json
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from vgfserve.errors import InvalidRequestError

from .documents import MAX_DEPTH, MAX_REST_BYTES

INDEX = "\0data"  # the key that takes the place of "data", and gives its array's index
BYTES_A_NUMBER = 26  # the most that one takes as text

_DATA = re.compile(rb'"data"[ \t\r\n]*:[ \t\r\n]*\[')
_INDEX_KEY = json.dumps(INDEX).encode()
_SPACE = b" \t\r\n"
_PIECE_BYTES = 32 << 10
_NUMBERS_AT_ONCE = 4096
# By NumPy's kind. Any other is a float's.
_ALLOWED: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}


class Array:
    """The text of one, which holds neither strings nor objects."""

    def __init__(self, text: bytearray, start: int, end: int) -> None:
        self._text, self._start, self._end = text, start, end

    def __len__(self) -> int:
        """Its numbers, at any depth, if it is sound."""
        commas = self._text.count(b",", self._start, self._end)
        if commas or self._end - self._start > _PIECE_BYTES:
            return commas + 1
        return 1 if self._text[self._start : self._end].strip(b"[]" + _SPACE) else 0

    def read(self, name: str, dtype: np.dtype[Any], target: memoryview) -> None:
        """`target` has room for exactly its length."""
        array, done = np.frombuffer(target, dtype), 0
        allowed = _ALLOWED.get(dtype.kind, {int, float})
        try:
            for numbers in self._pieces() if len(array) else ():
                if wrong := set(map(type, numbers)) - allowed:
                    example = json.dumps(next(each for each in numbers if type(each) in wrong))
                    raise ValueError(f"{example} is not a value of that type")
                if dtype.kind in _ALLOWED:
                    array[done : done + len(numbers)] = numbers
                else:
                    _round(np.array(numbers, np.float64), array[done : done + len(numbers)])
                done += len(numbers)
        except OverflowError:
            raise InvalidRequestError(f"input {name[:80]!r} has a value that {dtype} cannot hold") from None
        except ValueError as error:
            reason = f"not valid JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
            raise InvalidRequestError(f"the data of input {name[:80]!r}, {dtype}: {reason}") from None

    def _pieces(self) -> Iterator[list[Any]]:
        """Cut at commas. As in Triton, any nesting will do."""
        text, start, depth = self._text, self._start, 0
        while start < self._end:
            end = text.find(b",", start + _PIECE_BYTES, self._end)
            end = self._end if end < 0 else end
            if end - start > 2 * _PIECE_BYTES:
                raise ValueError("a value is too long, or nested too deeply")
            piece = bytes(text[start:end])
            if b"[" in piece or b"]" in piece:
                depth = _follow_nesting(piece, depth)
            if (depth == 0) != (end == self._end):
                raise ValueError("its brackets do not match")
            numbers = json.loads(b"[" + piece.translate(None, b"[]") + b"]")
            if not numbers:
                raise ValueError("a value is missing")
            yield numbers
            start = end + 1


def _follow_nesting(piece: bytes, before: int) -> int:
    """The depth after a piece, each of whose brackets must stand beside a comma or its like."""
    characters = np.frombuffer(b",%s," % piece.translate(None, _SPACE), np.uint8)
    opens, closes, commas = (characters == each for each in b"[],")
    depths = before + np.cumsum(opens.view(np.int8) - closes.view(np.int8))
    if depths.max() > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    is_misplaced = (opens[1:] & ~(opens | commas)[:-1]) | (closes[:-1] & ~(closes | commas)[1:])
    if is_misplaced.any() or depths[1:-2].min(initial=1) < 1:
        raise ValueError("its brackets do not match")
    return int(depths[-1])


def _round(numbers: np.ndarray[Any, Any], target: np.ndarray[Any, Any]) -> None:
    with np.errstate(over="ignore"):
        target[:] = numbers
    if (np.isinf(target) & np.isfinite(numbers)).any():
        raise OverflowError


def cut_arrays(text: bytearray) -> tuple[bytearray, list[Array]]:
    """The document without its tensors' arrays, and those."""
    rest, arrays, position = bytearray(), list[Array](), 0
    while found := _DATA.search(text, position, position + MAX_REST_BYTES - len(rest)):
        start = found.end() - 1
        limit = len(text)
        for stop in b'"}':  # the quote first, since it is never further off than the next array
            limit = at if (at := text.find(stop, start, limit)) >= 0 else limit
        end = text.rfind(b"]", start, limit) + 1
        if not end:  # it has strings, or no end
            break
        rest += text[position : found.start()] + b"%s:%d" % (_INDEX_KEY, len(arrays))
        arrays.append(Array(text, start, end))
        position = end
    if len(rest) + len(text) - position > MAX_REST_BYTES:
        raise InvalidRequestError(
            f"the body must be JSON with no more than {MAX_REST_BYTES} bytes outside its tensors' data. "
            "If binary tensors follow it, give its length as Inference-Header-Content-Length"
        )
    return rest + text[position:], arrays


def write_numbers(dtype: np.dtype[Any], data: bytes) -> bytes:
    """A flat array. Like Triton's, it may hold NaN and Infinity, which strict parsers refuse."""
    array = np.frombuffer(data, dtype)
    pieces = (array[start : start + _NUMBERS_AT_ONCE] for start in range(0, len(array), _NUMBERS_AT_ONCE))
    texts = (json.dumps(piece.tolist(), separators=(",", ":"))[1:-1].encode() for piece in pieces)
    return b"[%s]" % b",".join(texts)


def write_strings(data: bytes) -> bytes:
    """Of a BYTES tensor."""
    strings, end = [], 0
    while end < len(data):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        strings.append(data[start:end].decode())
    return json.dumps(strings).encode()
