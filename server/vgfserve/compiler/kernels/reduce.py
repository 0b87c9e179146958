"""Kernels that reduce rows, perhaps several times over, as softmax and layer normalisation do."""

import functools
from collections.abc import Callable, Iterator, Sequence

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.groups import Group
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext
from vgfserve.compiler.kernels.elements import Lanes, literal
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Index, unflatten
from vgfserve.compiler.kernels.meanings import REDUCERS, State
from vgfserve.compiler.schedule.schedules import RowSchedule
from vgfserve.compiler.target import Target
from vgfserve.spirv.builder import Array
from vgfserve.spirv.subgroups import shuffle_xor
from vgfserve.spirv.values import Type, Value

_NO_POSITION = 2**31 - 1
_Combine = Callable[[State, State], State]


def emit_reduce(group: Group, schedule: RowSchedule, target: Target) -> list[EmittedKernel]:
    return [_RowKernel(group, schedule, target).emit()]


class _RowKernel:
    def __init__(self, group: Group, schedule: RowSchedule, target: Target) -> None:
        assert group.rows is not None
        self._rows = rows = group.rows
        self._schedule = schedule
        self._reductions = group.reductions()
        units = rows.number // schedule.across  # each is one team's work
        workgroups = divide_up(units, schedule.teams)
        threads, shuffles = schedule.team * schedule.teams, schedule.shuffled > 1
        self._context = context = KernelContext(group, target, workgroups, threads, shuffles=shuffles)
        self._evaluator = Evaluator(context)
        self._shared: dict[tuple[int, Type], Array] = {}
        # Neighbouring threads read neighbouring memory.
        if rows.inner == 1:
            self._team, self._member = divmod(context.thread, schedule.team)
        else:
            self._member, self._team = divmod(context.thread, schedule.teams)
        unit = context.workgroup * schedule.teams + self._team
        self._has_row = context.inside(unit, units)
        self._first_row = context.clamp(unit, units) * schedule.across

    def emit(self) -> EmittedKernel:
        context, schedule, results = self._context, self._schedule, self._context.group.results
        for node in self._reductions:
            self._evaluator.known[node] = functools.partial(_repeated, node, self._reduce(node))
        if per_row := [node for node in results if node.size == self._rows.number]:
            offsets = [self._first_row + lane for lane in range(schedule.across)]
            self._write(per_row, offsets, context.inside(self._member, 1))
        if per_element := [node for node in results if node not in per_row]:
            for inside, position in self._steps():
                self._write(per_element, self._offsets(position), inside)
        return context.finish(schedule.path, f"rows of {self._rows.length}, {schedule.team} threads each")

    def _write(self, results: Sequence[Node], offsets: Sequence[Index], condition: Value) -> None:
        self._evaluator.write(results, offsets, lambda: self._has_row & condition)

    def _steps(self) -> Iterator[tuple[Value, Index]]:
        """For each step of this thread along its row: whether it is inside, and its first position."""
        context, schedule = self._context, self._schedule
        pieces = self._rows.length // schedule.along
        steps = divide_up(pieces, schedule.team)
        for step in context.loop(steps, unroll=schedule.unroll, loops=len(self._reductions) + 1):
            piece = step * schedule.team + self._member
            yield context.inside(piece, pieces), context.clamp(piece, pieces) * schedule.along

    def _offsets(self, position: Index) -> list[Index]:
        outer, inner = divmod(self._first_row, self._rows.inner)
        first = (outer * self._rows.length + position) * self._rows.inner + inner
        return [first + lane for lane in range(self._schedule.along * self._schedule.across)]

    def _reduce(self, node: Node) -> list[Value]:
        """The result for each of the thread's rows."""
        context, builder, x = self._context, self._context.builder, node.inputs[0]
        reducer = REDUCERS[node.operator]
        combine = functools.partial(reducer.combine, node)
        parts = 2 if reducer.tracks_position else 1
        identity = (literal(builder, x.dtype, reducer.initial(node)), builder.integer(_NO_POSITION))[:parts]
        totals = [[builder.variable(part) for part in identity] for _ in range(self._schedule.across)]
        for inside, position in self._steps():
            values = self._evaluator.read(
                x, [unflatten(at, x.shape) for at in self._offsets(position)]
            ).values
            for row, total in enumerate(totals):
                lanes = enumerate(values[row :: len(totals)])
                found = functools.reduce(
                    combine, [(v, context.value(position + i))[:parts] for i, v in lanes]
                )
                state = combine(
                    tuple(part.value for part in total), tuple(map(inside.select, found, identity))
                )
                for part, value in zip(total, state, strict=True):
                    part.value = value
        states = self._exchange([tuple(part.value for part in total) for total in totals], combine)
        return [reducer.finish(node, state) for state in states]

    def _exchange(self, states: list[State], combine: _Combine) -> list[State]:
        """Combines the team's states. All its threads pair them in the same way, and so agree."""
        schedule = self._schedule
        states = self._shuffle(states, combine, schedule.shuffled)
        stride = schedule.shuffled  # runs of this many members hold the same state
        while stride < schedule.team:
            # The members of a subgroup share the reading, and combine what they have read.
            readers = min(schedule.shuffled, schedule.team // stride)
            radix = min(schedule.radix, schedule.team // (stride * readers))
            span = stride * readers * radix
            first = self._member // span * span + self._member % readers * stride
            sources = [first + i * readers * stride for i in range(radix)]
            states = [functools.reduce(combine, parts) for parts in self._through_memory(states, sources)]
            states = self._shuffle(states, combine, readers)
            stride = span
        return states

    def _shuffle(self, states: list[State], combine: _Combine, members: int) -> list[State]:
        """Combines the states within each run of that many members."""
        distance = 1 if self._rows.inner == 1 else self._schedule.teams
        for bit in range(members.bit_length() - 1):
            others = [tuple(shuffle_xor(value, distance << bit) for value in state) for state in states]
            states = list(map(combine, states, others))
        return states

    def _through_memory(self, states: list[State], sources: list[Index]) -> list[list[State]]:
        """For each of the thread's rows, the states of other members."""
        context, builder, schedule = self._context, self._context.builder, self._schedule
        runs = schedule.team // schedule.shuffled

        def slot(row: int, member: Index) -> Value:
            if self._rows.inner == 1:
                return context.value(self._team * runs + member // schedule.shuffled)
            return context.value((member // schedule.shuffled + row * runs) * schedule.teams + self._team)

        if self._shared:
            builder.barrier()
        arrays = [self._array(position, value.type) for position, value in enumerate(states[0])]
        with builder.when(context.inside(self._member % schedule.shuffled, 1)):
            for row, state in enumerate(states):
                for array, value in zip(arrays, state, strict=True):
                    array[slot(row, self._member)] = value
        builder.barrier()
        return [
            [tuple(array[slot(row, member)] for array in arrays) for member in sources]
            for row in range(len(states))
        ]

    def _array(self, position: int, type: Type) -> Array:
        if (position, type) not in self._shared:
            self._shared[position, type] = self._context.builder.shared(type, self._schedule.exchanged)
        return self._shared[position, type]


def _repeated(node: Node, results: list[Value], lanes: int) -> Lanes:
    return Lanes(node.dtype, results * (lanes // len(results)))
