"""Follows a tensor's elements through reshapes and transposes, to see when those undo each other."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from vgfserve.compiler.ir import Shape


class _Axis(NamedTuple):
    size: int
    stride: int  # in the original


class Arrangement(NamedTuple):
    """An order of all of a tensor's elements. No reshape changes it. Equal orders have equal axes."""

    axes: tuple[_Axis, ...]

    @classmethod
    def original(cls, size: int) -> Arrangement:
        return cls._merged([_Axis(size, 1)])

    @classmethod
    def _merged(cls, axes: Iterable[_Axis]) -> Arrangement:
        merged: list[_Axis] = []
        for size, stride in axes:
            if merged and merged[-1].stride == size * stride:
                merged[-1] = _Axis(merged[-1].size * size, stride)
            elif size > 1:
                merged.append(_Axis(size, stride))
        return cls(tuple(merged))

    def transposed(self, shape: Shape, perms: Shape) -> Arrangement | None:
        """None if the shape cuts across the axes, so that no single transpose gives the result."""
        remaining = list(self.axes)
        parts: list[list[_Axis]] = [[] for _ in shape]
        for axis, wanted in reversed(list(enumerate(shape))):
            while wanted > 1:
                size, stride = remaining.pop()
                taken = min(size, wanted)
                if max(size, wanted) % taken:
                    return None
                if taken < size:
                    remaining.append(_Axis(size // taken, stride * taken))
                parts[axis].insert(0, _Axis(taken, stride))
                wanted //= taken
        return self._merged(part for axis in perms for part in parts[axis])

    def as_transpose(self) -> tuple[Shape, Shape]:
        """A shape for the original, and the order of its axes that gives this arrangement."""
        stored = sorted(self.axes, key=lambda axis: -axis.stride)
        return tuple(axis.size for axis in stored), tuple(map(stored.index, self.axes))
