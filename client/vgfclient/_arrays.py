"""What callers give as an input, turned into an array that can travel."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ._errors import invalid
from ._types import TensorSpec
from ._wire import DATA_TYPES, Array

# Plain Python values have no element type of their own, so they take the model's.
UNTYPED = (list, tuple, range, bool, int, float)


def as_array(name: str, value: Any, specs: Iterable[TensorSpec]) -> Array:
    """An array keeps its type, right or wrong: the server says what it expected."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise invalid(f"input {name!r} is not a rectangular array: {error}") from None
    if array.dtype not in DATA_TYPES:
        native = array.dtype.newbyteorder("=")
        if native not in DATA_TYPES:
            raise invalid(f"input {name!r} has the type {array.dtype}; expected an array of numbers")
        array = array.astype(native)
    if isinstance(value, UNTYPED) and not isinstance(value, np.generic):
        dtype = next((spec.dtype for spec in specs if spec.name == name), array.dtype)
        return _convert_exactly(name, array, dtype)
    return array


def _convert_exactly(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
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
            f"input {name!r} is expected as {dtype}, which cannot hold {lost_values[0]}; "
            f"to round on purpose, pass np.asarray(values).astype({dtype.name!r})"
        )
    return converted
