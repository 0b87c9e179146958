"""A grouped convolution, which exporters split, becomes one product again. Lookalikes keep their meaning."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler.device import DOT_PRODUCTS, MINIMAL
from tests.compiler.programs import compile_vgf
from tests.compiler.targets import HOPPER
from tests.compiler.tracing import Tracer
from tests.support.tosa import Graph, convert
from vgfserve.compiler import Precision

GROUPS = 3


def convolve(t, x, features, *, stride=1, pad=1, point=-7, shared_bias=False):
    """3 x 3, with weights of its own. Integers are rescaled for each channel."""
    batch, *sizes, channels = x.shape
    is_integer = x.element == "i8"
    sums = "i32" if is_integer else x.element
    operands = [
        x,
        t.constant(t.draw((features, 3, 3, channels), x.element), x.element),
        t.constant(t.draw(1 if shared_bias else features, "i16" if is_integer else sums), sums),
        t.constant([point * is_integer], x.element),
        t.constant([0], x.element),
    ]
    shape = (batch, *((size + 2 * pad - 3) // stride + 1 for size in sizes), features)
    window = {"pad": [pad] * 4, "stride": [stride] * 2, "dilation": [1, 1]}
    y = t.op("conv2d", operands, shape, sums, acc_type="i32" if is_integer else "f32", **window)
    return rescale(t, y) if is_integer else y


def rescale(t, y):
    scales = t.random.integers(1 << 30, 1 << 31, y.shape[-1]), t.random.integers(40, 42, y.shape[-1])
    constants = map(t.constant, (*scales, [0], [5]), ("i32", "i8", "i32", "i8"))
    flags = {"scale32": True, "per_channel": True, "input_unsigned": False, "output_unsigned": False}
    return t.op("rescale", [y, *constants], element="i8", rounding_mode="SINGLE_ROUND", **flags)


def cut(t, x, start, shape):
    return t.op("slice", [x, start, shape], shape)


def in_groups(t, x, layer, *, order=range(GROUPS), margin=0):
    """Concatenates `layer(slice, index)`. The slices leave out a margin of rows, columns and channels."""
    batch, *sizes, channels = x.shape
    shape = [batch, *(size - margin for size in sizes), (channels - margin) // GROUPS]
    parts = [layer(cut(t, x, [0, margin, 0, margin + i * shape[-1]], shape), i) for i in order]
    return t.op("concat", parts, (*parts[0].shape[:-1], sum(y.shape[-1] for y in parts)), axis=3), parts


def paths_of_products(vgf, target=HOPPER, **options):
    return [
        each.path for each in compile_vgf(vgf, target, **options).dispatches if "CONV2D" in each.operators
    ]


def count_products(case, **options):
    return len(paths_of_products(case.vgf, **options))


@pytest.mark.parametrize("element", ["i8", "f16", "f32"])
@pytest.mark.parametrize(("channels", "features"), [(16, 8), (4, 4), (3, 5)])
def test_the_groups_are_one_product(device, element, channels, features):
    t = Tracer(channels)
    x = t.input((2, 7, 5, GROUPS * channels), element)
    y, _ = in_groups(t, x, lambda part, _: convolve(t, part, features, stride=2, shared_bias=channels == 4))
    case = t.case(y)

    assert count_products(case) == 1
    device.check(case)
    for limits in None, DOT_PRODUCTS, MINIMAL:
        device.check(case, batched=True, limits=limits)


@pytest.mark.parametrize("element", ["i8", "f16"])
def test_cropped_layers_with_no_concatenation_between_them_are_one_product_each(device, element):
    def two_layers(part, _):
        y = cut(t, convolve(t, part, 8), [0, 1, 0, 0], [1, 5, 5, 8])
        return convolve(t, y, 4, pad=0, point=5)

    t = Tracer(1, precision=Precision.DEFAULT)
    y, _ = in_groups(t, t.input((1, 7, 7, GROUPS * 4 + 1), element), two_layers, margin=1)
    case = t.case(y)

    assert count_products(case) == 2
    device.check(case, batched=True)


def test_what_follows_the_groups_is_their_epilogue():
    t = Tracer(2)
    x = t.input((1, 6, 6, GROUPS * 8), "f16")
    y, _ = in_groups(t, convolve(t, x, GROUPS * 8), lambda part, _: convolve(t, part, 8))
    case = t.case(convolve(t, t.op("abs", [y]), 8))

    assert len(compile_vgf(case.vgf, HOPPER, batch=4).dispatches) == count_products(case) == 3


@pytest.mark.parametrize(("channels", "layout"), [(4, "3x1x6x6x4"), (16, "1x6x6x48")])
def test_the_layer_before_narrow_groups_stores_each_one_together(device, channels, layout):
    t = Tracer(7)
    x = convolve(t, t.input((1, 6, 6, 8), "f16"), GROUPS * channels)
    case = t.case(in_groups(t, x, lambda part, _: convolve(t, part, 4))[0])

    before, _ = compile_vgf(case.vgf, HOPPER, batch=8).dispatches

    assert before.detail.split()[1] == layout
    device.check(case, batched=True)


def test_narrow_groups_of_an_input_are_read_where_they_lie():
    t = Tracer(8)
    y, _ = in_groups(t, t.input((1, 6, 6, GROUPS * 4), "f16"), lambda part, _: convolve(t, part, 4))

    assert len(compile_vgf(t.case(y).vgf, HOPPER, batch=8).dispatches) == 1


@pytest.mark.filterwarnings("error")
def test_integer_groups_join_at_the_fast_precision():
    t = Tracer(1)
    y, _ = in_groups(t, t.input((1, 6, 6, GROUPS * 16), "i8"), lambda part, _: convolve(t, part, 8))

    assert count_products(t.case(y), precision=Precision.FAST) == 1


def test_an_infinity_stays_in_its_group(device):
    t = Tracer(3)
    y, _ = in_groups(t, t.input((1, 4, 4, GROUPS * 4), "f16"), lambda part, _: convolve(t, part, 4))
    case = t.case(y)
    x = case.inputs["input_0"][0].copy()
    x[..., 4:8] = np.inf

    [got] = device.run(case.vgf, x)

    assert not np.isfinite(got[..., 4:8]).any()
    np.testing.assert_array_equal(np.delete(got, range(4, 8), 3), np.delete(y.data[0], range(4, 8), 3))


def plus_a_constant(t, part, index):
    y = t.op("cast", [convolve(t, part, 4)], element="i32")
    return t.op("add", [y, t.constant([[[[index + 1]]]], "i32")])


def in_a_table(t, part, _):
    """The table is as long as the group is wide, but is not one number for each channel."""
    return t.op("table", [convolve(t, part, 256), t.constant(t.draw(256, "i8"), "i8")])


LOOKALIKES = {
    "zero points": lambda t, part, index: convolve(t, part, 4, point=index),
    "widths": lambda t, part, index: convolve(t, part, 4 + index),
    "constants": plus_a_constant,
    "tables": in_a_table,
}


@pytest.mark.parametrize("difference", LOOKALIKES)
def test_branches_that_differ_stay_apart(device, difference):
    t = Tracer(4)
    y, _ = in_groups(t, t.input((1, 3, 3, GROUPS * 4), "i8"), lambda *each: LOOKALIKES[difference](t, *each))
    case = t.case(y)

    assert count_products(case) == GROUPS
    device.check(case)


@pytest.mark.parametrize("order", [(0, 2, 1), (0, 0, 0)])
def test_slices_that_are_not_neighbours_stay_apart(device, order):
    t = Tracer(5)
    y, _ = in_groups(
        t, t.input((1, 3, 3, GROUPS * 4), "i8"), lambda part, _: convolve(t, part, 4), order=order
    )
    case = t.case(y)

    assert count_products(case) == GROUPS
    device.check(case)


def test_a_group_that_is_also_read_alone_is_computed_once():
    t = Tracer(6)
    y, parts = in_groups(t, t.input((1, 3, 3, GROUPS * 4), "i8"), lambda part, _: convolve(t, part, 4))

    assert count_products(t.case(y, parts[0], parts[1])) == GROUPS


def with_weights(*weights):
    """A 1 x 1 convolution in a group for each array. An array that is given twice is one constant."""
    graph, (features, *_, channels) = Graph(), weights[0].shape
    x, zero = graph.input((1, 4, 4, len(weights) * channels), "f32"), graph.constant([0], "f32")
    constants = {id(each): graph.constant(each, "f32") for each in weights}
    parts, shape = [], [1, 4, 4, channels]
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "f32"}
    for index, each in enumerate(weights):
        start = graph.shape([0, 0, 0, index * channels])
        part = graph.op("slice", [x, start, graph.shape(shape)], (shape, "f32"))
        operands = [part, constants[id(each)], zero, zero, zero]
        parts.append(graph.op("conv2d", operands, ((1, 4, 4, features), "f32"), **window))
    return convert(graph.mlir(graph.op("concat", parts, ((1, 4, 4, len(parts) * features), "f32"), axis=3)))


WEIGHTS = np.random.default_rng(0).uniform(0.5, 1, (4, 16, 1, 1, 16))


def test_a_group_with_tiny_weights_does_not_go_to_fp16_with_the_others():
    vgf = with_weights(WEIGHTS[0], WEIGHTS[1] * 1e-8)

    assert paths_of_products(vgf) == ["vector"]
    assert sorted(paths_of_products(vgf, precision=Precision.FAST, batch=32)) == [
        "cooperative-matrix",
        "vector",
    ]


@pytest.mark.parametrize(
    "weights",
    [[WEIGHTS[0]] * 4, [np.full((16, 1, 1, 16), i + 1) for i in range(4)]],
    ids=["shared", "uniform"],
)
def test_weights_are_not_expanded(weights):
    program = compile_vgf(with_weights(*weights), HOPPER)

    assert sum(constant.size for constant in program.constants) <= WEIGHTS[0].size * 4


def test_groups_stay_apart_if_together_they_could_outgrow_a_binding():
    target = replace(HOPPER, max_binding_bytes=1024 * 64, max_bindings=4)

    assert len(paths_of_products(with_weights(*WEIGHTS), target, batch=16)) == len(WEIGHTS)
