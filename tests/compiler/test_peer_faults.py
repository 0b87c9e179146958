"""Kinds of fault that other Vulkan runtimes have shipped, at the sizes where they showed."""

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.support.tosa import Graph

# What Vulkan guarantees, and lavapipe has. GPUs offer more, which would hide the faults.
LIMITS = {"max_workgroup_count": (65535, 65535, 65535), "max_binding_bytes": 1 << 27}


def test_a_convolution_with_more_channels_than_the_grid_has_workgroups(device):
    x, weights = s.integers((1, 1, 2, 4)), s.integers((262_144, 1, 1, 4))
    graph = Graph()
    vgf = assemble(graph, s.convolution(graph, graph.input(x.shape, "i8"), weights))

    assert np.array_equal(device.run(vgf, x, limits=LIMITS)[0], s.convolved(x, weights))


def test_more_elements_than_one_row_of_the_grid_covers(device):
    x = s.integers(20_000_003)  # odd, so a thread takes one
    graph = Graph()
    vgf = assemble(graph, graph.op("bitwise_not", [graph.input(x.shape, "i8")], (x.shape, "i8")))

    assert np.array_equal(device.run(vgf, x, limits=LIMITS)[0], ~x)
    assert max(device.plan(vgf, LIMITS).steps[0].grid) <= 65535


@pytest.mark.parametrize("fuse", [True, False])
def test_an_early_branch_survives_until_its_concatenation(device, fuse):
    x, graph = s.integers((1, 16, 16), np.float32, 8), Graph()
    shuffle = np.eye(16, dtype=np.float32)[None, np.random.default_rng(0).permutation(16)]
    source = graph.input(x.shape, "f32")
    early, late = s.matmul(graph, source, source), source
    for _ in range(8):
        late = s.matmul(graph, late, graph.constant(shuffle))
    late = graph.op("abs", [late], late.type)
    vgf = assemble(graph, s.concat(graph, [early, late]))
    expected = np.concatenate([x @ x, abs(x @ np.linalg.matrix_power(shuffle, 8))])

    for reuse in True, False:
        np.testing.assert_array_equal(device.run(vgf, x, fuse=fuse, reuse_memory=reuse)[0], expected)
    reused, fresh = (device.plan(vgf, fuse=fuse, reuse_memory=reuse).scratch_bytes for reuse in (True, False))
    assert reused < fresh / 2


@pytest.mark.parametrize("fill", [2**24 + 1, 2**31 - 1, -(2**31) + 1])
def test_an_integer_pad_value_never_passes_through_a_float(device, fill):
    graph = Graph()
    x = graph.input((2,), "i32")
    padded = graph.op("pad", [x, graph.shape([1, 2]), graph.constant([fill], "i32")], ((5,), "i32"))

    assert device.run(assemble(graph, padded), np.int32([1, 2]))[0].tolist() == [fill, 1, 2, fill, fill]


@pytest.mark.parametrize("out_pad", [[-2, -1, -1, -2], [-1, 2, 1, -2]])
def test_a_transposed_convolution_with_negative_padding(device, out_pad):
    x, weights, graph = s.integers((2, 4, 5, 3)), s.integers((2, 3, 3, 3)), Graph()
    whole = np.zeros((2, 9 + 4, 11 + 4, 2), np.int32)  # with a margin of two
    for row, column in np.ndindex(3, 3):
        whole[:, 2 + row :: 2, 2 + column :: 2][:, :4, :5] += (np.int32(x) - 5) @ weights[:, row, column].T
    top, bottom, left, right = out_pad
    expected = whole[:, 2 - top : 11 + bottom, 2 - left : 13 + right] + [100, -100]
    operands = [graph.input(x.shape, "i8"), graph.constant(weights), graph.constant([100, -100], "i32")]
    operands += [graph.constant([5], "i8"), graph.constant([0], "i8")]
    y = graph.op(
        "transpose_conv2d", operands, (expected.shape, "i32"), out_pad=out_pad, stride=[2, 2], acc_type="i32"
    )

    np.testing.assert_array_equal(device.run(assemble(graph, y), x)[0], expected)


