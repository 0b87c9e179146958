"""Follows a tensor's elements through reshapes and transposes, to see when those undo each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vgfserve.compiler.ir import Shape


class Run(NamedTuple):
    size: int
    stride: int  # in the original


def _merged(runs: Iterable[Run]) -> list[Run]:
    merged: list[Run] = []
    for size, stride in runs:
        if merged and merged[-1].stride == size * stride:
            merged[-1] = Run(merged[-1].size * size, stride)
        elif size > 1:
            merged.append(Run(size, stride))
    return merged


def split_runs(runs: Iterable[Run], shape: Sequence[int]) -> list[list[Run]] | None:
    """The fewest runs that make up each axis. None if the shape cuts across them."""
    remaining = _merged(runs)
    parts: list[list[Run]] = [[] for _ in shape]
    for axis, wanted in reversed(list(enumerate(shape))):
        while wanted > 1:
            size, stride = remaining.pop()
            taken = min(size, wanted)
            if max(size, wanted) % taken:
                return None
            if taken < size:
                remaining.append(Run(size // taken, stride * taken))
            parts[axis].insert(0, Run(taken, stride))
            wanted //= taken
    return parts


class Arrangement(NamedTuple):
    """An order of all of a tensor's elements. No reshape changes it. Equal orders have equal axes."""

    axes: tuple[Run, ...]

    @classmethod
    def original(cls, size: int) -> Arrangement:
        return cls(tuple(_merged([Run(size, 1)])))

    def transposed(self, shape: Shape, perms: Shape) -> Arrangement | None:
        """None if the shape cuts across the axes, so that no single transpose gives the result."""
        if (parts := split_runs(self.axes, shape)) is None:
            return None
        return Arrangement(tuple(_merged(part for axis in perms for part in parts[axis])))

    def as_transpose(self) -> tuple[Shape, Shape]:
        """A shape for the original, and the order of its axes that gives this arrangement."""
        stored = sorted(self.axes, key=lambda axis: -axis.stride)
        return tuple(axis.size for axis in stored), tuple(map(stored.index, self.axes))
