"""A kernel also stores the tensors that it computes on the way to its last."""

import numpy as np
import pytest

from tests.compiler import recipes as r
from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import DOT_PRODUCTS, MINIMAL
from tests.compiler.random_graphs import layer_norm
from tests.compiler.tracing import Tracer
from tests.support.tosa import Graph
from vgfserve.compiler import Space


def writes(device, vgf, limits=None):
    """For each dispatch, the spaces of the tensors that it stores."""
    (program,) = device.plan(vgf, limits)._programs
    return [
        sorted(each.space for each in dispatch.bindings if each.writes) for dispatch in program.dispatches
    ]


def check(device, vgf, arrays, expected, limits=None):
    results = device.run(vgf, *arrays, limits=limits)
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize("limits", [{}, {"is_cpu": False}], ids=["own", "gpu"])
def test_a_residual_sum_is_stored_by_its_normalisation(device, element, limits):
    t = Tracer(0, coarse=False)
    total = r.binary(t, t.input((1, 5, 48), element), "add", t.input((1, 5, 48), element))
    weights = t.constant(t.draw((1, 48, 48), element), element)
    branch = r.cast(t, r.matmul(t, layer_norm(t, total, 2), weights), element)
    case = t.case(r.binary(t, branch, "add", total))

    assert writes(device, case.vgf, limits) == [[Space.SCRATCH, Space.SCRATCH], [Space.OUTPUT]]
    device.check(case, limits=limits)
    device.check(case, batched=True, limits=limits)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("ends_in_a_reduction", [False, True])
def test_results_for_each_row_and_each_element_share_a_kernel(device, axis, ends_in_a_reduction):
    x, graph = s.integers((12, 20), np.int32), Graph()
    source = graph.input(x.shape, "i32")
    greatest = s.reduction(graph, "reduce_max", source, axis)
    outputs = [greatest, graph.op("sub", [source, greatest], source.type)]
    expected = [x.max(axis, keepdims=True), x - x.max(axis, keepdims=True)]
    if ends_in_a_reduction:
        outputs.append(s.reduction(graph, "reduce_sum", outputs[1], axis))
        expected.append(expected[1].sum(axis, keepdims=True))
    vgf = assemble(graph, *outputs)

    assert writes(device, vgf) == [[Space.OUTPUT] * len(outputs)]
    check(device, vgf, [x], expected)
    check(device, vgf, [x], expected, {"is_cpu": False})


@pytest.mark.parametrize("limits", [{}, DOT_PRODUCTS, MINIMAL], ids=["own", "dot-product", "minimal"])
def test_a_contraction_stores_its_sums_and_their_narrowing(device, limits):
    x, weights, graph = s.integers((1, 5, 6, 8), limit=3), s.integers((7, 2, 2, 8), limit=3), Graph()
    sums = s.convolution(graph, graph.input(x.shape, "i8"), weights)
    vgf = assemble(graph, sums, graph.op("cast", [graph.op("abs", [sums], sums.type)], (sums.shape, "i8")))

    assert writes(device, vgf, limits) == [[Space.OUTPUT] * 2]
    check(device, vgf, [x], [s.convolved(x, weights), abs(s.convolved(x, weights))], limits)


def test_a_kernel_does_not_store_what_it_waits_for(device):
    """The last kernel needs the sum at its own index, but the product, which runs before, needs it too."""
    x, weights, graph = s.integers((1, 4, 4), np.float32), s.integers((1, 4, 4), np.float32, seed=1), Graph()
    source = graph.input(x.shape, "f32")
    doubled = graph.op("add", [source, source], source.type)
    greatest = s.reduction(graph, "reduce_max", s.matmul(graph, doubled, graph.constant(weights)), 2)
    vgf = assemble(graph, graph.op("sub", [doubled, greatest], source.type))

    assert writes(device, vgf) == [[Space.SCRATCH], [Space.SCRATCH], [Space.OUTPUT]]
    check(device, vgf, [x], [2 * x - (2 * x @ weights).max(2, keepdims=True)])


def test_results_count_against_the_limit_on_bindings(device):
    x, graph = s.integers((9,), np.int32), Graph()
    chain = [graph.input(x.shape, "i32")]
    for _ in range(6):
        chain.append(graph.op("add", [chain[-1], chain[-1]], chain[0].type))
    vgf = assemble(graph, *chain[1:])

    assert list(map(len, writes(device, vgf))) == [6]
    assert 1 < max(map(len, writes(device, vgf, MINIMAL))) < MINIMAL["max_bindings"]
    check(device, vgf, [x], [x << count for count in range(1, 7)], MINIMAL)
