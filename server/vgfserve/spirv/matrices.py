"""Subgroup-scope cooperative matrices (SPV_KHR_cooperative_matrix) for the builder."""

from vgfserve.spirv.builder import Array, Builder
from vgfserve.spirv.enums import Capability, Op, Scope
from vgfserve.spirv.values import FLOAT, INT, Type, Value

_USE_A, _USE_B, _USE_ACCUMULATOR = range(3)
_ROW_MAJOR, _COLUMN_MAJOR = range(2)
_ALL_SIGNED = 0xF
_SHARE_WORKGROUP_MEMORY = 0x6108  # acquire and release it, and make it available and visible


class Matrices:
    """Multiplies m x k by k x n fragments: int8 into int32, or fp16 into fp32.

    Offsets and strides count elements of the array, whatever its type.
    """

    def __init__(self, builder: Builder, m: int, n: int, k: int, *, integer: bool) -> None:
        builder.require(Capability.COOPERATIVE_MATRIX_KHR, "SPV_KHR_cooperative_matrix")
        builder.require(Capability.GROUP_NON_UNIFORM)
        builder.require(Capability.INT_8 if integer else Capability.FLOAT_16)
        operand = Type(Op.TYPE_INT, (), (8, 1)) if integer else Type(Op.TYPE_FLOAT, (), (16,))
        accumulator = Type(Op.TYPE_INT, (), (32, 1)) if integer else FLOAT

        def matrix(component: Type, rows: int, columns: int, use: int) -> Type:
            ids = (builder.constant(INT, number).id for number in (Scope.SUBGROUP, rows, columns, use))
            return Type(Op.TYPE_COOPERATIVE_MATRIX_KHR, (component,), tuple(ids))

        self._builder = builder
        self._a = matrix(operand, m, k, _USE_A)
        self._b = matrix(operand, k, n, _USE_B)
        self._accumulator = matrix(accumulator, m, n, _USE_ACCUMULATOR)
        self._signs = (_ALL_SIGNED,) if integer else ()

    def zero(self) -> Value:
        return self._builder.constant(self._accumulator, 0)

    def _layout(self, array: Array, order: int, stride: int) -> tuple[int, ...]:
        return self._builder.integer(order).id, self._builder.integer(stride).id, *array.access_operands

    def _load(self, type: Type, order: int, array: Array, offset: Value, stride: int) -> Value:
        layout = self._layout(array, order, stride)
        return self._builder.impure(Op.COOPERATIVE_MATRIX_LOAD_KHR, type, array.pointer(offset).id, *layout)

    def load_a(self, array: Array, offset: Value, stride: int) -> Value:
        return self._load(self._a, _ROW_MAJOR, array, offset, stride)

    def load_b(self, array: Array, offset: Value, stride: int) -> Value:
        """As in `load_a`, elements that are neighbours along k are neighbours in memory."""
        return self._load(self._b, _COLUMN_MAJOR, array, offset, stride)

    def load_b_by_rows(self, array: Array, offset: Value, stride: int) -> Value:
        """Elements that are neighbours along n are neighbours in memory."""
        return self._load(self._b, _ROW_MAJOR, array, offset, stride)

    def load_sums(self, array: Array, offset: Value, stride: int) -> Value:
        return self._load(self._accumulator, _ROW_MAJOR, array, offset, stride)

    def barrier(self) -> None:
        """Waits for the subgroup alone, and for its accesses to workgroup memory."""
        scope, semantics = (
            self._builder.integer(Scope.SUBGROUP),
            self._builder.integer(_SHARE_WORKGROUP_MEMORY),
        )
        self._builder.statement(Op.CONTROL_BARRIER, scope.id, scope.id, semantics.id)

    def multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        return self._builder.impure(
            Op.COOPERATIVE_MATRIX_MUL_ADD_KHR, self._accumulator, a.id, b.id, total.id, *self._signs
        )

    def store(self, total: Value, array: Array, offset: Value, stride: int) -> None:
        layout = self._layout(array, _ROW_MAJOR, stride)
        self._builder.statement(Op.COOPERATIVE_MATRIX_STORE_KHR, array.pointer(offset).id, total.id, *layout)
