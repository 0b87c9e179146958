"""Tells when a view is no more than an offset and strides into a stored tensor."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from vgfserve.compiler.arrangement import Run, split_runs
from vgfserve.compiler.buffers import is_in_slot
from vgfserve.compiler.ir import Node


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
    offset, runs = 0, list(map(Run, node.shape, node.strides)) if node.strides else [Run(node.size, 1)]
    for view in reversed(views):
        if view.operator == "RESHAPE":
            continue
        if (axes := split_runs(runs, view.inputs[0].shape)) is None:
            return None
        if view.operator == "TRANSPOSE":
            axes = [axes[axis] for axis in view["perms"]]
        elif view.operator == "TILE":
            axes = [[Run(count, 0), *axis] for count, axis in zip(view["multiples"], axes, strict=True)]
        else:
            for axis, size in enumerate(view.shape):
                if size != view.inputs[0].shape[axis]:
                    if len(axes[axis]) > 1:
                        return None
                    stride = axes[axis][0].stride
                    offset, axes[axis] = offset + view["start"][axis] * stride, [Run(size, stride)]
        runs = [run for axis in axes for run in axis]
    axes = split_runs(runs, shape)
    if axes is None or any(len(axis) > 1 for axis in axes):
        return None
    return Strided(node, offset, tuple(axis[0].stride if axis else 0 for axis in axes))
