"""Schedules contractions without matrix hardware."""

import itertools
import math
from collections.abc import Iterator

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.schedule.product import Product
from vgfserve.compiler.schedule.scheduler import Scheduler, power_of_two_below
from vgfserve.compiler.schedule.tilings import VectorSchedule
from vgfserve.compiler.target import WIDEST_ACCESS, Target

_SHORTEST_SHARE = 4  # steps; below this, splitting the depth costs more than it hides


class VectorScheduler(Scheduler[VectorSchedule]):
    kind = VectorSchedule

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self._product = Product(group)
        self.path = self._product.node["layout"]

    def choose(self) -> VectorSchedule:
        product, target = self._product, self.target
        widest = WIDEST_ACCESS // product.x.dtype.size
        longest = widest if self.path == "dot-product" else 4
        step = product.channels if product.channels < longest else math.gcd(product.channels, longest)
        steps = product.depth // step
        threads = power_of_two_below(min(256, target.max_workgroup_size))
        if target.is_cpu:
            # A subgroup is a SIMD register. With all its lanes on the same columns, weights are scalar loads.
            rows = min(4, power_of_two_below(product.rows / target.subgroup_size))
            columns = _divisor(product.columns, 16 // min(rows, 2))
            row_threads = min(target.subgroup_size, power_of_two_below(product.rows // rows))
            column_threads = target.subgroup_size // row_threads
            depth_threads = power_of_two_below(2 * steps / (target.loop_budget or 2**31))
            unroll = 1
        else:
            wanted = target.threads_to_fill * 3 // 8  # fewer will do, as each has many sums in flight
            elements = product.groups * product.rows * product.columns
            most_parts = power_of_two_below(min(32, steps / _SHORTEST_SHARE))
            columns = _divisor(product.columns, 8 if elements >= 64 * wanted else 4)
            rows = power_of_two_below(
                min(8 if elements >= 32 * wanted else 4, elements * most_parts / columns / wanted)
            )
            rows = min(rows, power_of_two_below(product.rows))
            depth_threads = min(most_parts, power_of_two_below(2 * wanted * rows * columns / elements))
            column_threads = math.gcd(product.columns // columns, 8)
            if column_threads < 4:
                column_threads = min(8, product.columns // columns)
            row_threads = max(1, 128 // (column_threads * depth_threads))
            row_threads = min(row_threads, divide_up(product.rows, rows))
            unroll = max(1, min(4, 256 // (rows * columns * min(step, 4))))
        row_threads = min(row_threads, max(1, threads // column_threads))
        most = min(threads, target.max_shared_bytes // (rows * columns * product.node.dtype.size))
        depth_threads = max(1, min(depth_threads, most // (row_threads * column_threads)))
        return VectorSchedule(
            self.path, rows, columns, step, row_threads, column_threads, depth_threads, unroll
        )

    def _proposals(self) -> Iterator[VectorSchedule]:
        tiles = itertools.product((1, 2, 4, 8), (1, 2, 3, 4, 8), (1, 2, 4, 8, 16))
        teams = itertools.product((1, 4, 16), (1, 3, 8), (1, 2, 8, 32))
        for tile, team, unroll in itertools.product(tiles, teams, (1, 2)):
            yield VectorSchedule(self.path, *tile, *team, unroll)

    def _faults(self, schedule: VectorSchedule) -> Iterator[str]:
        product, packing = self._product, self._product.weight.shape[-1]
        if product.columns % schedule.columns:
            yield f"'columns' must divide the product's {product.columns}"
        if product.channels % schedule.step or schedule.step % packing:
            yield f"'step' must divide the {product.channels} channels, and be a multiple of {packing}"
        threads = schedule.row_threads * schedule.column_threads * schedule.depth_threads
        exchanged = schedule.rows * schedule.columns * threads if schedule.depth_threads > 1 else 0
        yield from self._workgroup_faults(threads, exchanged * product.node.dtype.size)


def _divisor(number: int, most: int) -> int:
    """A divisor up to `most`, a multiple of four if possible, so that loads and stores are whole words."""
    divisors = [size for size in range(1, most + 1) if number % size == 0]
    return max(divisors, key=lambda size: (size % 4 == 0, size))
