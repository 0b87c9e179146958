"""The paths for weights that are laid out for matrices. The data is whole numbers, so results are exact."""

import random
from collections import defaultdict

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.programs import compile_vgf, read_module
from tests.compiler.targets import HOPPER
from tests.support.tosa import Graph
from vgfserve.compiler import Options, list_schedules


def convolution(sides, channels, features, *, taps=1, stride=1, pad=(0, 0), dilation=1):
    """With a bias, a residual and a clamp. Returns the VGF, two requests, and their results."""
    x = s.integers((2, 1, *sides, channels), np.float16, 3)
    weights = s.integers((features, taps, taps, channels), np.float16, 2, seed=1)
    bias = s.integers((features,), np.float16, 9, seed=2)
    spread = np.zeros((features, *[(taps - 1) * dilation + 1] * 2, channels))
    spread[:, ::dilation, ::dilation] = weights
    padded = np.pad(x[:, 0], [(0, 0), pad, pad, (0, 0)])
    sums = s.convolved(padded, spread)[:, None, ::stride, ::stride] + bias
    residual = s.integers(sums.shape, np.float16, 9, seed=3)

    graph = Graph()
    zero, inputs = graph.constant([0], "f16"), [graph.input(a.shape[1:], "f16") for a in (x, residual)]
    operands = [inputs[0], graph.constant(weights), graph.constant(bias), zero, zero]
    window = {"pad": [*pad, *pad], "stride": [stride] * 2, "dilation": [dilation] * 2}
    y = graph.op("conv2d", operands, inputs[1].type, acc_type="f32", **window)
    y = graph.op("add", [y, inputs[1]], y.type)
    y = graph.op("clamp", [y], y.type, min_val=-40.0, max_val=500.0)
    return assemble(graph, y), (x, residual), (sums + residual).clip(-40, 500)


def products_of_inputs():
    a, b = s.integers((2, 3, 40, 72), np.float16, 3), s.integers((2, 3, 48, 72), np.float16, 3, seed=1)
    graph = Graph()
    x, y = (graph.input(each.shape[1:], "f16") for each in (a, b))
    vgf = assemble(graph, s.matmul(graph, x, s.transpose(graph, y, 0, 2, 1)))
    return vgf, (a, b), a.astype(np.float32) @ b.astype(np.float32).swapaxes(-1, -2)


def gated(features=24):
    """Squeeze and excite: each channel is scaled by a function of all its pixels."""
    x, weights = (
        s.integers((2, 1, 5, 6, 40), np.float16, 4),
        s.integers((features, 1, 1, 40), np.float16, 2, 1),
    )
    graph = Graph()
    source = graph.input(x.shape[1:], "f16")
    gate = s.reduction(graph, "reduce_max", s.reduction(graph, "reduce_min", source, 1), 2)
    scaled = graph.op("mul", [source, gate, graph.constant([0], "i8")], source.type)
    expected = s.convolved(x[:, 0] * x[:, 0].min(1, keepdims=True).max(2, keepdims=True), weights)
    return assemble(graph, s.convolution(graph, scaled, weights)), (x,), expected[:, None]


CASES = {
    "whole-tiles": lambda: convolution((8, 8), 256, 128),
    "ragged": lambda: convolution((1, 37), 104, 72),
    "one-row": lambda: convolution((1, 1), 200, 40),
    "odd-row": lambda: convolution((1, 3), 6, 7),
    "strided": lambda: convolution((8, 12), 64, 32, taps=3, stride=2, pad=(1, 0)),
    "dilated": lambda: convolution((2, 3), 8, 6, taps=2, dilation=3, pad=(2, 1)),
    "grouped": products_of_inputs,
    "gated": gated,
}
PAIRS = [
    *(("cooperative-matrix", name) for name in ("whole-tiles", "ragged", "strided", "grouped", "gated")),
    *(("few-rows", name) for name in ("one-row", "odd-row", "dilated")),
]


def sample(vgf, target, path):
    """Schedules for the whole graph, with a tiling of each kind on the path."""
    module = read_module(vgf)
    groups = list_schedules(module, [port.shape for port in module.inputs], target, Options(batch=2))
    kinds = defaultdict(list)
    for tiling in groups[-1].candidates:
        if tiling.path == path:
            kinds[tuple(getattr(tiling, knob, 0) for knob in ("buffers", "ahead", "team"))].append(tiling)
    return [
        (*[None] * (len(groups) - 1), random.Random(kind[0]).choice(each)) for kind, each in kinds.items()
    ]


@pytest.mark.parametrize(("path", "name"), PAIRS)
def test_a_product_is_exact_under_each_kind_of_tiling(device, path, name):
    target = device.target
    if not target.matrix_shape("fp16"):
        pytest.skip("the device lacks such matrices")
    vgf, inputs, expected = CASES[name]()
    choices = sample(vgf, target, path)

    assert choices
    for schedules in choices:
        [result] = device.run(vgf, *inputs, schedules=schedules)
        np.testing.assert_array_equal(result, expected, str(schedules[-1]))


@pytest.mark.parametrize(("path", "name"), PAIRS)
def test_a_gpus_tilings_give_valid_kernels(validate_matrices, path, name):
    vgf, _, _ = CASES[name]()

    for schedules in sample(vgf, HOPPER, path)[::2]:
        program = compile_vgf(vgf, HOPPER, batch=2, schedules=schedules)
        assert program.dispatches[-1].path == path
        validate_matrices(program.kernels[program.dispatches[-1].kernel])


@pytest.mark.parametrize(("features", "is_fused"), [(24, True), (1024, False)])
def test_a_narrow_product_scales_its_patches_as_it_loads_them(features, is_fused):
    product = compile_vgf(gated(features)[0], HOPPER).dispatches[-1]

    assert product.operators == ("MUL", "CONV2D")[not is_fused :]


@pytest.mark.parametrize(("batch", "path"), [(1, "few-rows"), (64, "cooperative-matrix")])
def test_a_layer_changes_its_path_with_the_batch_but_keeps_its_weights(batch, path):
    vgf, _, _ = convolution((1, 1), 1536, 576)

    program = compile_vgf(vgf, HOPPER, batch=batch)

    assert [dispatch.path for dispatch in program.dispatches] == [path]
    assert set(program.constants) == set(compile_vgf(vgf, HOPPER, batch=8).constants)
