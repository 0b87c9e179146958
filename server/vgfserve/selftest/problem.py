"""A small graph, seeded arguments for it, and its answer as NumPy works it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler.aten.tensor import Tensor
from vgfserve.compiler.element_types import ElementType
from vgfserve.compiler.ir import Node
from vgfserve.compiler.operators.inference import with_its_shape

Array = NDArray[Any]

REQUESTS = 3  # that differ; a larger batch repeats them
# Two units in the last place of fp16: one for the order of sums, and one for the rounding.
FP16_TOLERANCE = 2**-9


@dataclass(frozen=True)
class Problem:
    """`graph` and `answer` take one request's arguments and then the state.

    Both give the results, and `graph` then the state's new values.
    """

    name: str
    arguments: Sequence[Array]  # each has a first axis of `REQUESTS`
    graph: Callable[..., Sequence[Tensor]]
    answer: Callable[..., Sequence[Array]]
    # How far a result may be off, as a share of its size or of 1, whichever is more. With 0, they are equal.
    tolerance: float = 0
    state: Sequence[Array] = ()  # its initial values
    has_special_values: bool = False  # which a driver need not keep, unless it says that it does


def normal(seed: int, dtype: ElementType, *shape: int, scale: float = 1) -> Array:
    return (np.random.default_rng(seed).standard_normal(shape, np.float32) * scale).astype(dtype.numpy)


def integers(seed: int, dtype: ElementType, *shape: int, limits: tuple[int, int] | None = None) -> Array:
    """By default from the type's whole range."""
    low, high = limits or dtype.limits
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype.numpy)


def apply(operator: str, dtype: ElementType, *operands: Tensor, **attributes: Any) -> Tensor:
    """Any operator of the IR, with the shape that its rule gives."""
    inputs = tuple(operand.node for operand in operands)
    return Tensor.of(with_its_shape(Node(operator, dtype, (), inputs, attributes)))


def patches(x: Array, size: int, stride: int, fill: float = 0) -> Array:
    """[N, H, W, C] gives [N, H', W', C, size, size], after padding each side by half the size."""
    padding = (size // 2, size // 2)
    padded = np.pad(x, ((0, 0), padding, padding, (0, 0)), constant_values=fill)
    for axis in (1, 2):
        padded = np.lib.stride_tricks.sliding_window_view(padded, size, axis)
    return padded[:, ::stride, ::stride]
