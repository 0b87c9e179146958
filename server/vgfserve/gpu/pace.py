"""How long commands may take on a device, and how to cut those that are too long for one submit.

A kernel driver resets a GPU whose job outlasts its watchdog, which on amdgpu is 2 s. The first run must be
safe too, so nothing is measured: the speeds here are below those of slow devices.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from vgfserve.gpu.physical import PhysicalDevice

Grid = tuple[int, int, int]

_SUBMIT_SECONDS = 0.25
_WORK_A_SECOND = 32e9  # of one multiprocessor: half of what 64 lanes do at 1 GHz
_COPIED_BYTES_A_SECOND = 4e9  # whatever the GPU's size, since a copy may cross the bus
_DISPATCH_SECONDS = 10e-6  # with its barrier
_PAGE_BYTES = 4096
# What a device counts as if it does not report its size.
_DISCRETE_MULTIPROCESSORS, _INTEGRATED_MULTIPROCESSORS = 16, 2


@dataclass(frozen=True)
class Pace:
    multiprocessors: int
    submit_seconds: float = _SUBMIT_SECONDS  # the most that one submit may be estimated to take

    @classmethod
    def of(cls, physical: PhysicalDevice) -> "Pace":
        info = physical.info
        assumed = _DISCRETE_MULTIPROCESSORS if info.kind == "discrete" else _INTEGRATED_MULTIPROCESSORS
        return cls(physical.multiprocessors or assumed, math.inf if info.is_cpu else _SUBMIT_SECONDS)

    def dispatch_seconds(self, grid: Grid, work: int) -> float:
        """`work` is that of one workgroup, as the compiler counts it."""
        waves = math.ceil(math.prod(grid) / self.multiprocessors)
        return _DISPATCH_SECONDS + waves * work / _WORK_A_SECOND

    def copy_seconds(self, size: int) -> float:
        return size / _COPIED_BYTES_A_SECOND

    def must_cut(self, grid: Grid, work: int) -> bool:
        can_cut = work > 0 and math.prod(grid) > self.multiprocessors
        return can_cut and self.dispatch_seconds(grid, work) > self.submit_seconds

    def cut_grid(self, grid: Grid, work: int) -> Iterator[tuple[Grid, Grid]]:
        """The first workgroup and the size of each box. One workgroup on each multiprocessor is the least."""
        if not self.must_cut(grid, work):
            yield (0, 0, 0), grid
            return
        waves = int((self.submit_seconds - _DISPATCH_SECONDS) * _WORK_A_SECOND / work)
        most = max(1, waves) * self.multiprocessors
        width, height, _ = grid
        steps = most, max(1, most // width), max(1, most // (width * height))
        for (x, across), (y, down), (z, deep) in product(*map(_runs, grid, steps)):
            yield (x, y, z), (across, down, deep)

    def cut_bytes(self, size: int) -> Iterator[tuple[int, int]]:
        """The offset and the size of each piece of a copy or a fill."""
        if self.copy_seconds(size) <= self.submit_seconds:
            yield 0, size
        else:
            pages = int(self.submit_seconds / self.copy_seconds(_PAGE_BYTES))
            yield from _runs(size, max(1, pages) * _PAGE_BYTES)


def _runs(total: int, step: int) -> Iterator[tuple[int, int]]:
    return ((start, min(step, total - start)) for start in range(0, total, step))
