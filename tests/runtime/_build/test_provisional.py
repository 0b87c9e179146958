"""What the choice of a provisional program assumes of the compiler, on a device with workgroup matrices."""

import numpy as np
import pytest

from tests.compiler.programs import compile_vgf
from tests.compiler.targets import HOPPER
from tests.support.tosa import Graph, convert
from vgfserve.runtime._build.provisional import has_slow_rival, is_slow, quick_target


def product(graph, a, b):
    zero, total = graph.constant([0], a.element), "i32" if a.element == "i8" else "f32"
    return graph.op("matmul", [a, b, zero, zero], ((*a.shape[:2], b.shape[2]), total))


def programs(graph, result):
    vgf = convert(graph.mlir(result))
    return compile_vgf(vgf, HOPPER), compile_vgf(vgf, quick_target(HOPPER))


def test_attention_has_a_quick_program_with_the_same_weights():
    graph, random = Graph(), np.random.default_rng(0)

    def halves(x):
        return graph.op("cast", [x], (x.shape, "f16"))

    x, keys, values = (graph.input(shape, "f16") for shape in [(8, 512, 64), (8, 64, 512), (8, 512, 64)])
    queries = halves(product(graph, x, graph.constant(random.normal(size=(8, 64, 64)), "f16")))
    scores, row = halves(product(graph, queries, keys)), ((8, 512, 1), "f16")
    peak = graph.op("reduce_max", [scores], row, axis=2, nan_mode="PROPAGATE")
    powers = graph.op("exp", [graph.op("sub", [scores, peak], scores.type)], scores.type)
    share = graph.op("reciprocal", [graph.op("reduce_sum", [powers], row, axis=2)], row)
    weights = graph.op("mul", [powers, share, graph.constant([0], "i8")], scores.type)

    full, quick = programs(graph, halves(product(graph, weights, values)))

    assert any(map(is_slow, full.kernels))
    assert not any(map(is_slow, quick.kernels))
    assert any(map(has_slow_rival, quick.kernels))
    assert {each.digest for each in quick.constants} == {each.digest for each in full.constants} != set()


@pytest.mark.parametrize("element", ["i8", "f32"])
def test_a_program_with_no_fp16_matrices_is_already_the_full_one(element):
    graph = Graph()
    full, quick = programs(graph, product(graph, *(graph.input((1, 1024, 1024), element) for _ in range(2))))
    assert not any(map(has_slow_rival, quick.kernels))
    assert quick == full
