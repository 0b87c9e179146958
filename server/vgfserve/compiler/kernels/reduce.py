"""Kernels that reduce rows, perhaps several times over, as softmax and layer normalisation do.

A team of threads shares each row. A thread's lanes run along the row if that is contiguous, and else across
neighbouring rows.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from vgfserve.compiler.build import divide_up
from vgfserve.compiler.fusion import Group, Rows
from vgfserve.compiler.ir import Node
from vgfserve.compiler.kernels import storage
from vgfserve.compiler.kernels.context import EmittedKernel, KernelContext, power_of_two_below
from vgfserve.compiler.kernels.elements import Lanes, literal
from vgfserve.compiler.kernels.evaluate import Evaluator
from vgfserve.compiler.kernels.index import Index, Point, unflatten
from vgfserve.compiler.kernels.meanings import REDUCERS, State
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.target import Target
from vgfserve.spirv.builder import Array
from vgfserve.spirv.values import Type, Value

_LANES = 4
_THREADS = 256
_UNROLLED_STEPS = 4  # up to this, a row stays in registers from one reduction to the next
_COALESCED_THREADS = 8
_EXCHANGE_BITS = 4  # at each exchange, a thread reads up to 2**4 of its team's states
_NO_POSITION = 2**31 - 1


@dataclass(frozen=True)
class _Layout:
    along: int  # lanes along a row
    across: int  # lanes across rows
    team: int  # threads that share a row
    teams: int  # in a workgroup
    units: int  # sets of `across` rows, each one team's work
    steps: int

    @classmethod
    def choose(cls, rows: Rows, target: Target, loops: int) -> "_Layout":
        along = math.gcd(rows.length, _LANES) if rows.inner == 1 else 1
        across = math.gcd(rows.inner, _LANES)
        units, pieces = rows.outer * rows.inner // across, rows.length // along
        # Up to four arrays of partial results pass through shared memory.
        threads = power_of_two_below(
            min(_THREADS, target.max_workgroup_size, target.max_shared_bytes // (16 * across))
        )
        if target.is_cpu:  # barriers are costly there, so threads share a row only if they must
            wanted = max(
                1 if units >= 64 or pieces < 256 else 64, 2 * pieces * loops // (target.loop_budget or 2**31)
            )
        else:
            to_fill = target.threads_to_fill // units
            to_coalesce = max(_COALESCED_THREADS, pieces // _UNROLLED_STEPS) if rows.inner == 1 else 1
            wanted = min(max(to_fill, to_coalesce), pieces if pieces > 8 else 1)
        team = min(threads, power_of_two_below(2 * wanted - 1))
        teams = max(1, threads // 2 // team) if rows.inner == 1 else threads // team
        teams = min(teams, power_of_two_below(2 * units - 1))
        return cls(along, across, team, teams, units, divide_up(pieces, team))


def emit_reduce(group: Group, target: Target) -> list[EmittedKernel]:
    return [_RowKernel(group, target).emit()]


class _RowKernel:
    def __init__(self, group: Group, target: Target) -> None:
        assert group.rows is not None
        self._rows = rows = group.rows
        self._reductions = [n for n in group.nodes() if n in group.members and family(n) is Family.REDUCTION]
        self._loops = len(self._reductions) + 1
        self._layout = layout = _Layout.choose(rows, target, self._loops)
        workgroups = divide_up(layout.units, layout.teams)
        self._context = context = KernelContext(group, target, workgroups, layout.team * layout.teams)
        self._evaluator = Evaluator(context)
        self._shared: dict[tuple[int, Type], Array] = {}
        # Neighbouring threads read neighbouring memory.
        if rows.inner == 1:
            self._team, self._member = divmod(context.thread, layout.team)
        else:
            self._member, self._team = divmod(context.thread, layout.teams)
        unit = context.workgroup * layout.teams + self._team
        self._has_row = context.inside(unit, layout.units)
        self._first_row = context.clamp(unit, layout.units) * layout.across

    def emit(self) -> EmittedKernel:
        context, layout, root = self._context, self._layout, self._context.group.root
        for node in self._reductions:
            self._evaluator.known[node] = functools.partial(_repeated, node, self._reduce(node))
        if root.size == layout.units * layout.across:
            points = [unflatten(self._first_row + lane, root.shape) for lane in range(layout.across)]
            self._write(points, context.inside(self._member, 1))
        else:
            for inside, position in self._steps():
                self._write(self._points(root, position), inside)
        return context.finish("reduce", f"rows of {self._rows.length}, {layout.team} threads each")

    def _write(self, points: Sequence[Point], condition: Value) -> None:
        root = self._context.group.root
        lanes = self._evaluator.read(root, points)
        with self._context.builder.when(self._has_row & condition):
            storage.store(self._context, root, points, lanes)

    def _steps(self) -> Iterator[tuple[Value, Index]]:
        """For each step of this thread along its row: whether it is inside, and its first position."""
        context, layout = self._context, self._layout
        pieces = self._rows.length // layout.along
        for step in context.loop(layout.steps, unroll=_UNROLLED_STEPS, loops=self._loops):
            piece = step * layout.team + self._member
            yield context.inside(piece, pieces), context.clamp(piece, pieces) * layout.along

    def _points(self, node: Node, position: Index) -> list[Point]:
        outer, inner = divmod(self._first_row, self._rows.inner)
        first = (outer * self._rows.length + position) * self._rows.inner + inner
        return [
            unflatten(first + lane, node.shape) for lane in range(self._layout.along * self._layout.across)
        ]

    def _reduce(self, node: Node) -> list[Value]:
        """The result for each of the thread's rows."""
        context, builder, x = self._context, self._context.builder, node.inputs[0]
        reducer = REDUCERS[node.operator]
        combine = functools.partial(reducer.combine, node)
        parts = 2 if reducer.tracks_position else 1
        identity = (literal(builder, x.dtype, reducer.initial(node)), builder.integer(_NO_POSITION))[:parts]
        totals = [[builder.variable(part) for part in identity] for _ in range(self._layout.across)]
        for inside, position in self._steps():
            values = self._evaluator.read(x, self._points(x, position)).values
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

    def _exchange(self, states: list[State], combine: Callable[[State, State], State]) -> list[State]:
        """Combines the team's states. All its threads do so in the same order, and so agree to the bit."""
        context, builder, layout = self._context, self._context.builder, self._layout

        def slot(row: int, member: Index) -> Value:
            if self._rows.inner == 1:
                return context.value(self._team * layout.team + member)
            return context.value((member + row * layout.team) * layout.teams + self._team)

        bits = layout.team.bit_length() - 1
        stride = 1
        while stride < layout.team:
            radix = min(1 << divide_up(bits, divide_up(bits, _EXCHANGE_BITS)), layout.team // stride)
            if self._shared:
                builder.barrier()
            arrays = [self._array(position, value.type) for position, value in enumerate(states[0])]
            for row, state in enumerate(states):
                for array, value in zip(arrays, state, strict=True):
                    array[slot(row, self._member)] = value
            builder.barrier()
            first = self._member // (stride * radix) * (stride * radix)
            states = [
                functools.reduce(
                    combine,
                    [tuple(array[slot(row, first + i * stride)] for array in arrays) for i in range(radix)],
                )
                for row in range(len(states))
            ]
            stride *= radix
        return states

    def _array(self, position: int, type: Type) -> Array:
        if (position, type) not in self._shared:
            builder = self._context.builder
            self._shared[position, type] = builder.shared(type, builder.workgroup_size * self._layout.across)
        return self._shared[position, type]


def _repeated(node: Node, results: list[Value], lanes: int) -> Lanes:
    return Lanes(node.dtype, results * (lanes // len(results)))
