"""Transposes cancel and reductions merge, with equal results. Needs no device."""

import math
import random

import numpy as np
import pytest

from tests.compiler.nodes import node
from tests.compiler.random_graphs import SEEDS
from tests.compiler.targets import HOPPER
from vgfserve.compiler import Budget, Options, Precision, build, passes
from vgfserve.compiler.element_types import FP16, INT32
from vgfserve.compiler.fusion import plan_fusion
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.passes.folds import FOLDS
from vgfserve.compiler.passes.reductions import merge_reductions
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.passes.simplify import simplify_views
from vgfserve.compiler.passes.splitting import split_long_reductions
from vgfserve.compiler.passes.transposes import move_transposes
from vgfserve.compiler.verify import verify

SETTINGS = Settings(HOPPER, Options(verify=True), Budget())
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def source(*shape, dtype=INT32):
    return Node("INPUT", dtype, shape)


def pool(x):
    """Stands for any operator that needs its channels last."""
    return node("MAX_POOL2D", x, kernel=(2, 1), stride=(1, 1), pad=(1, 0, 0, 0), nan_mode=1)


def layer(x):
    return build.transpose(pool(build.transpose(x, *TO_LAST)), *TO_FIRST)


def evaluate(graph):
    values = {
        x: np.random.default_rng(i).integers(-99, 99, x.shape, "i4") for i, x in enumerate(graph.inputs)
    }
    for x in graph.nodes():
        operands = [values[operand] for operand in x.inputs]
        if x.operator == "MAX_POOL2D":
            values[x] = np.maximum(operands[0], operands[0][:, np.maximum(np.arange(x.shape[1]) - 1, 0)])
        elif x.is_constant:
            values[x] = x.contents.array
        elif operands:
            values[x] = FOLDS[x.operator](x, *operands).astype("i4")
    return [values[x] for x in graph.outputs]


def rewritten(graph, *rewrites):
    result = graph
    for rewrite in rewrites:
        result = rewrite(result, SETTINGS)
        verify(result, rewrite.__name__, graph)
    for got, expected in zip(evaluate(result), evaluate(graph), strict=True):
        np.testing.assert_array_equal(got, expected)
    return result


def shapes_of(graph, operator):
    return [x.shape for x in graph.nodes() if x.operator == operator and not x.inputs[0].is_constant]


def squeeze_and_excite(x):
    return build.multiply(x, node("ABS", build.reduce_sum(build.reduce_sum(x, 2), 3)))


def centre_channels(x):
    tokens = build.reshape(x, 1, x.shape[1], -1)
    return build.subtract(x, build.reshape(build.reduce_sum(tokens, 1), 1, 1, *x.shape[2:]))


@pytest.mark.parametrize(
    "between",
    [
        lambda x: build.add(x, constant(np.arange(x.size).reshape(x.shape), INT32)),
        lambda x: build.add(x, layer(node("ABS", x))),
        lambda x: build.window(build.window(x, 1, 2, 3), 3, -1, 7, 9),
        lambda x: build.concat([x, layer(x), build.reverse(x, 2)], 1),
        lambda x: build.tile(x, (1, 6, 8, 5)),
        lambda x: build.reshape(node("ABS", build.reshape(x, 2, 3, 20)), *x.shape),
        squeeze_and_excite,
        centre_channels,
    ],
)
def test_no_transposes_remain_between_layers(between):
    x = source(1, 4, 5, 6)
    y = pool(build.transpose(between(build.transpose(pool(x), *TO_FIRST)), *TO_LAST))

    assert shapes_of(rewritten(Graph((x,), (y,)), move_transposes), "TRANSPOSE") == []


def test_a_residual_stream_is_transposed_only_at_its_ends():
    x = y = source(1, 6, 4, 5)
    for _ in range(300):
        y = build.add(y, layer(y))

    assert shapes_of(rewritten(Graph((x,), (y,)), move_transposes), "TRANSPOSE") == [(1, 4, 5, 6), x.shape]


def test_a_transpose_does_not_move_behind_a_reduction_where_it_would_need_a_kernel():
    x = source(4, 5, 6)
    graph = Graph((x,), (build.reduce_sum(build.transpose(x, 2, 1, 0), 1),))

    assert len(plan_fusion(passes.run_passes(graph, SETTINGS), HOPPER, SETTINGS.options)) == 1


def test_a_transpose_that_is_needed_stays():
    x = source(5, 5)
    y = node("ABS", x)
    graph = rewritten(Graph((x,), (build.add(y, build.transpose(y, 1, 0)),)), move_transposes)

    assert [each.operator for each in graph.nodes()] == ["INPUT", "ABS", "TRANSPOSE", "ADD"]


