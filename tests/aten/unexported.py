"""Operators that the exporter rewrites or drops when asked for them, so a test writes the program."""

import numpy as np

from tests.support.pte import Method, program

_SCALAR_TYPES = {"float32": 6, "bool": 11}

X = np.float32([[-2, 0.5], [3, 1e3]])
ODD = np.float32([np.nan, np.inf, 1])
NONE = np.float32([])

# The operator, its arguments, and its results. Those with no elements are not returned.
CALLS = [
    ("aten::clone.out", [X, 0], [X]),
    ("aten::lift_fresh_copy.out", [X], [X]),
    ("et_copy::_h2d_copy.out", [X], [X]),
    ("et_copy::_d2h_copy.out", [X], [X]),
    ("aten::floor_divide.Scalar_out", [X, 0.75], [np.float32([[-3, 0], [4, 1333]])]),
    ("aten::allclose.out", [X, X + 0.25, 0.0, 0.25, False, False], [np.array([True])]),
    ("aten::allclose.out", [X, X + 0.25, 0.1, 0.0, False, False], [np.array([False])]),
    ("aten::allclose.out", [X, X * 2, 0.5, 0.0, False, False], [np.array([True])]),
    ("aten::allclose.out", [X * 2, X, 0.5, 0.0, False, False], [np.array([False])]),
    ("aten::allclose.out", [ODD, ODD, 0.1, 0.1, True, False], [np.array([True])]),
    ("aten::allclose.out", [ODD, ODD, 0.1, 0.1, False, False], [np.array([False])]),
    ("aten::allclose.out", [X[0], ODD[1:], 9.0, 9.0, False, False], [np.array([False])]),
    (
        "aten::_native_batch_norm_legit.out",
        [X, *np.float32([[2, 3], [1, 0], [1, 0.5], [3, 8]]), False, 0.1, 1.0],
        [np.float32([[-2, 0], [3, 999.5]]), NONE, NONE],
    ),
]


def all_calls():
    """One program for all of `CALLS`, with its arguments and its results."""
    method, given, expected = Method(), [], []

    def tensor(array, indices, arrays):
        index = method.tensor(array.shape, scalarType=_SCALAR_TYPES[array.dtype.name])
        if array.size:
            indices.append(index)
            arrays.append(array)
        return index

    def value(argument):
        if isinstance(argument, np.ndarray):
            return tensor(argument, method.inputs, given)
        return method.boolean(argument) if isinstance(argument, bool) else method.number(argument)

    for operator, arguments, results in CALLS:
        outs = [tensor(result, method.outputs, expected) for result in results]
        returned = outs[0] if len(outs) == 1 else method.list_of("Tensors", *outs)
        method.kernel(operator, *map(value, arguments), *outs, returned)
    return program(b"", method), given, expected
