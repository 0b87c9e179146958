"""Schedules attention on the matrices of subgroups. Each thread does the softmax of one query."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.schedule.attention.problem import AttentionSchedule, AttentionScheduler, Sizes
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape, Target

_MAX_HEAD = 128  # a thread keeps a query and its result in registers
_SMALL_HEAD = 64


def _padded(size: int) -> int:
    """Rows that lie an odd number of cells apart use different banks of shared memory."""
    return (divide_up(size, WIDEST_ACCESS) | 1) * WIDEST_ACCESS


@dataclass(frozen=True)
class SubgroupSchedule(AttentionSchedule):
    path: ClassVar[str] = "subgroup-attention"

    shape: MatrixShape
    keys: int  # at each step

    def __str__(self) -> str:
        return f"{self.threads} rows x {self.keys} keys"

    @property
    def row_bytes(self) -> int:
        """A thread's part of shared memory holds its scores, and then its weights and a row of factors."""
        return _padded(max(4 * self.keys, 2 * self.keys + 4 * self.shape.n))

    def key_bytes(self, sizes: Sizes) -> int:
        return _padded(2 * round_up(sizes.depth, self.shape.k))

    def value_bytes(self, sizes: Sizes) -> int:
        return _padded(2 * round_up(sizes.width, self.shape.n))

    def shared_bytes(self, sizes: Sizes) -> int:
        return self.threads * self.row_bytes + self.keys * (self.key_bytes(sizes) + self.value_bytes(sizes))


def can_multiply(sizes: Sizes, target: Target) -> bool:
    shape = target.matrix_shape("fp16")
    if shape is None or not _suits(shape, target) or max(sizes.depth, sizes.width) > _MAX_HEAD:
        return False
    least = SubgroupSchedule(target.subgroup_size, shape, math.lcm(shape.n, shape.k))
    return least.threads <= target.max_workgroup_size and least.shared_bytes(sizes) <= target.max_shared_bytes


def _suits(shape: MatrixShape, target: Target) -> bool:
    return not (target.subgroup_size % shape.m or 2 * shape.n % WIDEST_ACCESS or 2 * shape.k % WIDEST_ACCESS)


class SubgroupScheduler(AttentionScheduler[SubgroupSchedule]):
    kind = SubgroupSchedule
    path = SubgroupSchedule.path

    def choose(self) -> SubgroupSchedule:
        sizes, target = self._sizes, self.target
        # Large heads leave few registers for scores, and for each thread's share of the next tiles.
        threads, keys = (64, 32) if max(sizes.depth, sizes.width) <= _SMALL_HEAD else (128, 16)
        keys = 1 if target.is_cpu else min(keys, sizes.keys)  # a CPU driver unrolls each multiplication
        threads = min(threads, sizes.rows)
        return min(
            self.candidates(),
            key=lambda each: (abs(math.log(each.keys / keys)), abs(math.log(each.threads / threads))),
        )

    def _proposals(self) -> Iterator[SubgroupSchedule]:
        shape = self.target.matrix_shape("fp16")
        assert shape is not None
        for subgroups, fragments in itertools.product((1, 2, 4, 8), range(1, 3 if self.target.is_cpu else 5)):
            yield SubgroupSchedule(
                subgroups * self.target.subgroup_size, shape, fragments * math.lcm(shape.n, shape.k)
            )

    def _faults(self, schedule: SubgroupSchedule) -> Iterator[str]:
        shape, target = schedule.shape, self.target
        if shape not in target.matrix_shapes or shape.operand != "fp16" or not _suits(shape, target):
            yield f"the device cannot multiply its operands as {shape}"
        if schedule.threads % target.subgroup_size:
            yield f"a workgroup must be whole subgroups of {target.subgroup_size}"
        if schedule.keys % shape.n or schedule.keys % shape.k:
            yield "the keys of a step must fill whole matrices"
        yield from self._workgroup_faults(schedule.threads, schedule.shared_bytes(self._sizes))
