"""Tensors as they are declared and announced."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vgfserve.signatures import Shape

# Each input's shape without the batch axis, in the model's order. Empty unless the model is dynamic.
Shapes: TypeAlias = tuple[tuple[str, Shape], ...]


class TensorSpec(NamedTuple):
    """One of a model's inputs or outputs."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape  # -1 is dynamic
    scale: float | None = None
    zero_point: int | None = None

    @property
    def static_bytes(self) -> int:
        """0 if the shape is dynamic."""
        return 0 if -1 in self.shape else math.prod(self.shape) * self.dtype.itemsize


class Header(NamedTuple):
    """One input or output of a request, without its bytes."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize
