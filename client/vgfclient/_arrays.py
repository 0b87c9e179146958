"""What callers give as an input, turned into an array that can travel."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ._errors import invalid
from ._types import TensorSpec
from ._wire import DATA_TYPES, Array

# Plain Python values have no element type of their own, so they take the model's.
UNTYPED = (list, tuple, range, bool, int, float)


def as_array(key: str | int, value: Any, specs: Sequence[TensorSpec]) -> Array:
    """`key` is an input's name, or an argument's position.

    An array keeps its type, right or wrong: the server says what it expected.
    """
    if type(value) is np.ndarray and value.dtype in DATA_TYPES:
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise invalid(f"{_label(key)} is not a rectangular array: {error}") from None
    except (TypeError, RuntimeError) as error:
        # PyTorch will not hand over bfloat16, which NumPy lacks. float32 holds it exactly.
        if str(getattr(value, "dtype", "")) == "torch.bfloat16":
            return as_array(key, value.float(), specs).astype(ml_dtypes.bfloat16)
        raise invalid(f"{_label(key)} cannot be read as an array: {error}") from None
    if array.dtype not in DATA_TYPES:
        native = array.dtype.newbyteorder("=")
        if native not in DATA_TYPES:
            found = f"the type {array.dtype}" if array.ndim else f"the type {type(value).__name__}"
            raise invalid(f"{_label(key)} has {found}; expected an array of numbers")
        array = array.astype(native)
    if isinstance(value, UNTYPED) and not isinstance(value, np.generic):
        matches = (spec.dtype for position, spec in enumerate(specs) if key in (position, spec.name))
        return _convert_exactly(key, array, next(matches, array.dtype))
    return array


def _label(key: str | int) -> str:
    return f"input {key!r}" if isinstance(key, str) else f"argument {key}"


def _convert_exactly(key: str | int, array: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        # The sign is compared apart, since -1 survives a round trip through an unsigned type.
        lost = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
        if array.dtype.kind == "f":
            lost &= ~(np.isnan(array) & np.isnan(converted))
    lost_values, nearest = array[lost], converted[lost]
    if array.dtype.kind == "f" and dtype.kind not in "biu":
        # No float type holds 0.1 exactly; it is kept where every digit that was written survives.
        lost_values = lost_values[[float(str(x)) for x in nearest] != lost_values]
    if lost_values.size:
        raise invalid(
            f"{_label(key)} is expected as {dtype}, which cannot hold {lost_values[0]}; "
            f"to round on purpose, pass np.asarray(values).astype({dtype.name!r})"
        )
    return converted
