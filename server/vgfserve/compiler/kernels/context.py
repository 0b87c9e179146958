"""What every kernel is written with: a builder, indices, its share of the grid, and its bindings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from vgfserve.compiler.buffers import Buffer, buffer_of
from vgfserve.compiler.build import divide_up, round_up
from vgfserve.compiler.errors import UnsupportedGraphError
from vgfserve.compiler.groups import Group
from vgfserve.compiler.kernels.index import Atom, Index, flatten
from vgfserve.compiler.operators import Family, family
from vgfserve.compiler.target import Target
from vgfserve.spirv.builder import Builder
from vgfserve.spirv.enums import BuiltIn, Capability, Op
from vgfserve.spirv.values import BOOL, INT, Value

_MAX_UNROLL = 128


class Use(NamedTuple):
    """The bytes of a buffer that one binding covers."""

    buffer: Buffer
    offset: int
    size: int


@dataclass(frozen=True)
class EmittedKernel:
    results: tuple[Buffer, ...]
    name: str
    path: str
    detail: str
    operators: tuple[str, ...]
    spirv: bytes
    subgroup_size: int | None
    grid: tuple[int, int, int]
    uses: tuple[Use, ...]


class KernelContext:
    def __init__(
        self,
        group: Group,
        target: Target,
        workgroups: int,
        threads: int,
        *,
        matrices: bool = False,
        shuffles: bool = False,
    ) -> None:
        """With `shuffles`, `threads` must be whole subgroups, and neighbouring threads share one."""
        self.group = group
        self.target = target
        self.results = tuple(buffer_of(node, group.slots) for node in group.results)
        self.builder = Builder(
            threads,
            preserve_nan=target.preserves_nan,
            round_halves=target.rounds_halves,
            round_singles=target.rounds_halves and target.has_one_rounding_mode,
            vulkan_memory_model=matrices,
        )
        self._subgroup_size = target.subgroup_size if matrices or shuffles else None
        self._uses: dict[Use, int] = {}
        self._iterations = 0  # of all loops so far, which are never nested
        self._grid = self._fit_grid(workgroups)

        ids = self.builder.built_in(BuiltIn.WORKGROUP_ID, 3)
        workgroup = flatten(
            [self.index(*pair) for pair in zip(ids, self._grid, strict=True)][::-1], self._grid[::-1]
        )
        self.workgroup = self.only_below(workgroup, workgroups)
        self.thread = self.index(self.builder.built_in(BuiltIn.LOCAL_INVOCATION_ID, 3)[0], threads)
        if shuffles:  # Vulkan does not say how a workgroup's threads fall into subgroups
            self.builder.require(Capability.GROUP_NON_UNIFORM)
            size = target.subgroup_size
            [subgroup] = self.builder.built_in(BuiltIn.SUBGROUP_ID)
            [lane] = self.builder.built_in(BuiltIn.SUBGROUP_LOCAL_INVOCATION_ID)
            self.thread = self.index(subgroup, threads // size) * size + self.index(lane, size)

    def unsupported(self, reason: str) -> UnsupportedGraphError:
        return UnsupportedGraphError(
            f"{self.group.anchor or self.group.root} cannot run on this device: {reason}"
        )

    def _fit_grid(self, workgroups: int) -> tuple[int, int, int]:
        most_x, most_y, most_z = self.target.max_workgroup_count
        z = divide_up(workgroups, most_x * most_y)
        y = divide_up(workgroups, most_x * z)
        if z > most_z:
            raise self.unsupported(
                f"it needs {workgroups} workgroups; the limit is {most_x * most_y * most_z}"
            )
        return divide_up(workgroups, y * z), y, z

    def index(self, value: Value, count: int) -> Index:
        """A value that is known to lie in [0, count)."""
        if value.constant is not None:
            return Index(int(value.constant))
        return Index.of(Atom("value", value.id, 0, count - 1, None))

    def value(self, index: Index) -> Value:
        total = self.builder.integer(0)
        for atom, coefficient in index.terms:
            total += self.builder.remember(atom, partial(self._atom_value, atom)) * coefficient
        return total + index.constant

    def _atom_value(self, atom: Atom) -> Value:
        if atom.operand is None:
            return Value(self.builder, INT, atom.number)
        operand, divisor = self.value(atom.operand), atom.number
        if divisor.bit_count() == 1:
            quotient, remainder = operand.shift_right_logical(divisor.bit_length() - 1), operand & divisor - 1
        else:
            quotient = operand.apply(Op.U_DIV, divisor)
            remainder = operand - quotient * divisor
        return quotient if atom.kind == "quotient" else remainder

    def inside(self, index: Index, count: int) -> Value:
        """Whether 0 <= index < count. Neighbouring lanes get the very same value where they must agree."""
        if index.high < 0 or index.low >= count or (index.low >= 0 and index.high < count):
            return self.builder.constant(BOOL, 0 <= index.low < count)
        coarse, offset = divmod(index, index.step)
        return self.value(coarse).below(divide_up(count - offset.constant, index.step))

    def clamp(self, index: Index, count: int) -> Index:
        """The nearest index in [0, count). Threads past an edge repeat an element instead of branching."""
        if index.low >= 0 and index.high < count:
            return index
        if index.high <= 0 or index.low >= count - 1:
            return Index(0 if index.high <= 0 else count - 1)
        value = self.value(index)
        value = value.maximum(0) if index.low < 0 else value
        return self.index(value.minimum(count - 1) if index.high >= count else value, count)

    def only_below(self, index: Index, count: int) -> Index:
        """Ends the threads whose index is too large, and narrows its range for the others."""
        if index.high < count:
            return index
        self.builder.return_unless(self.inside(index, count))
        return self.index(self.value(index), count)

    def loop(self, count: int, *, unroll: int = 1, loops: int = 1) -> Iterator[Index]:
        """Emits its caller's `for` body as a loop, with `unroll` copies or a multiple if the device needs it.

        `loops` says how many loops share the kernel's budget of iterations.
        """
        budget = self.target.loop_budget
        needed = 1 if budget is None else divide_up(count, max(1, (budget - 1) // loops - 1))
        unroll = round_up(needed, unroll)
        iterations = count // unroll if count >= 2 * unroll else 0
        self._iterations += iterations
        if budget is not None and (needed > _MAX_UNROLL or self._iterations >= budget):
            raise self.unsupported(
                f"it loops {count} times, and the driver's loop budget is {budget} iterations"
            )
        if iterations:
            with self.builder.repeat(iterations) as counter:
                for copy in range(unroll):
                    yield self.index(counter, iterations) * unroll + copy
        yield from map(Index, range(iterations * unroll, count))

    def binding(self, use: Use) -> int:
        number = self._uses.setdefault(use, len(self._uses))
        if number >= self.target.max_bindings:
            raise self.unsupported(
                f"with {use.buffer}, it needs more than the limit of {self.target.max_bindings} bindings "
                f"of {self.target.binding_span} bytes"
            )
        return number

    def finish(self, path: str, detail: str = "") -> EmittedKernel:
        root, members = self.group.root, self.group.members
        origins = {node: node.origin for node in self.group.nodes() if node in members and node.origin}
        operators = tuple(origins.values())
        anchor = self.group.anchor.origin if self.group.anchor else None
        reductions = [origin for node, origin in origins.items() if family(node) is Family.REDUCTION]
        shape = "x".join(map(str, root.shape[1:]))
        return EmittedKernel(
            results=self.results,
            name=(anchor or next(iter(reductions or operators), root.operator)).lower(),
            path=path,
            detail=f"{root.dtype} {shape} {detail}".strip(),
            operators=operators,
            spirv=self.builder.finish(),
            subgroup_size=self._subgroup_size,
            grid=self._grid,
            uses=tuple(self._uses),
        )
