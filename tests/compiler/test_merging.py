"""Products that share their input become one, unless that costs a kernel."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_vgf
from tests.compiler.targets import HOPPER
from tests.support.tosa import Graph
from vgfserve.compiler import Precision

X = s.integers((3, 1, 4, 5, 16), np.float16, 3)
WEIGHTS = [s.integers((features, 1, 1, 16), np.float16, 3, features) for features in (8, 24, 16)]
BIASES = [np.float16([2]), s.integers((24,), np.float16, 9), s.integers((16,), np.float16, 9, 1)]


def three_products(follow):
    """Each has its own view of the input, as in exports."""
    graph = Graph()
    x, zero, results = graph.input(X.shape[1:], "f16"), graph.constant([0], "f16"), []
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "f32"}
    for weights, bias in zip(WEIGHTS, BIASES, strict=True):
        operands = [
            s.transpose(graph, x, 0, 2, 1, 3),
            graph.constant(weights),
            graph.constant(bias),
            zero,
            zero,
        ]
        results.append(
            follow(graph, graph.op("conv2d", operands, ((1, 5, 4, len(weights)), "f16"), **window))
        )
    return assemble(graph, *results)


def summed(graph, y):
    return s.reduction(graph, "reduce_sum", y, 1)


def count_products(plan):
    return sum("CONV2D" in dispatch.operators for dispatch in plan)


def test_merged_products_keep_their_own_weights_and_biases(device):
    vgf = three_products(summed)

    assert count_products(device.plan(vgf).steps) == 1
    for got, weights, bias in zip(device.run(vgf, X), WEIGHTS, BIASES, strict=True):
        expected = s.convolved(X[:, 0].swapaxes(1, 2), weights) + bias
        np.testing.assert_array_equal(got[:, 0], expected.sum(1, keepdims=True))


@pytest.mark.parametrize(
    "follow", [lambda _, y: y, lambda graph, y: graph.op("abs", [y], y.type)], ids=["output", "epilogue"]
)
def test_products_that_finish_their_own_results_stay_apart(follow):
    dispatches = compile_vgf(three_products(follow), HOPPER).dispatches

    assert count_products(dispatches) == len(dispatches) == 3


def test_products_stay_apart_if_a_batch_of_their_results_could_outgrow_a_binding():
    target = replace(HOPPER, max_binding_bytes=4096, max_bindings=4)

    assert count_products(compile_vgf(three_products(summed), target, batch=4).dispatches) == 3


def test_tiny_weights_do_not_go_to_fp16_with_their_neighbours():
    graph, weights = Graph(), np.float32(WEIGHTS[0])
    x = graph.input(X.shape[1:], "f32")
    vgf = assemble(
        graph, *(summed(graph, s.convolution(graph, x, each)) for each in (weights, weights * 1e-8))
    )

    dispatches = compile_vgf(vgf, HOPPER, precision=Precision.FAST, batch=8).dispatches

    assert {each.path for each in dispatches if "CONV2D" in each.operators} == {
        "cooperative-matrix",
        "vector",
    }