@pytest.mark.parametrize("shape", [(1, 100_003, 1), (1, 70_001, 65), (2, 1_000_003, 1)], ids=str)
def test_long_reductions_are_not_cut_short(device, shape):
    x, graph = s.integers(shape, np.int32, 100), Graph()
    x[:, -1], x[:, -2] = 1000, -1000
    source = graph.input(shape, "i32")
    outputs = [s.reduction(graph, name, source, 1) for name in ("reduce_sum", "reduce_max", "reduce_min")]
    outputs.append(graph.op("argmax", [source], (shape[::2], "i32"), axis=1))

    results = device.run(assemble(graph, *outputs), x)

    for got, expected in zip(results, (x.sum(1), x.max(1), x.min(1), x.argmax(1)), strict=True):
        np.testing.assert_array_equal(got.reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("dtype", "depth"), [(np.float32, 70_001), (np.int8, 300_001), (np.float16, 600_000)]
)
def test_deep_matrix_products_are_not_cut_short(device, dtype, depth):
    a, b, graph = (
        abs(s.integers((1, 2, depth), dtype, 2)),
        abs(s.integers((1, depth, 3), dtype, 2, 1)),
        Graph(),
    )
    vgf = assemble(graph, s.matmul(graph, graph.input(a.shape, dtype), graph.input(b.shape, dtype)))

    np.testing.assert_array_equal(device.run(vgf, a, b)[0], np.float64(a) @ np.float64(b))


def test_a_large_window_is_not_cut_short(device):
    x, graph = s.integers((1, 300, 301, 1), limit=100), Graph()
    x[0, -1, -2:, 0] = 120, 127
    window = {"kernel": [300, 300], "stride": [1, 1], "pad": [0] * 4}
    y = graph.op("max_pool2d", [graph.input(x.shape, "i8")], ((1, 1, 2, 1), "i8"), **window)

    assert device.run(assemble(graph, y), x)[0].ravel().tolist() == [120, 127]


@pytest.mark.parametrize(("dtype", "shape"), [(np.int8, (1, 1080, 1920, 2)), (np.float16, (2, 9, 11, 3))])
def test_a_global_maximum_of_any_size(device, dtype, shape):
    x, graph = s.integers(shape, dtype, 100), Graph()
    x[:, -1, -1] = np.arange(shape[3]) + 101
    x[0, 0, 0, 0] = np.nan if dtype is np.float16 else 0
    expected = np.nanmax(x, (1, 2), keepdims=True)
    window = {"kernel": shape[1:3], "stride": [1, 1], "pad": [0] * 4, "nan_mode": "IGNORE"}
    y = graph.op("max_pool2d", [graph.input(shape, dtype)], (expected.shape, dtype), **window)

    np.testing.assert_array_equal(device.run(assemble(graph, y), x)[0], expected)


def test_windows_that_share_a_kernel_share_its_loop_budget(device):
    """Behind a PAD, each of a thread's four lanes runs a loop of its own."""
    x, graph = s.integers((1, 99, 401, 6), limit=100), Graph()
    x[0, -1, -1] = np.arange(101, 107)
    window = {"kernel": [100, 401], "stride": [1, 1], "pad": [1, 0, 0, 0]}
    y = graph.op("max_pool2d", [graph.input(x.shape, "i8")], ((1, 1, 1, 6), "i8"), **window)
    y = graph.op("pad", [y, graph.shape([0] * 6 + [1, 1]), graph.constant([0], "i8")], ((1, 1, 1, 8), "i8"))

    assert device.run(assemble(graph, y), x)[0].ravel().tolist() == [0, *range(101, 107), 0]


def test_an_arena_larger_than_the_binding_range(device):
    x, graph = s.integers(1 << 20, np.int32, 1000), Graph()
    y = source = graph.input(x.shape, "i32")
    for _ in range(51):
        y = graph.op("add", [y, source], y.type)
    vgf, options = assemble(graph, y), {"limits": LIMITS, "fuse": False, "reuse_memory": False}

    assert device.plan(vgf, **options).scratch_bytes >= 200 << 20
    assert np.array_equal(device.run(vgf, x, **options)[0], 52 * x)


def test_outputs_of_one_shape_keep_their_names(device):
    x, graph = np.int32([-1, 2]), Graph()
    source = graph.input(x.shape, "i32")
    first, second = graph.op("abs", [source], source.type), graph.op("add", [source, source], source.type)
    third = graph.op("sub", [first, second], source.type)
    vgf = assemble(graph, third, source, second, graph.constant([7, 8], "i32"), first, second)
    expected = np.int32([[3, -2], [-1, 2], [-2, 4], [7, 8], [1, 2], [-2, 4]])

    np.testing.assert_array_equal(device.run(vgf, x), expected)
    np.testing.assert_array_equal(device.run(vgf, np.stack([x, x])), np.stack([expected, expected], 1))
