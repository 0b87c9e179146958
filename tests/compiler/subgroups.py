"""Runs kernels that were scheduled for another GPU's subgroups and matrices, with no help from the device.

Shuffles pass through shared memory, and matrices are ordinary loops. The schedule and all the indices are
the target's own. lavapipe's own matrices would not do: it takes minutes to build a GPU's tile of them.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

from vgfserve.compiler.element_types import FP16, INT8
from vgfserve.compiler.kernels import context, cooperative, reduce
from vgfserve.compiler.kernels.attention import subgroup
from vgfserve.compiler.kernels.elements import Lanes
from vgfserve.spirv import subgroups
from vgfserve.spirv.builder import Array, Builder
from vgfserve.spirv.enums import BuiltIn, Op, StorageClass
from vgfserve.spirv.values import FLOAT, INT, Type, Value, vector

_CELL = vector(INT, 4)


def within_reach(target, device):
    """The target, within the device's limits. Shuffles take a word of shared memory for each thread."""
    limits = "max_workgroup_size", "max_bindings", "max_binding_bytes", "max_buffer_bytes"
    least = {name: min(getattr(target, name), getattr(device, name)) for name in limits}
    return replace(
        target,
        **least,
        max_workgroup_count=tuple(map(min, target.max_workgroup_count, device.max_workgroup_count)),
        max_shared_bytes=min(
            target.max_shared_bytes, device.max_shared_bytes - 4 * least["max_workgroup_size"]
        ),
        binding_alignment=max(target.binding_alignment, device.binding_alignment),
        loop_budget=device.loop_budget,
    )


