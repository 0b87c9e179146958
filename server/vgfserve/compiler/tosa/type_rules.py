"""The element types that each operator takes and yields.

These are the specification's tables, widened where an operator has only one possible meaning,
since Arm's converter lets such graphs through.
"""

from collections.abc import Iterable

from vgfserve.compiler.element_types import (
    BF16,
    BOOLEAN,
    FP8_E4M3,
    FP8_E5M2,
    FP16,
    FP32,
    INT8,
    INT16,
    INT32,
    INT48,
    ElementType,
)
from vgfserve.compiler.errors import InvalidGraphError
from vgfserve.compiler.ir import Node
from vgfserve.compiler.tosa.instructions import BILINEAR

_INTEGERS = (INT8, INT16, INT32)
_FP8 = (FP8_E4M3, FP8_E5M2)
_FLOATS = (*_FP8, FP16, BF16, FP32)
_NUMBERS = _INTEGERS + _FLOATS
_ALL = (BOOLEAN, INT48, *_NUMBERS)

# Each row holds the types of the operands, then that of the result.
_ROWS: dict[str, set[tuple[ElementType, ...]]] = {}


def _allow(operators: str, rows: Iterable[tuple[ElementType, ...]]) -> None:
    allowed = set(rows)
    for operator in operators.split():
        _ROWS.setdefault(operator, set()).update(allowed)


_allow("IDENTITY CONCAT RESHAPE REVERSE SLICE TILE TRANSPOSE RESIZE", ((t, t) for t in _ALL))
_allow("ABS CLAMP MAX_POOL2D REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM", ((t, t) for t in _NUMBERS))
_allow("CEIL COS ERF EXP FLOOR LOG RECIPROCAL RSQRT SIGMOID SIN TANH", ((t, t) for t in _FLOATS))
_allow("BITWISE_NOT", ((t, t) for t in _INTEGERS))
_allow("CLZ", [(INT32, INT32)])
_allow("LOGICAL_NOT REDUCE_ALL REDUCE_ANY", [(BOOLEAN, BOOLEAN)])
_allow("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", [(BOOLEAN,) * 3])
_allow("ADD SUB MAXIMUM MINIMUM", ((t, t, t) for t in _NUMBERS))
_allow("ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT", ((t, t, t) for t in _INTEGERS))
_allow("BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV", ((t, t, t) for t in _INTEGERS))
_allow("POW", ((t, t, t) for t in _FLOATS))
_allow("EQUAL GREATER GREATER_EQUAL", ((t, t, BOOLEAN) for t in _NUMBERS))
_allow("MUL", ((t, t, INT8, t if t.is_float else INT32) for t in _NUMBERS))
_allow("NEGATE AVG_POOL2D", ((t, t, t, t) for t in _NUMBERS))
_allow("SELECT", ((BOOLEAN, t, t, t) for t in _ALL))
_allow("TABLE", [(INT8, INT8, INT8), (INT16, INT16, INT32)])
_allow("ARGMAX", ((t, INT32) for t in _NUMBERS))
_allow("PAD", ((t, t, t) for t in _ALL))
_allow("GATHER", ((t, INT32, t) for t in _ALL))
_allow("SCATTER", ((t, INT32, t, t) for t in _ALL))
_allow("BILINEAR", [(INT8, INT32), (INT16, INT48), *((t, t) for t in _FLOATS)])
_allow("CAST", ((a, b) for a in (BOOLEAN, *_NUMBERS) for b in (BOOLEAN, *_NUMBERS)))
_allow("CAST", (pair for t in _INTEGERS for pair in ((t, INT48), (INT48, t))))
_allow("FFT2D", [(FP32,) * 3])
_allow("RFFT2D", [(FP32,) * 2])
_allow(
    "RESCALE", ((a, m, INT8, a, b, b) for a in (*_INTEGERS, INT48) for m in (INT16, INT32) for b in _INTEGERS)
)

_PRODUCTS = [(INT8, INT32), (INT16, INT48), *((t, FP16) for t in _FP8), *((t, t) for t in (FP16, BF16, FP32))]
_PRODUCTS += [(t, FP32) for t in _FLOATS]
_allow("MATMUL", ((t, t, t, t, result) for t, result in _PRODUCTS))
_allow(
    "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D",
    ((t, w, result, t, w, result) for t, result in _PRODUCTS for w in [t if t.is_float else INT8]),
)

# By the value of `acc_type`: the accumulator, and the inputs that may use it.
_ACCUMULATORS = {
    1: (INT32, _INTEGERS),
    2: (FP16, (*_FP8, FP16)),
    3: (FP32, _FLOATS),
    4: (INT48, (INT16,)),
}


def check_types(node: Node) -> None:
    operands = [operand.dtype for operand in node.inputs]
    if node.operator == "CONCAT":
        operands = list(dict.fromkeys(operands))
    table = "BILINEAR" if node.attributes.get("mode") == BILINEAR else node.operator
    if (*operands, node.dtype) not in _ROWS[table]:
        raise InvalidGraphError(
            f"TOSA does not define this operator for these types and a result of {node.dtype}"
        )
    if "acc_type" in node.attributes:
        accumulator, inputs = _ACCUMULATORS[node["acc_type"]]
        if operands[0] not in inputs:
            raise InvalidGraphError(f"{operands[0]} cannot accumulate in {accumulator}")