@pytest.mark.parametrize(("shape", "perms", "left"), [((6, 20), (1, 0), 0), ((2, 3, 20), (0, 2, 1), 1)])
def test_transposes_merge_across_a_reshape(shape, perms, left):
    x = source(4, 5, 6)
    y = build.transpose(build.reshape(build.transpose(x, 2, 0, 1), *shape), *perms)

    assert len(shapes_of(rewritten(Graph((x,), (y,)), simplify_views), "TRANSPOSE")) == left


@pytest.mark.parametrize(("axes", "left"), [((1, 2), 1), ((2, 1), 1), ((3, 1, 2), 2), ((2, 1, 0, 3), 1)])
def test_reductions_over_neighbouring_axes_merge(axes, left):
    x = y = source(2, 3, 4, 5)
    for axis in axes:
        y = build.reduce_sum(y, axis)

    assert len(shapes_of(rewritten(Graph((x,), (y,)), merge_reductions), "REDUCE_SUM")) == left


def test_a_reduction_that_is_needed_anyway_does_not_merge():
    x = source(3, 4)
    rows = build.reduce_sum(x, 1)
    graph = rewritten(Graph((x,), (rows, build.reduce_sum(rows, 0))), merge_reductions)

    assert graph.outputs[1].inputs == graph.outputs[:1]


@pytest.mark.parametrize(
    ("operator", "precision", "left"),
    [
        ("REDUCE_SUM", Precision.DEFAULT, 1),
        ("REDUCE_SUM", Precision.STRICT, 2),
        ("REDUCE_MAX", Precision.STRICT, 1),
    ],
)
def test_strict_sums_keep_their_rounding(operator, precision, left):
    x, attributes = source(3, 4, dtype=FP16), {"nan_mode": 1} if operator == "REDUCE_MAX" else {}
    y = node(operator, node(operator, x, axis=0, **attributes), axis=1, **attributes)
    graph = merge_reductions(Graph((x,), (y,)), Settings(HOPPER, Options(precision=precision), Budget()))

    assert len(shapes_of(graph, operator)) == left


@pytest.mark.parametrize(("batch", "stages"), [(1, 2), (32, 1)])
def test_a_large_image_is_summed_in_stages_unless_the_batch_fills_the_device(batch, stages):
    x = source(1, 200, 200, 32)
    graph = Graph((x,), (build.reduce_sum(build.reduce_sum(x, 1), 2),))
    lowered = passes.run_passes(graph, Settings(HOPPER, Options(batch=batch), Budget()))

    assert len(shapes_of(lowered, "REDUCE_SUM")) == stages
    rewritten(graph, merge_reductions, split_long_reductions)


def tangle(seed):
    chance = random.Random(seed)
    tensors = [source(*chance.choices((1, 2, 4, 4, 6), k=4))]

    def regroup(x):
        axis, rank = chance.randrange(len(x.shape)), len(x.shape)
        factor = math.gcd(x.shape[axis], chance.choice((1, 2)))
        if rank > 4 or (rank > 2 and chance.random() < 0.5):
            return build.reshape(x, *x.shape[:axis], -1, *x.shape[axis + 2 :])
        return build.reshape(x, *x.shape[:axis], factor, -1, *x.shape[axis + 1 :])

    def combine(x):
        def fits(y):
            return len(y.shape) == len(x.shape) and all(
                b in (1, a) for a, b in zip(x.shape, y.shape, strict=True)
            )

        return build.subtract(x, chance.choice(list(filter(fits, tensors))))

    def axis(x):
        return chance.randrange(len(x.shape))

    moves = [
        *[lambda x: build.transpose(x, *chance.sample(range(len(x.shape)), len(x.shape)))] * 3,
        *[lambda x: chance.choice((pool, layer))(x) if len(x.shape) == 4 else regroup(x)] * 3,
        *[combine] * 3,
        regroup,
        lambda x: node("ABS", x),
        lambda x: build.reduce_sum(x, axis(x)),
        lambda x: build.subtract(x, build.reduce_sum(x, axis(x))),
        lambda x: build.window(x, axis(x), chance.randint(-1, 0), chance.randint(2, 4), 7),
        lambda x: build.concat([x, build.reverse(x, axis(x))], axis(x)),
    ]
    for _ in range(12):
        tensors.append(
            chance.choice(moves)(tensors[-1] if chance.random() < 0.85 else chance.choice(tensors))
        )
    return Graph((tensors[0],), (tensors[-1], *chance.sample(tensors, chance.randrange(2))))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_tangles_keep_their_results_and_gain_no_transposes(seed):
    for graph in map(tangle, range(20 * seed, 20 * seed + 20)):
        moved = rewritten(graph, move_transposes)
        rewritten(moved, merge_reductions, simplify_views)

        assert len(shapes_of(moved, "TRANSPOSE")) <= len(shapes_of(graph, "TRANSPOSE"))
