"""What each precision level may change, and what it may not."""

import math

import numpy as np
import pytest

from tests.compiler import nodes
from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.attention import random, softmax
from tests.compiler.programs import compile_vgf
from tests.compiler.stateful import given
from tests.compiler.targets import HOPPER
from tests.support.tosa import Graph
from vgfserve.compiler import Precision, build
from vgfserve.compiler.element_types import FP16

HALVES = np.random.default_rng(0).uniform(1, 60, (2, 4096)).astype(np.float16)
levels = pytest.mark.parametrize("precision", Precision)


def product_then(graph, name, element, *others):
    """The product of two inputs, and one more operator."""
    a, b = (graph.input(HALVES.shape[1:], "f16") for _ in range(2))
    product = graph.op("mul", [a, b, graph.constant([0], "i8")], a.type)
    return graph.op(name, [product, *others], (a.shape, element))


@levels
def test_a_chain_is_rounded_once_unless_it_is_strict(device, precision):
    (a, b), graph = HALVES, Graph()
    vgf = assemble(graph, product_then(graph, "sub", "f16", graph.constant(a * b)))
    is_relaxed = precision is not Precision.STRICT and device.target.rounds_halves

    [got] = device.run(vgf, a, b, precision=precision)

    np.testing.assert_array_equal(got, (np.float32(a) * b - a * b).astype(np.float16) * is_relaxed)


@levels
@pytest.mark.parametrize(
    ("name", "element", "function"),
    [
        ("cast", "i16", np.rint),
        ("cast", "f32", np.float32),
        ("floor", "f16", np.floor),
        ("equal", "i1", np.ones_like),
    ],
)
def test_a_chain_whose_last_bit_shows_rounds_as_written(device, precision, name, element, function):
    (a, b), graph = HALVES, Graph()
    others = [graph.constant(a * b)] * (name == "equal")

    [got] = device.run(
        assemble(graph, product_then(graph, name, element, *others)), a, b, precision=precision
    )

    np.testing.assert_array_equal(got, function(a * b))


@pytest.mark.parametrize("name", ["erf", "exp", "sigmoid", "tanh"])
def test_a_function_is_shortened_only_on_its_way_to_fp16(name):
    def kernels(elements, precision):
        graph = Graph()
        y = graph.op(name, [graph.input((64,), "f32")], ((64,), "f32"))
        vgf = assemble(
            graph, *(y if each == "f32" else graph.op("cast", [y], (y.shape, each)) for each in elements)
        )
        return compile_vgf(vgf, HOPPER, precision=precision).kernels

    assert kernels(["f32"], Precision.FAST) == kernels(["f32"], Precision.STRICT)
    assert kernels(["i8"], Precision.FAST) == kernels(["i8"], Precision.STRICT)
    assert len(kernels(["f16"], Precision.DEFAULT)[0].spirv) < len(
        kernels(["f16"], Precision.STRICT)[0].spirv
    )


@pytest.mark.parametrize(
    ("name", "function", "slack"),
    [
        ("erf", np.vectorize(math.erf), 6e-6),
        ("exp", np.exp, 0),
        ("reciprocal", np.reciprocal, 0),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 0),
        ("tanh", np.tanh, 0),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about overflows and NaN
def test_a_shortened_function_keeps_its_bound_for_every_fp16_number(device, name, function, slack):
    x, graph = np.arange(1 << 16, dtype=np.uint16).view(np.float16), Graph()
    vgf = assemble(graph, graph.op(name, [graph.input(x.shape, "f16")], (x.shape, "f16")))
    exact = function(x.astype(float))
    rounded = exact.astype(np.float16)
    finite = np.isfinite(rounded)

    [got] = device.run(vgf, x, precision=Precision.DEFAULT)

    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_less(abs(got - exact)[finite], np.spacing(abs(rounded[finite])) + slack)


@levels
def test_a_spectrum_may_outgrow_fp16(device, precision):
    x, graph = np.float32(8000 * np.sin(np.arange(1024) * np.pi / 16)).reshape(1, 1, -1), Graph()
    parts = graph.op("rfft2d", [graph.input(x.shape, "f32")], [((1, 1, 513), "f32")] * 2)

    real, imaginary = device.run(assemble(graph, *parts), x, precision=precision)

    np.testing.assert_allclose(real + 1j * imaginary, np.fft.rfft(x.astype(float)), rtol=1e-6, atol=1)


@levels
@pytest.mark.parametrize("scale", [1, 1e6, 1e-6], ids=["usual", "huge", "tiny"])
def test_fp32_products_use_fp16_only_if_asked_and_if_their_weights_fit(device, precision, scale):
    random, graph = np.random.default_rng(0), Graph()
    x, weights = random.normal(size=(1, 5, 6, 24)), random.normal(size=(16, 2, 2, 24)) * scale
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    vgf = assemble(graph, s.convolution(graph, graph.input(x.shape, "f32"), weights))
    is_narrowed = precision is Precision.FAST and scale == 1 and device.target.matrix_shape("fp16")
    operands = (each.astype(np.float16) if is_narrowed else each for each in (x, weights))

    [got] = device.run(vgf, x, precision=precision)

    np.testing.assert_allclose(got, s.convolved(*operands), rtol=0, atol=3e-5 * scale)


@levels
def test_a_value_that_also_stays_in_fp32_keeps_its_accuracy(device, precision):
    x, graph = np.linspace(-1e-3, 1e-3, 64, dtype=np.float32), Graph()
    y = graph.op("erf", [graph.input(x.shape, "f32")], (x.shape, "f32"))

    wide, _ = device.run(assemble(graph, y, graph.op("cast", [y], (x.shape, "f16"))), x, precision=precision)

    np.testing.assert_allclose(wide, list(map(math.erf, x)), rtol=1e-6)


@levels
def test_the_lowest_number_swallows_the_scores_of_a_softmax(device, precision):
    scores, mask = given(1, 2, 3, 64, dtype=FP16), given(1, 1, 1, 64, dtype=FP16)
    arrays = {scores: random(*scores.shape), mask: np.full(mask.shape, -65504)}

    [got] = nodes.run(device, arrays, [softmax(build.add(scores, mask))], precision=precision)

    np.testing.assert_array_equal(got, 1 / 64)
