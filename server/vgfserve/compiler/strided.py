"""Tells when a view is no more than an offset and strides into a stored tensor."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.ir import Node

_Run = tuple[int, int]  # a size and a stride


class Strided(NamedTuple):
    source: Node
    offset: int  # in elements, like the strides
    strides: tuple[int, ...]  # 0 along an axis that repeats, or has size 1


def as_strided(node: Node, members: Container[Node], shape: Sequence[int]) -> Strided | None:
    """Where a kernel of these members finds the node, reshaped. State and uniform constants give None."""
    views = []
    while node in members:
        if node.operator not in ("RESHAPE", "TRANSPOSE", "SLICE", "TILE"):
            return None
        views.append(node)
        node = node.inputs[0]
    if is_in_slot(node) or node.uniform_value is not None:
        return None
    offset, runs = 0, list(zip(node.shape, node.strides, strict=True)) if node.strides else [(node.size, 1)]
    for view in reversed(views):
        if view.operator == "RESHAPE":
            continue
        if (axes := _split(runs, view.inputs[0].shape)) is None:
            return None
        if view.operator == "TRANSPOSE":
            axes = [axes[axis] for axis in view["perms"]]
        elif view.operator == "TILE":
            axes = [[(count, 0), *axis] for count, axis in zip(view["multiples"], axes, strict=True)]
        else:
            for axis, size in enumerate(view.shape):
                if size != view.inputs[0].shape[axis]:
                    if len(axes[axis]) > 1:
                        return None
                    stride = axes[axis][0][1]
                    offset, axes[axis] = offset + view["start"][axis] * stride, [(size, stride)]
        runs = [run for axis in axes for run in axis]
    axes = _split(runs, shape)
    if axes is None or any(len(axis) > 1 for axis in axes):
        return None
    return Strided(node, offset, tuple(axis[0][1] if axis else 0 for axis in axes))


def _split(runs: Iterable[_Run], shape: Sequence[int]) -> list[list[_Run]] | None:
    """The fewest runs that make up each axis. None if the shape cuts across them."""
    merged: list[_Run] = []
    for size, stride in runs:
        if merged and merged[-1][1] == size * stride:
            merged[-1] = merged[-1][0] * size, stride
        elif size > 1:
            merged.append((size, stride))
    axes: list[list[_Run]] = [[] for _ in shape]
    for axis, wanted in reversed(list(enumerate(shape))):
        while wanted > 1:
            size, stride = merged.pop()
            taken = min(size, wanted)
            if max(size, wanted) % taken:
                return None
            if taken < size:
                merged.append((size // taken, stride * taken))
            axes[axis].insert(0, (taken, stride))
            wanted //= taken
    return axes
