"""A method's arguments and results, as its callers see them."""

from collections.abc import Sequence

import numpy as np

from vgfserve import pte
from vgfserve.compiler.aten.tensor import Scalar, Tensor, constant
from vgfserve.compiler.aten.types import TensorType, declared
from vgfserve.compiler.element_types import BOOLEAN, INT64


def argument_values(method: pte.Method) -> tuple[int, ...]:
    return _passed(method, method.inputs)


def result_values(method: pte.Method) -> tuple[int, ...]:
    """Without the arguments that the method changes, which the exporter puts first."""
    return _passed(method, method.outputs[-method.result_count :])


def _passed(method: pte.Method, indices: Sequence[int]) -> tuple[int, ...]:
    """None and strings are built into the graph, and neither passed nor returned."""
    return tuple(index for index in indices if isinstance(method.values[index], pte.Tensor | Scalar))


def tensor_type(value: pte.Value) -> TensorType:
    """A Python number is a tensor of rank 0."""
    if isinstance(value, pte.Tensor):
        type = declared(value)
        return TensorType(type.dtype.numpy, type.shape)
    return TensorType(np.asarray(value).dtype, ())


def as_bits(number: Scalar) -> Tensor:
    """Kernels have no float64, but can compare and copy one as an integer."""
    array = np.asarray(number)
    return constant(array, BOOLEAN) if isinstance(number, bool) else constant(array.view(np.int64), INT64)
