"""Every operator of the IR. A row and a file in kernels/operators/ are all that a new one needs."""

from vgfserve.compiler.element_types import BOOLEAN, FP32, INT8, INT32, INT48, INT64
from vgfserve.compiler.operators import attributes as a
from vgfserve.compiler.operators import motion, rules, types
from vgfserve.compiler.operators.definition import Family, Operator, Trait
from vgfserve.compiler.operators.types import ALL, ALL_INTEGERS, ALL_NUMBERS, FLOATS, binary, unary

_POOL = (a.KERNEL, a.STRIDE, a.PAD)
_CONVOLUTION = (a.PAD, a.STRIDE, a.DILATION, a.ACC_TYPE, a.LOCAL_BOUND)
_TAPS = (*_POOL, a.DILATION, a.FILL)
_EXTREME = (a.AXIS, a.NAN_MODE)
_SEARCH = (*a.SEARCH, a.SEARCH_PATTERN)
_MOVES = (Trait.READS_ONCE, Trait.KEEPS_NEIGHBOURS)
_RELABELS = (Trait.READS_ONCE, Trait.KEEPS_ORDER)
_REPEATS = (Trait.KEEPS_NEIGHBOURS,)

# Name, TOSA instruction, family, element types, attributes, shape rule, and what else definition.py lists.
# fmt: off
_ROWS = (
    Operator("INPUT", None, Family.LEAF, frozenset((t,) for t in ALL), shape=rules.declared),
    Operator("CONSTANT", None, Family.LEAF, frozenset((t,) for t in ALL), shape=rules.declared),
    Operator("STATE", None, Family.LEAF, frozenset((t,) for t in ALL), (a.INDEX,), rules.declared,
             [Trait.IN_SLOT]),

    Operator("IDENTITY", None, Family.COMPOSITE, unary(*ALL)),
    Operator("ARGMAX", 0, Family.COMPOSITE, types.POSITION, _EXTREME, rules.argmax),
    Operator("AVG_POOL2D", 1, Family.COMPOSITE, types.WITH_ZERO_POINTS, (*_POOL, a.ACC_TYPE),
             rules.average_pool, parameters=1),
    Operator("CONV2D", 2, Family.COMPOSITE, types.CONVOLUTION, _CONVOLUTION, rules.convolution, parameters=3),
    Operator("CONV3D", 3, Family.COMPOSITE, types.CONVOLUTION, _CONVOLUTION, rules.convolution, parameters=3),
    Operator("DEPTHWISE_CONV2D", 4, Family.COMPOSITE, types.CONVOLUTION, _CONVOLUTION, rules.convolution,
             parameters=3),
    Operator("TRANSPOSE_CONV2D", 9, Family.COMPOSITE, types.CONVOLUTION,
             (a.OUT_PAD, a.STRIDE, a.ACC_TYPE, a.LOCAL_BOUND), rules.convolution, parameters=3),
    Operator("MATMUL", 6, Family.COMPOSITE, types.MATMUL, (), rules.matmul, parameters=2),
    Operator("FFT2D", 5, Family.COMPOSITE, binary(FP32), (a.INVERSE, a.LOCAL_BOUND), rules.fourier,
             results=2),
    Operator("RFFT2D", 8, Family.COMPOSITE, unary(FP32), (a.LOCAL_BOUND,), rules.fourier, results=2),
    Operator("RESIZE", 63, Family.COMPOSITE, unary(*ALL) | types.BILINEAR, (a.MODE, *a.SAMPLING),
             rules.resize_by_mode),
    Operator("MIN_SAD", None, Family.COMPOSITE, binary(INT8), _SEARCH, motion.vectors, motion=0),
    Operator("MIN_SAD_COST", None, Family.COMPOSITE, types.MATCHES, _SEARCH, motion.vectors_and_costs,
             results=2, motion=1),
    Operator("RAW_SAD", None, Family.COMPOSITE, types.MATCHES, a.SEARCH, motion.all_costs, motion=2),

    Operator("ABS", 31, Family.ELEMENTWISE, unary(*ALL_NUMBERS)),
    Operator("ADD", 14, Family.ELEMENTWISE, binary(*ALL_NUMBERS), traits=[Trait.ADJUSTS_SUMS],
             lowered_types=binary(INT48)),
    Operator("ARITHMETIC_RIGHT_SHIFT", 15, Family.ELEMENTWISE, binary(*ALL_INTEGERS), (a.ROUND,)),
    Operator("BITWISE_AND", 16, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("BITWISE_NOT", 32, Family.ELEMENTWISE, unary(*ALL_INTEGERS)),
    Operator("BITWISE_OR", 17, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("BITWISE_XOR", 18, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("CAST", 64, Family.ELEMENTWISE, types.CAST, traits=[Trait.CONVERTS]),
    Operator("CEIL", 33, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("CLAMP", 10, Family.ELEMENTWISE, unary(*ALL_NUMBERS), (*a.BOUNDS, a.NAN_MODE), rules.clamp),
    Operator("CLZ", 34, Family.ELEMENTWISE, unary(INT32)),
    Operator("COS", 35, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("EQUAL", 45, Family.ELEMENTWISE, types.COMPARISON),
    Operator("ERF", 11, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("EXP", 36, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("FLOOR", 37, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("GREATER", 46, Family.ELEMENTWISE, types.COMPARISON),
    Operator("GREATER_EQUAL", 47, Family.ELEMENTWISE, types.COMPARISON),
    Operator("INTDIV", 19, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("LOG", 38, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("LOGICAL_AND", 20, Family.ELEMENTWISE, binary(BOOLEAN)),
    Operator("LOGICAL_LEFT_SHIFT", 21, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("LOGICAL_NOT", 39, Family.ELEMENTWISE, unary(BOOLEAN)),
    Operator("LOGICAL_OR", 23, Family.ELEMENTWISE, binary(BOOLEAN)),
    Operator("LOGICAL_RIGHT_SHIFT", 22, Family.ELEMENTWISE, binary(*ALL_INTEGERS)),
    Operator("LOGICAL_XOR", 24, Family.ELEMENTWISE, binary(BOOLEAN)),
    Operator("MAXIMUM", 25, Family.ELEMENTWISE, binary(*ALL_NUMBERS), (a.NAN_MODE,)),
    Operator("MINIMUM", 26, Family.ELEMENTWISE, binary(*ALL_NUMBERS), (a.NAN_MODE,)),
    Operator("MUL", 27, Family.ELEMENTWISE, types.MUL, (), rules.multiply, [Trait.ADJUSTS_SUMS], parameters=2,
             lowered_types=binary(*ALL_NUMBERS)),
    Operator("NEGATE", 40, Family.ELEMENTWISE, types.WITH_ZERO_POINTS, (), rules.negate, parameters=1),
    Operator("ORDINAL", None, Family.ELEMENTWISE, types.ORDINAL),
    Operator("POW", 28, Family.ELEMENTWISE, binary(*FLOATS)),
    Operator("RECIPROCAL", 41, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("RESCALE", 65, Family.ELEMENTWISE, types.RESCALE, a.SCALING, rules.rescale, [Trait.CONVERTS],
             parameters=1),
    Operator("RSQRT", 42, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("SELECT", 44, Family.ELEMENTWISE, types.SELECT),
    Operator("SIGMOID", 12, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("SIN", 43, Family.ELEMENTWISE, unary(*FLOATS)),
    Operator("SUB", 29, Family.ELEMENTWISE, binary(*ALL_NUMBERS), traits=[Trait.ADJUSTS_SUMS]),
    Operator("TABLE", 30, Family.ELEMENTWISE, types.TABLE, (), rules.table, [Trait.LOOKS_UP]),
    Operator("TANH", 13, Family.ELEMENTWISE, unary(*FLOATS)),

    # As in C. COSINE, POWER and SINE cost more than TOSA's COS, POW and SIN, and are close for any operand.
    Operator("ATAN2", None, Family.ELEMENTWISE, binary(FP32)),
    Operator("COSINE", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("DIVIDE", None, Family.ELEMENTWISE, binary(FP32)),
    Operator("EXPM1", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("FMOD", None, Family.ELEMENTWISE, binary(FP32)),
    Operator("LOG10", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("LOG1P", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("LOG2", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("POWER", None, Family.ELEMENTWISE, binary(FP32, *ALL_INTEGERS)),
    Operator("ROUND", None, Family.ELEMENTWISE, unary(*FLOATS)),  # ties go to even
    Operator("SINE", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("SQRT", None, Family.ELEMENTWISE, unary(FP32)),
    Operator("TRUNC", None, Family.ELEMENTWISE, unary(*FLOATS)),

    # The int64 holds the bits of a float64.
    Operator("FROM_DOUBLE", None, Family.ELEMENTWISE, frozenset({(INT64, FP32)})),
    Operator("TO_DOUBLE", None, Family.ELEMENTWISE, frozenset({(FP32, INT64)})),

    Operator("CONCAT", 54, Family.VIEW, unary(*ALL), (a.AXIS,), rules.concat, [*_MOVES, Trait.VARIADIC]),
    Operator("GATHER", 61, Family.VIEW, types.GATHER, (), rules.gather, _REPEATS),
    Operator("PAD", 55, Family.VIEW, binary(*ALL), (a.PADDING,), rules.pad, _MOVES, parameters=1),
    Operator("READ_STATE", None, Family.VIEW, unary(*ALL), traits=_RELABELS),
    Operator("RESHAPE", 56, Family.VIEW, unary(*ALL), (a.SHAPE,), rules.reshape, _RELABELS),
    Operator("RESIZE_NEAREST", None, Family.VIEW, unary(*ALL), a.SAMPLING, rules.resize, _REPEATS),
    Operator("REVERSE", 57, Family.VIEW, unary(*ALL), (a.AXIS,), rules.reverse, [Trait.READS_ONCE]),
    Operator("SLICE", 58, Family.VIEW, unary(*ALL), (a.START, a.SIZE), rules.slice_, _MOVES),
    Operator("STRIDED", None, Family.VIEW, unary(*ALL), (a.SIZE, a.STEPS, a.FIRST), rules.strided),
    Operator("TILE", 59, Family.VIEW, unary(*ALL), (a.MULTIPLES,), rules.tile, _REPEATS),
    Operator("TRANSPOSE", 60, Family.VIEW, unary(*ALL), (a.PERMS,), rules.transpose, [Trait.READS_ONCE]),
    Operator("WRITE_STATE", None, Family.VIEW, unary(*ALL), (a.INDEX,), traits=[*_RELABELS, Trait.IN_SLOT]),

    Operator("BEST_MATCH", None, Family.WINDOW, types.BEST_MATCH, a.BLOCKS, motion.best_match),
    Operator("DEPTHWISE", None, Family.WINDOW, types.SUM_OF_PRODUCTS, _TAPS, rules.depthwise, [Trait.SLIDES]),
    Operator("MAX_POOL2D", 7, Family.WINDOW, unary(*ALL_NUMBERS), (*_POOL, a.NAN_MODE), rules.pool,
             [Trait.SLIDES]),
    Operator("MERGE", None, Family.WINDOW, unary(INT64), (a.KEPT,), rules.merge),
    Operator("RESIZE_BILINEAR", None, Family.WINDOW, types.BILINEAR, a.SAMPLING, rules.resize),
    Operator("SUM_POOL", None, Family.WINDOW, types.SUM, (*_POOL, a.FILL), rules.pool, [Trait.SLIDES]),

    Operator("REDUCE_ALL", 48, Family.REDUCTION, unary(BOOLEAN), (a.AXIS,), rules.reduce, neutral=1),
    Operator("REDUCE_ANY", 49, Family.REDUCTION, unary(BOOLEAN), (a.AXIS,), rules.reduce, neutral=0),
    Operator("REDUCE_ARGMAX", None, Family.REDUCTION, types.POSITION, _EXTREME, rules.reduce),
    Operator("REDUCE_MAX", 50, Family.REDUCTION, unary(*ALL_NUMBERS), _EXTREME, rules.reduce,
             [Trait.IDEMPOTENT]),
    Operator("REDUCE_MIN", 51, Family.REDUCTION, unary(*ALL_NUMBERS), _EXTREME, rules.reduce,
             [Trait.IDEMPOTENT]),
    Operator("REDUCE_PRODUCT", 52, Family.REDUCTION, unary(*ALL_NUMBERS), (a.AXIS,), rules.reduce, neutral=1),
    Operator("REDUCE_SUM", 53, Family.REDUCTION, unary(*ALL_NUMBERS), (a.AXIS,), rules.reduce, neutral=0),

    Operator("CONTRACT", None, Family.CONTRACTION, types.SUM_OF_PRODUCTS, (*_TAPS, a.LAYOUT), rules.contract),
    Operator("ATTENTION", None, Family.CONTRACTION, types.ATTENTION,
             (a.SHAPE, a.SCORE_SCALE, a.GUARDED, a.METHOD), rules.attention),
    Operator("SCATTER", 62, Family.SCATTER, types.SCATTER, (), rules.scatter),
    Operator("SCATTER_STATE", None, Family.SCATTER, types.SCATTER, (a.INDEX, a.SHAPE, a.PERMS),
             rules.scatter_state, [Trait.IN_SLOT]),
)
# fmt: on

OPERATORS = {row.name: row for row in _ROWS}
