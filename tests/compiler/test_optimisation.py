"""What the passes and fusion save, as seen in the plan."""

import numpy as np
import pytest

from tests.compiler import recipes as r
from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.random_graphs import layer_norm, softmax
from tests.compiler.tracing import Tracer
from tests.support.tosa import DTYPES, Graph
from vgfserve.compiler import Precision


def operators(plan):
    return sorted(name for step in plan.steps for name in step.operators)


@pytest.mark.parametrize("layer", [softmax, layer_norm])
@pytest.mark.parametrize(
    ("shape", "axis", "element"), [((2, 5, 384), 2, "f32"), ((7, 13), 1, "f16"), ((2, 10, 12), 1, "f32")]
)
def test_normalising_is_one_kernel(device, layer, shape, axis, element):
    t = Tracer(0, coarse=False)
    y = layer(t, t.input(shape, element), axis)
    case = t.case(y)

    assert y.error.max() < abs(y.real).max() / 20
    assert len(device.plan(case.vgf).steps) == 1
    device.check(case)
    device.check(case, batched=True, limits={"is_cpu": False})


def test_a_tree_of_elementwise_operators_and_views_is_one_kernel(device):
    t = Tracer(0)
    a, b = t.input((4, 6), "f32"), t.input((6, 4), "f32")
    y = r.binary(t, r.unary(t, a, "abs"), "mul", r.transpose(t, r.unary(t, b, "floor")))
    for view in r.pad, r.reshape, r.reverse, r.concat, r.slice_, r.clamp:
        y = view(t, y)
    case = t.case(y)

    assert len(device.plan(case.vgf).steps) == 1
    assert len(device.plan(case.vgf, fuse=False).steps) > 7
    device.check(case)


def test_a_quantised_residual_block_is_one_kernel(device):
    t = Tracer(0)
    x = t.input((1, 6, 6, 16), "i8")
    y = r.rescale(t, r.convolution(t, x, features=16, kernel=[3, 3], same=True), "i8")
    total = r.binary(t, r.rescale(t, y, "i32"), "add", r.rescale(t, x, "i32"))
    case = t.case(r.clamp(t, r.rescale(t, total, "i8")))

    assert len(device.plan(case.vgf).steps) == 1
    device.check(case)


@pytest.mark.parametrize("element", ["i32", "f16"])
def test_operators_on_constants_are_folded(device, element):
    def build(leaf):
        graph = Graph()
        x, y = graph.input((4, 7), element), leaf(graph)
        kind = y.type.element
        y = graph.op("reverse", [s.transpose(graph, y, 1, 0)], ((3, 2), kind), axis=0)
        y = graph.op("tile", [y, graph.shape([2, 2])], ((6, 4), kind))
        y = graph.op("pad", [y, graph.shape([1, 0, 0, 1]), graph.constant([9.5], kind)], ((7, 5), kind))
        y = graph.op("slice", [y, graph.shape([0, 1]), graph.shape([7, 4])], ((7, 4), kind))
        y = graph.op("cast", [graph.op("reshape", [y, graph.shape([4, 7])], ((4, 7), kind))], x.type)
        y = graph.op("sub", [graph.op("mul", [y, y, graph.constant([0], "i8")], x.type), y], x.type)
        return assemble(graph, graph.op("maximum", [x, graph.op("add", [y, y], x.type)], x.type))

    x = np.full((4, 7), -99, DTYPES[element])
    values = np.float32([[0.5, 1.5, -2.5], [3.3, 77.7, -1e-3]])
    folded, computed = (
        build(lambda graph: graph.constant(values)),
        build(lambda graph: graph.input((2, 3), "f32")),
    )

    assert operators(device.plan(folded, fuse=False)) == ["MAXIMUM"]
    [expected] = device.run(computed, x, values, precision=Precision.STRICT)
    np.testing.assert_array_equal(device.run(folded, x)[0], expected)


def test_a_constant_is_not_expanded_into_a_large_one(device):
    graph = Graph()
    x = graph.input((1 << 20,), "i32")
    pattern = graph.op("tile", [graph.constant([1, 2], "i32"), graph.shape([1 << 19])], x.type)

    assert device.plan(assemble(graph, graph.op("add", [x, pattern], x.type))).constant_bytes == 8


def test_only_equal_subexpressions_are_merged(device):
    x, graph = s.integers((3, 3), np.int32), Graph()
    source = graph.input(x.shape, "i32")

    def branch(offset, axis):
        shifted = graph.op("add", [source, graph.constant([[offset, 0, 0]], "i32")], source.type)
        return graph.op("reverse", [shifted], source.type, axis=axis)

    choices = [(1, 0), (1, 0), (1, 1), (2, 0)]
    vgf = assemble(graph, s.concat(graph, [branch(*choice) for choice in choices]))

    assert operators(device.plan(vgf, fuse=False)) == ["ADD"] * 2 + ["CONCAT"] + ["REVERSE"] * 3
    expected = [np.flip(np.add(x, [offset, 0, 0]), axis) for offset, axis in choices]
    np.testing.assert_array_equal(device.run(vgf, x)[0], np.concatenate(expected))


def test_dead_code_and_its_weights_are_dropped(device):
    graph = Graph()
    x, _ = graph.input((1, 2, 2, 4), "f32"), graph.input((1,), "i8")
    graph.op("exp", [s.convolution(graph, x, s.integers((4, 1, 1, 4), np.float32))], x.type)
    plan = device.plan(assemble(graph, graph.op("abs", [x], x.type)), fuse=False)

    assert (operators(plan), plan.constant_bytes, plan.scratch_bytes) == (["ABS"], 0, 0)


@pytest.mark.parametrize(("element", "size"), [("f32", 3), ("f32", 9), ("i8", 3)])
def test_the_plan_names_an_average_pool(device, element, size):
    graph = Graph()
    x, zero = graph.input((1, size, size, 2), element), graph.constant([0], element)
    window = {"kernel": [size] * 2, "stride": [1, 1], "pad": [0] * 4, "acc_type": element[0] + "32"}
    y = graph.op("avg_pool2d", [x, zero, zero], ((1, 1, 1, 2), element), **window)

    assert operators(device.plan(assemble(graph, y))) == ["AVG_POOL2D"]


def test_a_long_chain_of_views_is_one_kernel(device):
    """Each view uses the index of the next several times, which must not take exponential time."""
    x, graph = s.integers((6, 35, 4)), Graph()
    y, expected = graph.input(x.shape, "i8"), x
    for shape in [(5, 4, 7, 6), (3, 14, 10, 2), (7, 8, 3, 5)] * 7:
        y = s.transpose(graph, graph.op("reshape", [y, graph.shape(shape)], (shape, "i8")), 2, 0, 3, 1)
        expected = expected.reshape(shape).transpose(2, 0, 3, 1)
    vgf = assemble(graph, y)

    assert len(device.plan(vgf).steps) == 1
    np.testing.assert_array_equal(device.run(vgf, x)[0], expected)


def test_views_that_cancel_are_removed(device):
    graph = Graph()
    x = graph.input((2, 3, 4), "f32")
    y = s.transpose(graph, s.transpose(graph, x, 1, 2, 0), 2, 0, 1)
    for shape in (24,), x.shape:
        y = graph.op("reshape", [y, graph.shape(shape)], (shape, "f32"))

    assert operators(device.plan(assemble(graph, graph.op("abs", [y], x.type)), fuse=False)) == ["ABS"]
