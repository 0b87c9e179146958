"""Matrices that a whole workgroup holds (SPV_NV_cooperative_matrix2). The driver tiles and stages them."""

from collections.abc import Callable, Sequence
from enum import IntEnum

from vgfserve.spirv.builder import Array, Builder
from vgfserve.spirv.enums import Capability, Op, Scope
from vgfserve.spirv.values import BOOL, INT, Type, Value

_UNCHECKED, _CHECKED = range(2)  # clamp modes
_ALONG_ROWS = 1
_HAS_VIEW = 1


class Role(IntEnum):
    A = 0
    B = 1
    SUMS = 2


class WorkgroupMatrices:
    """Every thread of the workgroup must make the same calls, with the same operands."""

    def __init__(self, builder: Builder) -> None:
        builder.require(Capability.COOPERATIVE_MATRIX_KHR, "SPV_KHR_cooperative_matrix")
        builder.require(Capability.COOPERATIVE_MATRIX_TENSOR_ADDRESSING_NV, "SPV_NV_cooperative_matrix2")
        builder.require(Capability.TENSOR_ADDRESSING_NV, "SPV_NV_tensor_addressing")
        builder.require(Capability.FLOAT_16)
        self._builder = builder

    def _ids(self, *numbers: Value | int) -> tuple[int, ...]:
        return tuple((x if isinstance(x, Value) else self._builder.integer(x)).id for x in numbers)

    def type(self, component: Type, rows: int, columns: int, role: Role) -> Type:
        ids = self._ids(Scope.WORKGROUP, rows, columns, role)
        return Type(Op.TYPE_COOPERATIVE_MATRIX_KHR, (component,), ids)

    def filled(self, type: Type, element: Value) -> Value:
        return self._builder.pure(Op.COMPOSITE_CONSTRUCT, type, element.id)

    def layout(self, sizes: Sequence[int], strides: Sequence[int], *, checked: bool) -> Value:
        """A tensor of up to five axes, outermost first, with strides in elements that do not overlap.

        Where it is `checked`, loads outside it give zeros and stores are dropped. That is slower.
        """
        builder = self._builder
        type = Type(Op.TYPE_TENSOR_LAYOUT_NV, (), self._ids(len(sizes), _CHECKED if checked else _UNCHECKED))
        layout = builder.pure(Op.CREATE_TENSOR_LAYOUT_NV, type)
        layout = builder.pure(Op.TENSOR_LAYOUT_SET_DIMENSION_NV, type, layout.id, *self._ids(*sizes))
        return builder.pure(Op.TENSOR_LAYOUT_SET_STRIDE_NV, type, layout.id, *self._ids(*strides))

    def part(self, layout: Value, *spans: tuple[Value | int, int]) -> Value:
        """A start and a length for each axis. A matrix takes its elements in row-major order."""
        operands = self._ids(*(number for span in spans for number in span))
        return self._builder.pure(Op.TENSOR_LAYOUT_SLICE_NV, layout.type, layout.id, *operands)

    def _addressing(self, array: Array, order: Sequence[int] | None) -> tuple[int, ...]:
        access = array.access_operands or (0,)
        if order is None:
            return (*access, 0)
        operands = (*self._ids(len(order)), self._builder.constant(BOOL, False).id, *self._ids(*order))
        view = self._builder.pure(Op.CREATE_TENSOR_VIEW_NV, Type(Op.TYPE_TENSOR_VIEW_NV, (), operands))
        return (*access, _HAS_VIEW, view.id)

    def load(
        self, type: Type, array: Array, start: Value, part: Value, order: Sequence[int] | None = None
    ) -> Value:
        """The tensor begins at an element of the array that is 16-byte aligned. `order` permutes its axes."""
        unused = self._builder.pure(Op.UNDEFINED, type)
        operands = (array.pointer(start).id, unused.id, part.id, *self._addressing(array, order))
        return self._builder.impure(Op.COOPERATIVE_MATRIX_LOAD_TENSOR_NV, type, *operands)

    def store(self, matrix: Value, array: Array, start: Value, part: Value) -> None:
        operands = (array.pointer(start).id, matrix.id, part.id, *self._addressing(array, None))
        self._builder.statement(Op.COOPERATIVE_MATRIX_STORE_TENSOR_NV, *operands)

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return self._builder.impure(Op.COOPERATIVE_MATRIX_MUL_ADD_KHR, total.type, a.id, b.id, total.id)

    def convert(self, matrix: Value, type: Type) -> Value:
        """From fp32 sums to fp16, as sums or as an operand."""
        if type == matrix.type:
            return matrix
        if type.literals != matrix.type.literals:
            self._builder.require(Capability.COOPERATIVE_MATRIX_CONVERSIONS_NV)
        return matrix.unary(Op.F_CONVERT, type)

    def reduce_rows(self, matrix: Value, combine: Callable[[Value, Value], Value], type: Type) -> Value:
        """Each row of the result, which may have any number of columns, repeats that row's total."""
        self._builder.require(Capability.COOPERATIVE_MATRIX_REDUCTIONS_NV)
        function = self._builder.function(matrix.type.parts * 2, combine)
        return self._builder.impure(Op.COOPERATIVE_MATRIX_REDUCE_NV, type, matrix.id, _ALONG_ROWS, function)

    def map(self, element: Callable[..., Value], matrix: Value, *others: Value) -> Value:
        """`element` takes the row, the column, the matrix's element, and a parameter for each of `others`.

        Those are scalars, or matrices of the same type. It can use no other value of its caller's.
        """
        self._builder.require(Capability.COOPERATIVE_MATRIX_PER_ELEMENT_OPERATIONS_NV)
        types = [x.type.parts[0] if x.type == matrix.type else x.type for x in (matrix, *others)]
        function = self._builder.function((INT, INT, *types), element)
        operands = (matrix.id, function, *(x.id for x in others))
        return self._builder.impure(Op.COOPERATIVE_MATRIX_PER_ELEMENT_OP_NV, matrix.type, *operands)
