"""Schedules attention on matrices that a whole workgroup holds, and that the driver loads and stores."""

import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from vgfserve.compiler import build
from vgfserve.compiler.buffers import stored_bytes
from vgfserve.compiler.build import divide_up
from vgfserve.compiler.element_types import FP16, FP32
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node, Shape
from vgfserve.compiler.schedule.attention.problem import (
    AttentionSchedule,
    AttentionScheduler,
    Sizes,
    is_masked,
)
from vgfserve.compiler.strided import Strided, as_strided
from vgfserve.compiler.target import WIDEST_ACCESS, Target, WorkgroupShape

_MIN_QUERIES = 16  # below this, the subgroups' kernel fills its matrices better, with a group's other heads
_THREADS, _TILE = 128, 64
_RESIDENT = 4  # workgroups that a multiprocessor runs at once


@dataclass(frozen=True)
class WorkgroupSchedule(AttentionSchedule):
    path: ClassVar[str] = "workgroup-attention"

    rows: int  # queries of a workgroup
    keys: int  # at each step

    def __str__(self) -> str:
        return f"{self.rows} rows x {self.keys} keys, {self.threads} threads"

    def granules(self, target: Target) -> WorkgroupShape | None:
        return next((shape for shape in target.workgroup_shapes if shape.threads == self.threads), None)


class Placed(NamedTuple):
    """Where matrices lie. The shape is [requests, *a split of the groups, ..., rows, columns]."""

    shape: Shape
    strided: Strided


def placements(group: Group, target: Target) -> list[Placed] | None:
    """Of the queries, keys, values and result, if the driver can address them all."""
    assert group.anchor is not None
    result = _result_as_view(group)
    if result is None or not target.storage_16bit:
        return None
    views = [*((operand, group.members) for operand in group.anchor.inputs[:3]), result]
    found = [placed for node, members in views if (placed := _place(node, members, target))]
    return found if len(found) == len(views) else None


def _result_as_view(group: Group) -> tuple[Node, set[Node]] | None:
    """The anchor as views of the root, if only a cast and a change of order lie between them."""
    anchor, node, casts = group.anchor, group.root, 0
    while node is not anchor:
        if node.operator not in ("RESHAPE", "TRANSPOSE", "CAST"):
            return None
        casts += node.operator == "CAST"
        node = node.inputs[0]
    if len(group.results) > 1 or casts > 1 or group.root.dtype not in (FP16, FP32):
        return None
    views = [group.root]
    for each in reversed(group.transposes):
        views.append(build.reshape(views[-1], *each.shape))
        views.append(build.transpose(views[-1], *map(each["perms"].index, range(len(each.shape)))))
    views.append(build.reshape(views[-1], *node.shape))
    return views[-1], set(views) - {group.root}


def _place(node: Node, members: Container[Node], target: Target) -> Placed | None:
    requests, groups, *rest = node.shape
    # A model that was exported with a batch has two axes in its groups.
    for outer in (size for size in range(1, groups + 1) if groups % size == 0):
        shape = (requests, outer, groups // outer, *rest)
        if strided := as_strided(node, members, shape):
            *starts, row, column = strided.strides
            is_aligned = math.gcd(strided.offset, row, *starts) * node.dtype.size % WIDEST_ACCESS == 0
            fits = stored_bytes(strided.source) <= target.binding_span
            return (
                Placed(shape, strided) if is_aligned and fits and column == 1 and row >= shape[-1] else None
            )
    return None


def suits_workgroups(group: Group, target: Target) -> bool:
    # Its weights and results never leave their matrices, so only the driver can round them.
    if not (target.workgroup_shapes and target.rounds_halves) or Sizes.of(group).queries < _MIN_QUERIES:
        return False
    return placements(group, target) is not None and any(WorkgroupScheduler(group, target).candidates())


class WorkgroupScheduler(AttentionScheduler[WorkgroupSchedule]):
    kind = WorkgroupSchedule
    path = WorkgroupSchedule.path

    def choose(self) -> WorkgroupSchedule:
        """Registers hold twice the usual scores only if heads are small. They go where they gain more."""
        sizes, rows, keys = self._sizes, _TILE, _TILE
        blocks = divide_up(sizes.queries, _TILE)
        is_full = sizes.groups * sizes.heads * blocks > _RESIDENT * self.target.multiprocessors
        if max(sizes.depth, sizes.width) <= _TILE:
            if not is_full or sizes.keys <= 2 * _TILE:
                keys *= 2  # fewer steps wait for memory
            elif is_masked(self.group) and blocks % 2 == 0:
                rows *= 2  # more rows share a mask's loads
        return min(
            self.candidates(),
            key=lambda each: (abs(each.threads - _THREADS), abs(each.rows - rows), abs(each.keys - keys)),
        )

    def _proposals(self) -> Iterator[WorkgroupSchedule]:
        for shape, share, keys in itertools.product(self.target.workgroup_shapes, (2, 1), (32, 64, 128)):
            yield WorkgroupSchedule(shape.threads, shape.threads // share, keys)

    def _faults(self, schedule: WorkgroupSchedule) -> Iterator[str]:
        sizes, shape = self._sizes, schedule.granules(self.target)
        if shape is None:
            yield f"the device has no matrices for {schedule.threads} threads"
        elif schedule.rows % shape.m or schedule.keys % shape.n or schedule.keys % shape.k:
            yield f"its rows and keys must be multiples of {shape}"
        if max(schedule.rows, schedule.keys, sizes.depth, sizes.width) > self.target.max_workgroup_matrix:
            yield f"a matrix may have at most {self.target.max_workgroup_matrix} rows or columns"
        yield from self._workgroup_faults(schedule.threads, self.target.workgroup_matrix_bytes)
