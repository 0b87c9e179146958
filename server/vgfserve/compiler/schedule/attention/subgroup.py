"""Schedules attention on the matrices of subgroups. Each thread does the softmax of one query."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.schedule.attention.problem import AttentionSchedule, AttentionScheduler, Sizes
from vgfserve.compiler.target import WIDEST_ACCESS, MatrixShape, Target

_MAX_HEAD = 128  # a thread keeps its result in registers
_SMALL_HEAD = 64
_OTHER_REGISTERS = 24
_MAX_STORED_SCORES = 1 << 21  # of one request. More would cost more than spills do, and soon not fit


def _padded(size: int) -> int:
    """Rows that lie an odd number of cells apart use different banks of shared memory."""
    return (divide_up(size, WIDEST_ACCESS) | 1) * WIDEST_ACCESS


@dataclass(frozen=True)
class SubgroupSchedule(AttentionSchedule):
    path: ClassVar[str] = "subgroup-attention"

    shape: MatrixShape
    keys: int  # at each step
    queries: Literal["registers", "shared memory"] = "registers"  # where they stay between steps

    def __str__(self) -> str:
        return f"{self.threads} rows x {self.keys} keys, queries in {self.queries}"

    @property
    def row_bytes(self) -> int:
        """A thread's part of shared memory holds its scores, and then its weights and a row of factors."""
        return _padded(max(4 * self.keys, 2 * self.keys + 4 * self.shape.n))

    def key_bytes(self, sizes: Sizes) -> int:
        return _padded(2 * round_up(sizes.depth, self.shape.k))

    def value_bytes(self, sizes: Sizes) -> int:
        return _padded(2 * round_up(sizes.width, self.shape.n))

    def shared_bytes(self, sizes: Sizes) -> int:
        queries = 0 if self.queries == "registers" else self.threads * self.key_bytes(sizes)
        tiles = self.keys * (self.key_bytes(sizes) + self.value_bytes(sizes))
        return self.threads * self.row_bytes + tiles + queries

    def registers(self, sizes: Sizes, target: Target) -> int:
        """About how many a thread needs: for its sums, its scores, the next tiles, and its queries."""
        depth, width = round_up(sizes.depth, self.shape.k), round_up(sizes.width, self.shape.n)
        staged = divide_up(self.keys * (depth + width) // 2, self.threads)
        copies = target.subgroup_size // (target.operand_threads or target.subgroup_size)
        queries = (depth if self.queries == "registers" else self.shape.k) // 2 * copies
        return _OTHER_REGISTERS + width + self.keys + staged + queries


def can_multiply(sizes: Sizes, target: Target) -> bool:
    shape = target.matrix_shape("fp16")
    if shape is None or not _suits(shape, target) or max(sizes.depth, sizes.width) > _MAX_HEAD:
        return False
    is_large = sizes.groups * sizes.rows * sizes.keys > _MAX_STORED_SCORES
    return any(is_large or _has_room(each, sizes, target) for each in _within_limits(sizes, shape, target))


def _within_limits(sizes: Sizes, shape: MatrixShape, target: Target) -> Iterator[SubgroupSchedule]:
    places: tuple[Literal["registers", "shared memory"], ...] = "registers", "shared memory"
    steps = range(1, 3 if target.is_cpu else 5)
    for subgroups, fragments, place in itertools.product((1, 2, 4, 8), steps, places):
        keys = fragments * math.lcm(shape.n, shape.k)
        schedule = SubgroupSchedule(subgroups * target.subgroup_size, shape, keys, place)
        fits = schedule.shared_bytes(sizes) <= target.max_shared_bytes
        if fits and schedule.threads <= target.max_workgroup_size:
            yield schedule


def _has_room(schedule: SubgroupSchedule, sizes: Sizes, target: Target) -> bool:
    return target.is_cpu or schedule.registers(sizes, target) < target.matrix_registers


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
            key=lambda each: (
                each.queries != "registers",
                abs(math.log(each.keys / keys)),
                abs(math.log(each.threads / threads)),
            ),
        )

    def _proposals(self) -> Iterator[SubgroupSchedule]:
        """Those that should not spill, or else the one that spills least."""
        sizes, target = self._sizes, self.target
        shape = target.matrix_shape("fp16")
        assert shape is not None
        legal = list(_within_limits(sizes, shape, target))
        roomy = [each for each in legal if _has_room(each, sizes, target)]
        yield from roomy or [min(legal, key=lambda each: each.registers(sizes, target))]

    def _faults(self, schedule: SubgroupSchedule) -> Iterator[str]:
        shape, target = schedule.shape, self.target
        if shape not in target.matrix_shapes or shape.operand != "fp16" or not _suits(shape, target):
            yield f"the device cannot multiply its operands as {shape}"
        if schedule.threads % target.subgroup_size:
            yield f"a workgroup must be whole subgroups of {target.subgroup_size}"
        if schedule.keys % shape.n or schedule.keys % shape.k:
            yield "the keys of a step must fill whole matrices"
        yield from self._workgroup_faults(schedule.threads, schedule.shared_bytes(self._sizes))
