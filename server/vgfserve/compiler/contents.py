"""The elements of constants, which are computed only when something new is asked about them.

Each compilation of a model derives its packed weights from the file's by the same steps. Those steps give a
constant its key, and the model remembers a few facts under each key, such as the digest. So a later
compilation need not touch the weights, and only one packed copy at a time is in memory.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.ordering import dependencies_first

T = TypeVar("T")
Facts = dict[tuple[str, str], Any]  # of one model, by a constant's key and the fact's name; plain data

_LITERAL_BYTES = 64  # up to this, a constant that a pass invents is its own key


class Contents:
    """An array that exists already. With `facts`, it is the model's own constant, and `name` is unique."""

    def __init__(self, array: NDArray[Any] | None, facts: Facts | None = None, name: str = "") -> None:
        self._array = array
        self._facts = facts
        self._name = name
        self._operands: Sequence[Contents] = ()

    @cached_property
    def _key(self) -> str | None:
        if self._facts is not None:
            return self._name
        array = self._array
        if array is None or array.nbytes > _LITERAL_BYTES:
            return None
        return f"{array.dtype.name} {array.tobytes().hex()}"

    @property
    def array(self) -> NDArray[Any]:
        if self._array is None:
            for contents in dependencies_first([self], lambda each: each._operands):
                contents._evaluate()
        assert self._array is not None
        return self._array

    def _evaluate(self) -> None:
        pass

    def fact(self, name: str, find: Callable[[], T]) -> T:
        """What `find` returns, which is called only the first time that the model needs it."""
        if self._facts is None or self._key is None:
            return find()
        if (self._key, name) not in self._facts:
            self._facts[self._key, name] = find()
        found: T = self._facts[self._key, name]
        return found

    @cached_property
    def uniform_value(self) -> Any:
        """The value of all elements, if they have the same bits; otherwise None."""
        return self.fact("uniform value", lambda: _uniform_value(self.array))

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The least and the greatest of integer elements."""
        return self.fact("extent", lambda: (int(self.array.min()), int(self.array.max())))

    @cached_property
    def digest(self) -> str:
        return self.fact("digest", lambda: hashlib.sha256(self.pack()).hexdigest())

    def pack(self) -> memoryview:
        """The elements in row-major order, padded to whole words.

        A copy is not kept: making it again is quick, and keeping all of them would double a model's memory.
        """
        data = np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)
        return (np.pad(data, (0, -data.size % 4)) if data.size % 4 else data).data


class DerivedContents(Contents):
    """What `compute` makes of other constants. `step` must describe all else that the result depends on."""

    def __init__(self, step: str, compute: Callable[[], NDArray[Any]], operands: Sequence[Contents]) -> None:
        super().__init__(None)
        self._compute: Callable[[], NDArray[Any]] | None = compute
        self._operands = operands
        keys = [operand._key for operand in operands]
        self._key = (
            None if None in keys else hashlib.blake2b(repr((step, keys)).encode(), digest_size=16).hexdigest()
        )
        self._facts = next((operand._facts for operand in operands if operand._facts is not None), None)

    def _evaluate(self) -> None:
        if self._compute is not None:
            # Letting go of the operands frees the arrays of earlier steps.
            self._array, self._compute, self._operands = self._compute(), None, ()


def _uniform_value(array: NDArray[Any]) -> Any:
    # Replicated constants are broadcast views, which may be far too large to scan.
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    bits = distinct.view(f"u{array.itemsize}")
    first = bits.flat[0]
    if (bits.flat[:64] != first).any() or (bits != first).any():
        return None
    return int(distinct.flat[0]) if array.dtype.kind in "biu" else float(distinct.flat[0])
