"""A folded constant has the bits that a kernel would have computed."""

import itertools

import numpy as np
import pytest

from tests.compiler.nodes import leaf, node, run
from vgfserve.compiler import Budget, Options, Target, build
from vgfserve.compiler.element_types import BF16, BOOLEAN, FP16, FP32, INT8, INT32, INT64, UINT8
from vgfserve.compiler.ir import Graph, constant
from vgfserve.compiler.operators import OPERATORS, Family
from vgfserve.compiler.passes.constants import fold_constants
from vgfserve.compiler.passes.folds import FOLDS, has_fold
from vgfserve.compiler.passes.settings import Settings

TYPES = [BOOLEAN, UINT8, INT8, INT32, INT64, BF16, FP16, FP32]
CHOICES = {"nan_mode": (1, 2), "round": (0, 1), "axis": (1,), "min_val": (2,), "max_val": (100,)}


def edges(dtype):
    if dtype.is_float:
        return np.array([0, -0.0, 0.3, -0.5, 2.5, -7, 3e4, 2.0**31, 2.0**63, np.inf, -np.inf, np.nan])
    least, greatest = dtype.limits
    return np.array([0, 1, -1, 2, -7, 8, 31, 33, 63, least, least + 1, greatest])


def applications(dtype, a, b):
    """Each foldable operator that takes the type, with each choice of attributes."""
    for row in (OPERATORS[name] for name in FOLDS if OPERATORS[name].family is not Family.VIEW):
        for *operands, result in sorted(row.types | row.lowered_types, key=repr):
            if set(operands) == {dtype} and len(operands) <= 2 and result in TYPES:
                for values in itertools.product(*(CHOICES[name] for name in row.node_attributes)):
                    attributes = dict(zip(row.node_attributes, values, strict=True))
                    yield node(row.name, *(a, b)[: len(operands)], dtype=result, **attributes)
    yield node("SELECT", constant(np.indices(a.shape)[1] % 3, BOOLEAN), a, b)
    yield node("GATHER", build.reshape(b, 1, *b.shape), constant([[-5, 2, 99]], INT32), dtype=dtype)
    if dtype in (INT8, INT32, FP32):
        point = constant([[3 * (dtype is INT8)]], dtype)
        yield node("NEGATE", a, point, point)


def folded(graph):
    return fold_constants(graph, Settings(Target(), Options(), Budget())).outputs


@pytest.mark.parametrize("dtype", [BOOLEAN, UINT8, INT8, INT64, FP32], ids=repr)
def test_folds_equal_the_kernels(device, dtype):
    arrays = [array.astype(dtype.numpy) for array in np.meshgrid(edges(dtype), edges(dtype))]
    inputs = {leaf(array, dtype): array for array in arrays}
    outputs = [y for y in applications(dtype, *inputs) if has_fold(y)]
    # One kernel for each type of result builds much sooner than one for each operator.
    kinds = [[build.reshape(y, -1) for y in outputs if y.dtype is kind] for kind in TYPES]
    joined = tuple(build.concat(parts, 0) for parts in kinds if parts)
    constants = {x: constant(array, dtype) for x, array in inputs.items()}

    results = run(device, inputs, joined)

    for y, result in zip(folded(Graph((), joined).rewrite(constants.get)), results, strict=True):
        expected = y.contents.array
        if y.dtype.is_float:
            result, expected = result.astype(float), expected.astype(float)
            assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()
        np.testing.assert_array_equal(result, expected)


def test_a_mask_far_larger_than_its_operands_is_left_to_a_kernel():
    def mask(size):
        positions = constant([np.arange(size)], INT64)
        return node("GREATER", positions, build.reshape(positions, size, 1), dtype=BOOLEAN)

    assert [y.is_constant for y in folded(Graph((), (mask(64), mask(4096))))] == [True, False]
