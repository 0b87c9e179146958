"""Schedules products of a few rows, whose time goes to reading the weights."""

import itertools
from collections.abc import Iterator

from vgfserve.compiler.element_types import FP16
from vgfserve.compiler.schedule.estimated import PathScheduler
from vgfserve.compiler.schedule.tilings import FewRowsSchedule, Knobs

_MAX_ROWS = 32  # of the product; matrices are faster long before that
_MAX_TURNS = 32  # chunks that a thread loads of each column
_MAX_SUMS = 16  # a thread


class FewRowsScheduler(PathScheduler[FewRowsSchedule]):
    kind = FewRowsSchedule
    path = FewRowsSchedule.path

    def knobs(self, tiling: FewRowsSchedule) -> Knobs:
        step = tiling.team * tiling.chunk(self.product.channels)
        return Knobs(tiling.rows, tiling.columns, step, tiling.threads, deep=tiling.team)

    def _proposals(self) -> Iterator[FewRowsSchedule]:
        product = self.product
        if product.rows > _MAX_ROWS:
            return
        chunks = product.depth // FewRowsSchedule.chunk(product.channels)
        for rows, columns, team, threads in itertools.product(
            (1, 2, 4, 8), (1, 2, 4), (1, 2, 4, 8, 16, 32), (32, 64, 128, 256)
        ):
            is_filled = rows < 2 * product.rows and team < 2 * chunks
            if is_filled and rows * columns <= _MAX_SUMS and chunks <= _MAX_TURNS * team:
                yield FewRowsSchedule(rows, columns, team, threads)

    def _faults(self, schedule: FewRowsSchedule) -> Iterator[str]:
        product, size = self.product, self.target.subgroup_size
        if product.x.dtype is not FP16 or not self.target.shuffles:
            yield "it takes fp16 operands, and a device whose threads can exchange values"
        if product.columns % schedule.columns:
            yield f"'columns' must divide the product's {product.columns}"
        if size % schedule.team or schedule.threads % size:
            yield f"'team' must divide a subgroup's {size} threads, and 'threads' be a multiple of that"
        yield from self._workgroup_faults(schedule.threads)