@contextmanager
def standing_in(target):
    """While it lasts, the kernels that are emitted for `target` use no subgroup of the device's."""
    replacements = [
        (context, "Builder", partial(_Builder, target.subgroup_size)),
        (context, "EmittedKernel", partial(_without_subgroups, context.EmittedKernel)),
        *((module, "Matrices", _Matrices) for module in (cooperative, subgroup)),
        *((module, "shuffle_xor", _shuffle) for module in (subgroups, reduce)),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(mock.patch.object(*replacement))
        yield


def _without_subgroups(make, **fields):
    return make(**fields | {"subgroup_size": None})


class _Builder(Builder):
    def __init__(self, subgroup_size, *arguments, **options):
        super().__init__(*arguments, **options | {"vulkan_memory_model": False})
        self.subgroup_size, self.matrices = subgroup_size, None

    @property
    def thread(self):
        return super().built_in(BuiltIn.LOCAL_INVOCATION_ID, 3)[0]

    @property
    def exchange(self):
        return self._once("exchange", lambda: self.shared(INT, self.workgroup_size))

    def built_in(self, which, components=1):
        if which is BuiltIn.SUBGROUP_ID:
            return [self.thread.apply(Op.U_DIV, self.subgroup_size)]
        if which is BuiltIn.SUBGROUP_LOCAL_INVOCATION_ID:
            return [self.thread & self.subgroup_size - 1]
        return super().built_in(which, components)

    def pure(self, opcode, type, *operands):
        if (opcode, type) == (Op.F_MUL, INT):  # only matrices are integers that are multiplied as floats
            return self.matrices.scale(*operands)
        return super().pure(opcode, type, *operands)


def _shuffle(value, mask):
    builder, words = value.builder, []
    assert mask < builder.subgroup_size
    for word in value.components():
        builder.exchange[builder.thread] = word.bitcast(INT)
        builder.barrier()
        words.append(builder.exchange[builder.thread ^ mask].bitcast(word.type))
        builder.barrier()
    return builder.compose(words)


class _Matrices:
    """A thread has a few rows of one column of the sums, and copies of all the operands that those need.

    They lie in an array of its own, and the value of a matrix is its place there.
    """

    def __init__(self, builder, m, n, k, *, integer):
        self._builder, builder.matrices, self.barrier = builder, self, builder.barrier
        self._dtype, self._sum = (INT8, INT) if integer else (FP16, FLOAT)
        self._cells = k * self._dtype.size // 16  # of a row of either operand
        self._apart = builder.subgroup_size // n  # a thread's rows
        self._rows = m // self._apart
        [lane] = builder.built_in(BuiltIn.SUBGROUP_LOCAL_INVOCATION_ID)
        self._first_row, self._column = lane.apply(Op.U_DIV, n), lane & n - 1
        length = builder._new_id()
        self._length = [builder.type_id(INT), length, 0]  # a constant that grows as places are taken
        builder._globals.append((Op.CONSTANT, self._length))
        kind = Type(Op.TYPE_ARRAY, (_CELL,), (length,))
        id = builder.declare_variable(kind, StorageClass.FUNCTION)
        self._own = Array(builder, (id,), _CELL, StorageClass.FUNCTION, False)
        self._zero = self._sums(lambda _: builder.integer(0))

    def _take(self, cells):
        self._length[-1] += cells
        return self._builder.integer(self._length[-1] - cells)

    def _sums(self, element):
        place = self._take(self._rows)
        with self._builder.repeat(self._rows) as row:
            self._own[place + row] = self._builder.compose([element(row).bitcast(INT)] * 4)
        return place

    def _sum_at(self, place, row):
        return self._own[place + row].components()[0].bitcast(self._sum)

    def _operand(self, rows, cell):
        """Its two places take turns, since a kernel may load a step's matrix before it has used the last."""
        size, builder = rows * self._cells, self._builder
        turn = builder.declare_variable(INT, StorageClass.FUNCTION)
        opcode, operands = builder._locals.pop()
        builder._locals.append((opcode, (*operands, builder.integer(0).id)))  # its value before any loop
        parity = builder.impure(Op.LOAD, INT, turn)
        builder.statement(Op.STORE, turn, (parity ^ 1).id)
        place = self._take(2 * size) + parity * size
        with builder.repeat(size) as at:
            self._own[place + at] = cell(at.apply(Op.U_DIV, self._cells), at & self._cells - 1)
        return place

    def _word(self, array, at):
        """A pointer to one word of shared memory."""
        kind = Type(Op.TYPE_POINTER, (INT,), (StorageClass.WORKGROUP,))
        return self._builder.pure(Op.ACCESS_CHAIN, kind, array.pointer(at >> 2).id, (at & 3).id).id

    def _sum_word(self, array, offset, stride, row):
        return self._word(array, (offset + (self._first_row + row * self._apart) * stride) * 4 + self._column)

    def zero(self):
        return self._zero

    def load_a(self, array, offset, stride):
        first, step = offset + self._first_row * stride, self._apart * stride
        return self._operand(self._rows, lambda row, cell: array[first + row * step + cell])

    def load_b(self, array, offset, stride):
        return self._operand(1, lambda _, cell: array[offset + self._column * stride + cell])

    def load_b_by_rows(self, array, offset, stride):
        def half(row):
            at = self._word(array, (offset + row * stride) * 4 + (self._column >> 1))
            return self._builder.impure(Op.LOAD, INT, at).field((self._column & 1) * 16, 16, signed=False)

        def gather(_, cell):
            return self._builder.compose(
                [half(cell * 8 + i) | half(cell * 8 + i + 1) << 16 for i in (0, 2, 4, 6)]
            )

        return self._operand(1, gather)

    def load_sums(self, *where):
        return self._sums(lambda row: self._builder.impure(Op.LOAD, INT, self._sum_word(*where, row)))

    def store(self, total, *where):
        with self._builder.repeat(self._rows) as row:
            word = self._sum_at(total, row).bitcast(INT)
            self._builder.statement(Op.STORE, self._sum_word(*where, row), word.id)

    def scale(self, *ids):
        total, factors = (Value(self._builder, INT, id) for id in ids)
        return self._sums(lambda row: self._sum_at(total, row) * self._sum_at(factors, row))

    def multiply_add(self, a, b, total):
        def elements(place):
            words = [word for cell in range(self._cells) for word in self._own[place + cell].components()]
            return Lanes(self._dtype, words=words).values

        def element(row):
            pairs = zip(elements(a + row * self._cells), elements(b), strict=True)
            return sum((x * y for x, y in pairs), self._sum_at(total, row))

        return self._sums(element)
