"""Element types of operands and results.

The table has the specification's, widened where an operator has only one possible meaning, since Arm's
converter lets such graphs through.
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
    INT64,
    UINT8,
    ElementType,
)

Signatures = frozenset[tuple[ElementType, ...]]  # each holds the operands' types, then the result's

INTEGERS = (INT8, INT16, INT32)
FP8 = (FP8_E4M3, FP8_E5M2)
FLOATS = (*FP8, FP16, BF16, FP32)
NUMBERS = INTEGERS + FLOATS
# With PyTorch's two further types. TOSA's importer has no way to make a tensor of either.
ALL_INTEGERS = (*INTEGERS, INT64, UINT8)
ALL_NUMBERS = ALL_INTEGERS + FLOATS
ALL = (BOOLEAN, INT48, *ALL_NUMBERS)


def unary(*types: ElementType) -> Signatures:
    return frozenset((t, t) for t in types)


def binary(*types: ElementType) -> Signatures:
    return frozenset((t, t, t) for t in types)


def signatures(rows: Iterable[tuple[ElementType, ...]]) -> Signatures:
    return frozenset(rows)


COMPARISON = signatures((t, t, BOOLEAN) for t in ALL_NUMBERS)
POSITION = signatures((t, INT32) for t in ALL_NUMBERS)
ORDINAL = signatures((t, INT32) for t in FLOATS)
WITH_ZERO_POINTS = signatures((t, t, t, t) for t in NUMBERS)
SELECT = signatures((BOOLEAN, t, t, t) for t in ALL)
GATHER = signatures((t, INT32, t) for t in ALL)
SCATTER = signatures((t, INT32, t, t) for t in ALL)
TABLE = signatures([(INT8, INT8, INT8), (INT16, INT16, INT32)])
MUL = signatures((t, t, INT8, t if t.is_float else INT32) for t in NUMBERS)
BILINEAR = unary(*FLOATS) | {(INT8, INT32), (INT16, INT48)}
CAST = signatures((a, b) for a in (BOOLEAN, *ALL_NUMBERS) for b in (BOOLEAN, *ALL_NUMBERS)) | {
    pair for t in INTEGERS for pair in ((t, INT48), (INT48, t))
}
RESCALE = signatures(
    (a, m, INT8, a, b, b) for a in (*INTEGERS, INT48) for m in (INT16, INT32) for b in INTEGERS
)

_PRODUCTS = [(INT8, INT32), (INT16, INT48), *((t, FP16) for t in FP8), *((t, t) for t in (FP16, BF16, FP32))]
_PRODUCTS += [(t, FP32) for t in FLOATS]
MATMUL = signatures((t, t, t, t, result) for t, result in _PRODUCTS)
CONVOLUTION = signatures(
    (t, w, result, t, w, result) for t, result in _PRODUCTS for w in [t if t.is_float else INT8]
)

# Subtracting a zero point may widen either operand to int16.
SUM_OF_PRODUCTS = signatures((t, t, FP32) for t in FLOATS) | {
    (a, b, total) for a in (INT8, INT16) for b in (INT8, INT16) for total in (INT32, INT48)
}
ATTENDED = (FP16, BF16, FP32)
ATTENTION = signatures(
    (q, k, v, FP32, BOOLEAN, FP32, FP32) for q in ATTENDED for k in ATTENDED for v in ATTENDED
)
MATCHES = signatures((INT8, INT8, cost) for cost in (INT8, INT16))
BEST_MATCH = signatures([(INT8, INT8, INT32, INT64)])
SUM = signatures((t, FP32 if t.is_float else INT32) for t in NUMBERS)

# By the value of `acc_type`: the accumulator, and the inputs that may use it.
ACCUMULATORS = {
    1: (INT32, INTEGERS),
    2: (FP16, (*FP8, FP16)),
    3: (FP32, FLOATS),
    4: (INT48, (INT16,)),
}
