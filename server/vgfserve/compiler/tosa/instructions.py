"""The operands of each instruction, in the order in which SPIR-V holds them."""

from typing import NamedTuple

INSTRUCTION_SET = "TOSA.001000.1"

PROPAGATE_NAN, IGNORE_NAN = 1, 2
NEAREST, BILINEAR = 1, 2
SINGLE_ROUND, INEXACT_ROUND, DOUBLE_ROUND = 1, 2, 3


class Signature(NamedTuple):
    name: str
    leading: tuple[str, ...]  # attributes
    tensors: int | None  # None where any number is allowed
    trailing: tuple[str, ...]  # shape operands, which must be constants and so are attributes too


def _signatures(
    names: str, leading: str = "", tensors: int | None = 1, trailing: str = ""
) -> list[Signature]:
    return [
        Signature(name, tuple(leading.split()), tensors, tuple(trailing.split())) for name in names.split()
    ]


# An instruction's number is its position here.
SIGNATURES = (
    *_signatures("ARGMAX", "axis nan_mode"),
    *_signatures("AVG_POOL2D", "kernel stride pad acc_type", 3),
    *_signatures("CONV2D CONV3D DEPTHWISE_CONV2D", "pad stride dilation acc_type local_bound", 5),
    *_signatures("FFT2D", "inverse local_bound", 2),
    *_signatures("MATMUL", "", 4),
    *_signatures("MAX_POOL2D", "kernel stride pad nan_mode"),
    *_signatures("RFFT2D", "local_bound"),
    *_signatures("TRANSPOSE_CONV2D", "out_pad stride acc_type local_bound", 5),
    *_signatures("CLAMP", "min_val max_val nan_mode"),
    *_signatures("ERF SIGMOID TANH"),
    *_signatures("ADD", "", 2),
    *_signatures("ARITHMETIC_RIGHT_SHIFT", "round", 2),
    *_signatures("BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND", "", 2),
    *_signatures("LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR", "", 2),
    *_signatures("MAXIMUM MINIMUM", "nan_mode", 2),
    *_signatures("MUL", "", 3),
    *_signatures("POW SUB TABLE", "", 2),
    *_signatures("ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT"),
    *_signatures("NEGATE", "", 3),
    *_signatures("RECIPROCAL RSQRT SIN"),
    *_signatures("SELECT", "", 3),
    *_signatures("EQUAL GREATER GREATER_EQUAL", "", 2),
    *_signatures("REDUCE_ALL REDUCE_ANY", "axis"),
    *_signatures("REDUCE_MAX REDUCE_MIN", "axis nan_mode"),
    *_signatures("REDUCE_PRODUCT REDUCE_SUM", "axis"),
    *_signatures("CONCAT", "axis", None),
    *_signatures("PAD", "", 2, "padding"),  # in SPIR-V, padding lies between the two tensors
    *_signatures("RESHAPE", "", 1, "shape"),
    *_signatures("REVERSE", "axis"),
    *_signatures("SLICE", "", 1, "start size"),
    *_signatures("TILE", "", 1, "multiples"),
    *_signatures("TRANSPOSE", "perms"),
    *_signatures("GATHER", "", 2),
    *_signatures("SCATTER", "", 3),
    *_signatures("RESIZE", "mode", 1, "scale offset border"),
    *_signatures("CAST"),
    *_signatures("RESCALE", "scale32 rounding_mode per_channel input_unsigned output_unsigned", 5),
)

LIST_ATTRIBUTES = frozenset(
    {"kernel", "stride", "pad", "out_pad", "dilation", "perms", "padding", "shape"}
    | {"start", "size", "multiples", "scale", "offset", "border"}
)
ENUMERATIONS = {
    "nan_mode": range(1, 3),
    "mode": range(1, 3),
    "rounding_mode": range(1, 4),
    "acc_type": range(1, 5),
}
