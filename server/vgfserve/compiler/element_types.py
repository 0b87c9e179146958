"""The element types of tensors."""

from typing import Any

import ml_dtypes
import numpy as np


class ElementType:
    """There is one instance of each type, so `is` compares them."""

    def __init__(self, name: str, scalar: type, *, is_float: bool = False) -> None:
        self.name = name
        self.numpy: np.dtype[np.generic] = np.dtype(scalar)
        self.size = self.numpy.itemsize
        self.bits = 8 * self.size
        self.is_float = is_float
        self.is_integer = self.numpy.kind in "iu"
        self.is_unsigned = self.numpy.kind == "u"
        self.is_wide = self.size == 8  # kernels hold it as a pair of words

    def __repr__(self) -> str:
        return self.name

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        least = 0 if self.is_unsigned else -(1 << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    @property
    def float_info(self) -> "np.finfo[Any]":
        info: np.finfo[Any] = ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]
        return info


BOOLEAN = ElementType("bool", np.bool_)
INT8 = ElementType("int8", np.int8)  # also int4, which graphs hold as one value a byte
INT16 = ElementType("int16", np.int16)
INT32 = ElementType("int32", np.int32)
INT48 = ElementType("int48", np.int64)
INT64 = ElementType("int64", np.int64)  # PyTorch has this type and the next; TOSA has neither
UINT8 = ElementType("uint8", np.uint8)
FP8_E4M3 = ElementType("fp8e4m3", ml_dtypes.float8_e4m3fn, is_float=True)
FP8_E5M2 = ElementType("fp8e5m2", ml_dtypes.float8_e5m2, is_float=True)
FP16 = ElementType("fp16", np.float16, is_float=True)
BF16 = ElementType("bf16", ml_dtypes.bfloat16, is_float=True)
FP32 = ElementType("fp32", np.float32, is_float=True)
