"""Attention for a few queries, in fp32 and without matrices.

Each team of threads takes its share of the keys, and each of its threads a few runs of every key and value.
Teams do not talk until the end, so all of a step's loads are in flight at once, and there is one barrier.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.accumulate import dot
from vgfserve.compiler.kernels.attention.common import LOWEST_PEAK, Attention, pairwise
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.index import Index
from vgfserve.compiler.kernels.preload import start_loads
from vgfserve.compiler.schedule.attention import Sizes
from vgfserve.compiler.schedule.attention.stream import RUN, StreamSchedule
from vgfserve.compiler.target import Target
from vgfserve.spirv.builder import Variable
from vgfserve.spirv.subgroups import combine_across
from vgfserve.spirv.values import FLOAT, Value


class _Row(NamedTuple):
    position: Index
    query: list[Value]
    peak: Variable
    sums: list[Variable]  # of the weighted values, and last of the weights


class StreamKernel:
    def __init__(self, group: Group, schedule: StreamSchedule, target: Target) -> None:
        self._schedule, self._sizes = schedule, Sizes.of(group)
        blocks = self._sizes.rows // schedule.rows
        self._context = context = KernelContext(
            group, target, self._sizes.groups * blocks, schedule.threads, shuffles=schedule.team > 1
        )
        self._attention = Attention(context)
        self._group, block = divmod(context.workgroup, blocks)
        self._first_row = block * schedule.rows
        self._team, self._member = divmod(context.thread, schedule.team)
        self._sharers = schedule.sharers(target)
        self._parts = schedule.threads // self._sharers
        self._shared = context.builder.shared(FLOAT, schedule.shared_bytes(self._sizes, target) // 4)

    def emit(self) -> EmittedKernel:
        context, schedule = self._context, self._schedule
        rows = [self._start(self._first_row + i) for i in range(schedule.rows)]
        teams = schedule.threads // schedule.team
        for step in context.loop(divide_up(self._sizes.keys, teams * schedule.keys), loops=2):
            self._attend(rows, (step * teams + self._team) * schedule.keys)
        for number, row in enumerate(rows):
            self._share(number, row)
        context.builder.barrier()
        self._merge()
        return context.finish(schedule.path, f"{self._sizes}, {schedule}")

    def _runs(self, size: int) -> Iterator[tuple[Value, Index, int]]:
        """This thread's runs of a row: whether each exists, its start and its length."""
        length = math.gcd(size, RUN)
        for first in range(0, size // length, self._schedule.team):
            run, count = self._member + first, size // length
            yield self._context.inside(run, count), self._context.clamp(run, count) * length, length

    def _read(self, operand: Node, rows: Sequence[Index]) -> list[list[Value]]:
        """This thread's elements of each row, with zeros where it has no run."""
        elements: list[list[Value]] = [[] for _ in rows]
        for exists, start, length in self._runs(operand.shape[-1]):
            values = self._attention.read(operand, self._group, rows, start, length).where(exists, 0).values
            for number, each in enumerate(elements):
                each += values[number * length : (number + 1) * length]
        return elements

    def _start(self, row: Index) -> _Row:
        builder = self._context.builder
        [query] = self._read(self._attention.queries, [row])
        count = sum(length for _, _, length in self._runs(self._sizes.width)) + 1
        sums = [builder.variable(builder.constant(FLOAT, 0)) for _ in range(count)]
        return _Row(row, query, builder.variable(builder.constant(FLOAT, LOWEST_PEAK)), sums)

    def _attend(self, rows: list[_Row], first: Index) -> None:
        attention, schedule = self._attention, self._schedule
        positions = attention.nearest_keys(first, schedule.keys)
        keys, values = self._read(attention.keys, positions), self._read(attention.values, positions)
        start_loads(self._context.builder)
        # A weight of 0 would not cancel a repeated value that is infinite.
        exist = [self._context.inside(first + i, self._sizes.keys) for i in range(schedule.keys)]
        values = [[exists.select(x, 0.0) for x in value] for exists, value in zip(exist, values, strict=True)]
        for row in rows:
            products = [combine_across(operator.add, dot(row.query, key), 1, schedule.team) for key in keys]
            scores = attention.without_excess(
                attention.scores(products, self._group, row.position, positions), first
            )
            old = row.peak.value
            row.peak.value = peak = pairwise(Value.maximum, [old, *scores])
            shrink, *weights = (attention.weight(score, peak) for score in (old, *scores))
            for total, column in zip(row.sums[:-1], zip(*values, strict=True), strict=True):
                total.value = dot([shrink, *weights], [total.value, *column])
            row.sums[-1].value = row.sums[-1].value.multiply_add(shrink, pairwise(operator.add, weights))

    def _at(self, row: Index, column: Index, part: Index) -> Value:
        """A part has a row's sums of values, then the sum of its weights, then its peak."""
        return self._context.value((part * self._schedule.rows + row) * (self._sizes.width + 2) + column)

    def _share(self, number: int, row: _Row) -> None:
        """Merges the teams of a subgroup, and puts their part in shared memory."""
        context, team, width = self._context, self._schedule.team, self._sizes.width
        own, sums = row.peak.value, [total.value for total in row.sums]
        peak = combine_across(Value.maximum, own, team, self._sharers)
        if self._sharers > team:
            shrink = self._attention.weight(own, peak)
            sums = [combine_across(operator.add, total * shrink, team, self._sharers) for total in sums]
        part, place = divmod(context.thread, self._sharers)
        remaining = iter(sums)
        with context.builder.when(context.inside(place, team)):
            for exists, start, length in self._runs(width):
                with context.builder.when(exists):
                    for lane in range(length):
                        self._shared[self._at(Index(number), start + lane, part)] = next(remaining)
        with context.builder.when(context.inside(place, 1)):
            self._shared[self._at(Index(number), Index(width), part)] = sums[-1]
            self._shared[self._at(Index(number), Index(width + 1), part)] = peak

    def _merge(self) -> None:
        context, attention, width = self._context, self._attention, self._sizes.width
        lanes = math.gcd(width, 2)  # a word of fp16
        items, threads = self._schedule.rows * width // lanes, self._schedule.threads
        parts = [Index(part) for part in range(self._parts)]
        for round in context.loop(divide_up(items, threads), loops=2):
            item = round * threads + context.thread
            exists = context.inside(item, items)
            with context.builder.when(exists):
                row, start = divmod(context.index(context.value(item), items) * lanes, width)
                peaks = [self._shared[self._at(row, Index(width + 1), part)] for part in parts]
                peak = pairwise(Value.maximum, peaks)
                shrinks = [attention.weight(each, peak) for each in peaks]
                total, *sums = (
                    dot(shrinks, [self._shared[self._at(row, column, part)] for part in parts])
                    for column in (Index(width), *(start + lane for lane in range(lanes)))
                )
                results = [each * attention.normaliser(total) for each in sums]
                attention.write(self._group, self._first_row + row, start, results)
