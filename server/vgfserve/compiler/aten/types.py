"""PyTorch's element types, and a program's tensors as its tables declare them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve import pte
from vgfserve.compiler import element_types as types
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.errors import InvalidGraphError, UnsupportedGraphError
from vgfserve.compiler.ir import MAX_ELEMENTS, Shape
from vgfserve.vgf.rules import MAX_RANK

FP64 = ElementType("fp64", np.float64, is_float=True)  # only while tracing; see doubles.py
COMPLEX64 = ElementType("complex64", np.complex64)  # only between operators; see complexes.py

# By the number of PyTorch's ScalarType.
ELEMENT_TYPES = {
    0: types.UINT8,
    1: types.INT8,
    2: types.INT16,
    3: types.INT32,
    4: types.INT64,
    5: types.FP16,
    6: types.FP32,
    7: FP64,
    9: COMPLEX64,
    11: types.BOOLEAN,
    15: types.BF16,
    23: types.FP8_E5M2,
    24: types.FP8_E4M3,
}
_OTHER_NAMES = {8: "complex32", 10: "complex128", 27: "uint16", 28: "uint32", 29: "uint64"}


@dataclass(frozen=True)
class TensorType:
    """As a caller sees it: in PyTorch's order of dimensions, whatever their order in memory."""

    dtype: np.dtype[Any]
    shape: Shape  # -1 is dynamic


@dataclass(frozen=True)
class Declared:
    """The type of a tensor within a program. Rank 0 is (), and a size may be 0."""

    dtype: ElementType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def element_type(scalar_type: int) -> ElementType:
    if scalar_type not in ELEMENT_TYPES:
        name = _OTHER_NAMES.get(scalar_type, f"number {scalar_type}")
        raise UnsupportedGraphError(f"tensors of type {name} cannot run; convert them to another type")
    return ELEMENT_TYPES[scalar_type]


def declared(tensor: pte.Tensor, *, may_be_complex: bool = False) -> Declared:
    sizes = tensor.sizes
    if len(sizes) > MAX_RANK:
        raise UnsupportedGraphError(f"a tensor has {len(sizes)} dimensions; the limit is {MAX_RANK}")
    if min(sizes, default=0) < 0:
        raise InvalidGraphError(f"a tensor has the shape {list(sizes)}")
    # Sizes of 0 are left out, or they would hide others that no loop should run over.
    if math.prod(filter(None, sizes)) > MAX_ELEMENTS:
        raise UnsupportedGraphError(
            f"a tensor has the shape {list(sizes)}; the limit is {MAX_ELEMENTS} elements"
        )
    dtype = element_type(tensor.scalar_type)
    if dtype is COMPLEX64 and not may_be_complex:
        raise UnsupportedGraphError("tensors of type complex64 cannot be passed; use torch.view_as_real")
    return Declared(dtype, sizes)


def memory_order(tensor: pte.Tensor) -> tuple[int, ...]:
    """Its dimensions as they lie in memory, outermost first."""
    plain = tuple(range(len(tensor.sizes)))
    if tensor.dim_order and tuple(sorted(tensor.dim_order)) != plain:
        raise InvalidGraphError(
            f"a tensor of rank {len(plain)} has the memory order {list(tensor.dim_order)}"
        )
    return tensor.dim_order or plain


def stored_array(tensor: pte.Tensor) -> NDArray[Any]:
    """A view of its bytes in the file, in PyTorch's order of dimensions."""
    assert tensor.data is not None
    type, order = declared(tensor, may_be_complex=True), memory_order(tensor)
    if len(tensor.data) < type.size * type.dtype.size:
        raise InvalidGraphError(f"the data of a constant, {type}, is cut short")
    array = np.frombuffer(tensor.data, type.dtype.numpy, type.size)
    return array.reshape([type.shape[axis] for axis in order]).transpose(np.argsort(order))
