"""The kernels that GPUs get, on whatever device is here. The data is whole numbers, so results are exact."""

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import DOT_PRODUCTS
from tests.support.tosa import Graph

LARGE_GPU = {"is_cpu": False, "multiprocessors": 132}
SMALL_GPU = {"is_cpu": False, "multiprocessors": 1}
PATHS = {
    "vector": LARGE_GPU | {"packed_dot_product": False, "matrix_shapes": ()},
    "dot-product": LARGE_GPU | DOT_PRODUCTS,
    "cooperative-matrix": {"multiprocessors": 132},
}
CONTRACTIONS = [(path, np.int8) for path in PATHS] + [
    ("vector", np.float16),
    ("cooperative-matrix", np.float16),
]


@pytest.fixture
def limits(device, path, dtype):
    if path == "cooperative-matrix" and not device.target.matrix_shape(
        "int8" if dtype is np.int8 else "fp16"
    ):
        pytest.skip("the device has no cooperative matrices")
    return PATHS[path]


def operand(shape, dtype, seed=0):
    return s.integers(shape, dtype, 128 if dtype is np.int8 else 3, seed)


@pytest.mark.parametrize("perms", [None, (0, 3, 1, 2), (0, 2, 1, 3)], ids=["plain", "planar", "by-row"])
@pytest.mark.parametrize(("path", "dtype"), CONTRACTIONS)
def test_a_convolution_stores_its_result_in_any_order(device, path, dtype, limits, perms):
    x, weights, graph = operand((2, 1, 7, 9, 6), dtype), operand((20, 3, 2, 6), dtype, 1), Graph()
    y = s.convolution(graph, graph.input(x.shape[1:], dtype), weights)
    vgf = assemble(graph, s.transpose(graph, y, *perms) if perms else y)
    expected = [s.convolved(request, weights).transpose(perms or range(4)) for request in x]

    last = device.plan(vgf, limits).steps[-1]
    assert (last.path, "TRANSPOSE" in last.operators) == (path, bool(perms))
    np.testing.assert_array_equal(device.run(vgf, x, limits=limits)[0], expected)


@pytest.mark.parametrize(("path", "dtype"), CONTRACTIONS)
def test_attention_heads_are_read_in_place(device, path, dtype, limits):
    """No view of the keys keeps loads wide by itself, but with the transpose inside MATMUL they do."""
    (queries, keys), graph = operand((2, 10, 3 * 16), dtype), Graph()

    def heads(*perms):
        x = graph.op(
            "reshape", [graph.input(keys.shape, dtype), graph.shape([10, 3, 16])], ((10, 3, 16), dtype)
        )
        x = s.transpose(graph, x, *perms)
        x = graph.op("reshape", [x, graph.shape([1, *x.shape])], ((1, *x.shape), dtype))
        x = graph.op(
            "slice",
            [x, graph.shape([0, 1, 0, 0]), graph.shape([1, 2, *x.shape[2:]])],
            ((1, 2, *x.shape[2:]), dtype),
        )
        return graph.op("reshape", [x, graph.shape(x.shape[1:])], (x.shape[1:], dtype))

    vgf = assemble(graph, s.matmul(graph, heads(1, 0, 2), heads(1, 2, 0)))
    expected = np.einsum("qhd,khd->hqk", *np.float64([queries, keys]).reshape(2, 10, 3, 16))[1:]

    paths = [step.path for step in device.plan(vgf, limits).steps]
    # The vector path wants neighbouring columns, not neighbouring depths, so it copies the keys.
    assert paths == (["map", path] if path == "vector" else [path])
    np.testing.assert_array_equal(device.run(vgf, queries, keys, limits=limits)[0], expected)


def test_arithmetic_behind_an_operands_views_is_done_once(device):
    a, b, graph = s.integers((2, 5, 8), np.float32), s.integers((5, 8, 4), np.float32), Graph()
    source = graph.input(a.shape, "f32")
    viewed = s.transpose(graph, graph.op("abs", [source], source.type), 1, 0, 2)
    vgf = assemble(graph, s.matmul(graph, viewed, graph.constant(b)))

    assert [step.operators for step in device.plan(vgf).steps] == [("ABS",), ("TRANSPOSE", "MATMUL")]
    np.testing.assert_array_equal(device.run(vgf, a)[0], abs(a).transpose(1, 0, 2) @ b)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("path", "dtype"), CONTRACTIONS)
def test_any_tiling_is_right(device, path, dtype, limits, seed):
    """Which one is fastest differs by device, so all must work."""
    a, b, graph = operand((2, 37, 200), dtype), operand((2, 200, 42), dtype, 1), Graph()
    y = s.matmul(graph, graph.input(a.shape, dtype), graph.constant(b))
    vgf = assemble(graph, s.transpose(graph, y, 0, 2, 1) if seed % 2 else y)
    expected = np.float64(a) @ np.float64(b)

    (forced,) = device.random_schedules(vgf, seed, limits)

    (got,) = device.run(vgf, a, limits=limits, schedules=(forced,))

    assert forced.path == path
    np.testing.assert_array_equal(got, expected.swapaxes(1, 2) if seed % 2 else expected)


@pytest.mark.parametrize(("channels", "multiplier"), [(16, 1), (6, 2), (1, 8), (7, 1)])
def test_depthwise_convolution_by_dot_products(device, channels, multiplier):
    x, weights, graph = s.integers((1, 5, 6, channels)), s.integers((3, 3, channels, multiplier)), Graph()
    x[0, 0, 0], weights[1, 1] = -128, -128
    shape = (1, 5, 6, channels * multiplier)
    operands = [graph.input(x.shape, "i8"), graph.constant(weights), graph.constant([0], "i32")]
    operands += [graph.constant([-7], "i8"), graph.constant([0], "i8")]
    window = {"pad": [1] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "i32"}
    vgf = assemble(graph, graph.op("depthwise_conv2d", operands, (shape, "i32"), **window))
    padded = np.pad(np.int32(x) + 7, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))

    (got,) = device.run(vgf, x, limits=DOT_PRODUCTS)

    np.testing.assert_array_equal(got, np.einsum("nhwcij,ijcm->nhwcm", patches, weights).reshape(shape))


@pytest.mark.parametrize(
    ("shape", "gpu", "team"),
    [
        ((300, 7, 1), LARGE_GPU, 1),
        ((300, 36, 1), SMALL_GPU, 8),
        ((131, 384, 1), SMALL_GPU, 32),
        ((3, 129, 1), LARGE_GPU, 256),
        ((2, 5001, 1), LARGE_GPU | {"max_workgroup_size": 256}, 256),
        ((2, 49, 20), LARGE_GPU, 16),
        ((30, 50, 7), SMALL_GPU, 2),
    ],
    ids=str,
)
def test_rows_are_shared_among_any_number_of_threads(device, shape, gpu, team):
    x, graph = s.integers(shape, np.float32, 20), Graph()
    source = graph.input(shape, "f32")
    centred = graph.op("sub", [source, s.reduction(graph, "reduce_max", source, 1)], source.type)
    total = graph.op("add", [source, s.reduction(graph, "reduce_sum", centred, 1)], source.type)
    vgf = assemble(graph, total, graph.op("argmax", [source], (shape[::2], "i32"), axis=1))

    sums, positions = device.run(vgf, x, limits=gpu)

    assert all(step.detail.endswith(f" {team} threads each") for step in device.plan(vgf, gpu).steps)
    np.testing.assert_array_equal(sums, x + (x - x.max(1, keepdims=True)).sum(1, keepdims=True))
    np.testing.assert_array_equal(positions, x.argmax(1))
