"""At a device's limits, work is split and stays right; what cannot be split is refused."""

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import MINIMAL
from tests.support.tosa import Graph
from vgfserve.runtime import CompiledExecution, LimitExceededError, Limits, UnsupportedError, Workload

SHRUNKEN = {
    "minimal": MINIMAL,
    "minimal-gpu": MINIMAL | {"is_cpu": False},
    "grid": {"max_workgroup_count": (2, 3, 65535)},
    "binding-range": {"max_binding_bytes": 5000},
    "buffer-size": {"max_buffer_bytes": 30_000},
    "loop-budget": {"loop_budget": 24},
}


def each_family():
    """A contraction, a window, a view, a reduction and a map, each on more than 5000 bytes."""
    x, weights, graph = s.integers((1, 19, 21, 16)), s.integers((16, 3, 3, 16)), Graph()
    source = graph.input(x.shape, "i8")
    total = s.convolution(graph, source, weights)
    pooled = graph.op(
        "max_pool2d", [source], ((1, 18, 20, 16), "i8"), kernel=[2, 2], stride=[1, 1], pad=[0] * 4
    )
    centred = graph.op("sub", [total, s.reduction(graph, "reduce_max", total, 2)], total.type)
    outputs = [graph.op("abs", [centred], total.type), s.transpose(graph, pooled, 3, 1, 0, 2)]
    sums = s.convolved(x, weights)
    maxima = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (1, 2)).max((4, 5))
    return assemble(graph, *outputs), x, [sums.max(2, keepdims=True) - sums, maxima.transpose(3, 1, 0, 2)]


@pytest.mark.parametrize("name", SHRUNKEN)
def test_results_stay_right_and_the_plan_keeps_to_the_limits(device, name):
    (vgf, x, expected), limits = each_family(), SHRUNKEN[name]

    for got, wanted in zip(device.run(vgf, x, limits=limits), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)

    limits = vars(device.target) | limits
    (program,) = device.plan(vgf, SHRUNKEN[name], fuse=False)._programs
    assert max(program.scratch_sizes) <= limits["max_buffer_bytes"]
    for dispatch in program.dispatches:
        assert np.all(np.less_equal(dispatch.grid, limits["max_workgroup_count"]))
        assert len(dispatch.bindings) <= limits["max_bindings"]
        for binding in dispatch.bindings:
            assert binding.size <= limits["max_binding_bytes"]
            assert binding.offset % limits["binding_alignment"] == 0


def test_a_batch_may_exceed_the_binding_range(device):
    vgf, x, expected = each_family()

    results = device.run(vgf, np.stack([x, -x]), limits={"max_binding_bytes": 8192})

    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got[0], wanted)


@pytest.mark.parametrize("limits", [{}, MINIMAL], ids=["own", "minimal"])
def test_more_operands_than_bindings(device, limits):
    arrays, graph = list(s.integers((40, 3), np.int32)), Graph()
    total, *rest = inputs = [graph.input((3,), "i32") for _ in arrays]
    for operand in rest:
        total = graph.op("add", [total, operand], total.type)

    joined, summed = device.run(assemble(graph, s.concat(graph, inputs), total), *arrays, limits=limits)

    np.testing.assert_array_equal(joined, np.concatenate(arrays))
    np.testing.assert_array_equal(summed, sum(arrays))


def test_a_graph_deeper_than_the_python_stack(device):
    graph = Graph()
    y = x = graph.input((5,), "i32")
    for _ in range(1001):
        y = graph.op("reverse", [graph.op("add", [y, x], x.type)], x.type, axis=0)

    assert device.run(assemble(graph, y), np.int32([1, 0, 2, 0, 0]))[0].tolist() == [500, 0, 2004, 0, 502]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"max_workgroup_count": (1, 1, 1)}, r"[A-Z]{3}.* int\d+\[.*workgroups; the limit is 1$"),
        ({"max_binding_bytes": 1024, "max_bindings": 4}, r"int\d+\[.*limit of 4 bindings of 1024 bytes"),
        ({"max_buffer_bytes": 10_000}, r"output_0 needs 20672 bytes.*10000"),
    ],
    ids=["grid", "bindings", "buffer"],
)
def test_what_cannot_be_split_is_refused_with_the_tensor_and_the_limit(device, limits, message):
    with pytest.raises(UnsupportedError, match=message):
        device.plan(each_family()[0], limits)


def test_an_intermediate_larger_than_any_buffer_is_refused(device):
    graph = Graph()
    product = s.matmul(graph, graph.input((1, 100, 1), "f32"), graph.input((1, 1, 100), "f32"))
    vgf = assemble(graph, s.reduction(graph, "reduce_sum", product, 1))

    with pytest.raises(UnsupportedError, match=r"MATMUL fp32\[.*100, 100\] needs 40000 bytes.*10000"):
        device.plan(vgf, {"max_buffer_bytes": 10_000}, fuse=False)


def test_a_loop_beyond_the_budget_is_refused(device):
    graph = Graph()
    vgf = assemble(
        graph, s.matmul(graph, graph.input((1, 1, 1 << 22), "f32"), graph.input((1, 1 << 22, 1), "f32"))
    )

    with pytest.raises(UnsupportedError, match=r"MATMUL.*loop budget is 4 "):
        device.plan(vgf, {"loop_budget": 4})


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (Limits(max_operators=1), "has 2 operators; the limit .* is 1"),
        (Limits(max_device_bytes=1 << 20), r"TILE int32\[1000000000\] needs 4000000000 bytes; the limit"),
        (Limits(max_compile_seconds=1e-9), "limit on compile time"),
    ],
)
def test_a_budget_is_checked_before_it_is_spent(device, limits, message):
    graph = Graph()
    huge = graph.op("tile", [graph.input((1,), "i32"), graph.shape([10**9])], ((10**9,), "i32"))
    workload = Workload.from_vgf(assemble(graph, s.reduction(graph, "reduce_max", huge, 0)))

    with (
        pytest.raises(LimitExceededError, match=message),
        CompiledExecution(device.context, workload, limits=limits) as c,
    ):
        c.compile()
