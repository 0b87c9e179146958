"""Each kernel of attention against NumPy. Those that the device lacks are skipped."""

import random as chance
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from tests.compiler import stateful
from tests.compiler.attention import expected, exported, guarded_softmax, number, random, softmax
from tests.compiler.device import MINIMAL
from tests.compiler.nodes import node
from tests.compiler.stateful import given, module_of, scatter, state
from vgfserve.compiler import Options, Precision, build, list_schedules
from vgfserve.compiler.element_types import BF16, BOOLEAN, FP16, FP32
from vgfserve.compiler.ir import constant

REQUESTS = len(stateful.ROWS)
LOWEST = np.finfo(np.float32).min


class Path(NamedTuple):
    name: str
    needs: str | None  # of the target
    limits: dict
    queries: int


PATHS = {
    "teams": Path("stream-attention", "shuffles", {}, 6),
    "single threads": Path("stream-attention", None, {"shuffles": False}, 6),
    "subgroups": Path("subgroup-attention", "matrix_shapes", {"workgroup_shapes": ()}, 37),
    "workgroups": Path("workgroup-attention", "workgroup_shapes", {}, 70),
}


@pytest.fixture(params=PATHS.values(), ids=PATHS)
def path(request, device):
    if request.param.needs and not getattr(device.target, request.param.needs):
        pytest.skip(f"the device has no {request.param.needs}")
    return request.param


def operands(queries, keys, depth=16, width=None, *, batch=1, heads=2, groups=2, dtype=FP16):
    shapes = (queries, heads, depth), (keys, groups, depth), (keys, groups, width or depth)
    return [random(REQUESTS, batch, *shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]


def leaves(arrays):
    types = {dtype.numpy: dtype for dtype in (BOOLEAN, FP16, BF16, FP32)}
    return [given(*array.shape[1:], dtype=types[array.dtype]) for array in arrays]


def run(device, path, graph, arrays, **options):
    inputs = leaves(arrays)
    module = module_of(inputs, [graph(*inputs)], {})
    program, [result], _ = stateful.run(device, module, arrays, [], limits=path.limits, **options)
    assert [each.path for each in program.dispatches if each.name == "attention"] == [path.name]
    return result


def assert_close(result, answer, tolerance=2e-3):
    """NaN and infinities must be in the same places."""
    np.testing.assert_allclose(result.astype(float), answer, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("keys", "depth", "width"),
    [(1, 8, 8), (64, 32, 32), (197, 64, 64), (45, 80, 24), (130, 128, 128), (19, 7, 5)],
)
def test_lengths_and_head_sizes(device, path, keys, depth, width):
    if path.needs == "workgroup_shapes" and (keys == 1 or depth % 8):
        path = path._replace(name="subgroup-attention")  # the driver needs aligned rows
    if path.needs == "matrix_shapes" and device.target.is_cpu and depth > 80:
        pytest.skip("a CPU driver takes too long to build so many multiplications")
    arrays = operands(path.queries, keys, depth, width)

    assert_close(run(device, path, exported, arrays), expected(*arrays))


@pytest.mark.parametrize("guarded", [True, False])
def test_special_scores(device, path, guarded):
    q, k, v = operands(path.queries, 75)
    bias = np.zeros((REQUESTS, 1, 1, path.queries, 75), np.float32)
    rows = bias[0, 0, 0]
    rows[0] = -np.inf
    rows[1] = LOWEST
    rows[2, :-1] = -np.inf  # whole steps are masked before the first key that is not
    rows[3, 70] = np.inf
    rows[4], rows[4, 3] = -np.inf, np.nan
    rows[5, :40], rows[5, 40:] = -3e38, 3e38
    q[1] *= 30
    q[2, 0, 1, 0, 2] = np.nan
    v[2, 0, -1, 1, 0] = np.inf

    def graph(q, k, v, bias):
        return exported(q, k, v, lambda x: build.add(x, bias), guarded_softmax if guarded else softmax)

    result = run(device, path, graph, [q, k, v, bias])

    assert_close(result, expected(q, k, v, lambda x: x + bias, guarded=guarded))
    assert (result[0, 0, 0] == 0).all() if guarded else np.isnan(result[0, 0, 0]).all()
    assert_close(result[0, 0, 1], v[0, 0].astype(float).mean(0))


def test_special_products_without_a_mask(device, path):
    q, k, v = operands(path.queries, 75)
    q[0], k[0] = np.sign(q[0]) * 60000, k[0] * 10000
    k[1, 0, 5, 0, 0] = np.inf  # +inf for some queries, and -inf for the others
    k[2, ..., 0] = 1
    q[2, 0, 0, :, 0] = -np.inf

    assert_close(run(device, path, exported, [q, k, v]), expected(q, k, v))


@pytest.mark.parametrize("varying", ["bk", "hq", "qk", "bhqk"])
def test_masks_broadcast_over_grouped_heads(device, path, varying):
    queries = path.queries if path.queries > 16 else 3
    sizes = {"b": 2, "h": 4, "q": queries, "k": 36}
    shape = [size if axis in varying else 1 for axis, size in sizes.items()]
    arrays = operands(queries, 36, batch=2, heads=4)
    bias, keep = random(REQUESTS, *shape), random(REQUESTS, *shape, seed=1) > -0.5

    def graph(q, k, v, bias, keep):
        def adjust(x):
            return node("SELECT", keep, build.add(x, build.cast(bias, FP32)), number(-np.inf, x))

        return exported(q, k, v, adjust)

    result = run(device, path, graph, [*arrays, bias, keep])

    assert_close(result, expected(*arrays, lambda x: np.where(keep, x + bias, -np.inf)))


def test_a_selection_hides_nan_and_a_finite_mask_in_halves_averages(device, path):
    q, k, v = operands(path.queries, 20)
    k[:, :, 7] = np.nan
    hide = np.broadcast_to(np.arange(20) == 7, (REQUESTS, 1, 1, 1, 20))
    bias = np.zeros((REQUESTS, 1, 1, path.queries, 20), np.float16)
    bias[..., 2, :] = np.finfo(np.float16).min

    def graph(q, k, v, hide, bias):
        def adjust(x):
            return build.add(node("SELECT", hide, number(-np.inf, x), x), bias)

        return exported(q, k, v, adjust, softmax, working=FP16)

    result = run(device, path, graph, [q, k, v, hide, bias])

    assert_close(result, expected(q, k, v, lambda x: np.where(hide, -np.inf, np.where(bias < 0, 0, x))))


def test_operands_are_slices_of_one_tensor(device, path):
    packed = random(REQUESTS, 1, path.queries, 6, 16)

    def graph(x):
        return exported(*(build.window(x, 2, start, 2) for start in (0, 2, 4)))

    assert_close(run(device, path, graph, [packed]), expected(*np.split(packed, 3, axis=3)))


def test_an_epilogue_joins_the_kernel(device, path):
    if path.needs == "workgroup_shapes":
        path = path._replace(name="subgroup-attention")
    q, k, v = operands(path.queries, 20)

    result = run(device, path, lambda q, k, v: build.multiply(exported(q, k, v), q), [q, k, v])

    assert_close(result, expected(q, k, v) * q, 4e-3)


def test_fp32_stays_exact_when_streamed_and_meets_matrices_only_when_fast(device, path):
    arrays = operands(path.queries, 40, dtype=FP32)
    is_streamed = path.name == "stream-attention"

    result = run(
        device, path, exported, arrays, precision=Precision.DEFAULT if is_streamed else Precision.FAST
    )

    assert_close(result, expected(*arrays), 2e-6 if is_streamed else 3e-3)


def test_a_cache_is_read_in_its_slot_after_its_new_row_is_written(device, path):
    queries = path.queries if path.queries > 16 else 1
    q, old_keys, old_values = operands(queries, 40, heads=6)
    new = random(REQUESTS, 1, 1, 32)
    positions = np.int32([0, 17, 39]).reshape(-1, 1, 1)
    inputs = [*leaves([q, new]), given(1, 1)]
    updates = {
        cache: scatter(cache, inputs[2], inputs[1])
        for cache in (state(i, 1, 40, 32, dtype=FP16) for i in range(2))
    }
    output = exported(inputs[0], *(build.reshape(x, 1, 40, 2, 16) for x in updates.values()))
    module = module_of(inputs, [output], updates)

    program, [result], _ = stateful.run(
        device, module, [q, new, positions], [old_keys, old_values], limits=path.limits
    )

    for cache in old_keys, old_values:
        cache[range(REQUESTS), 0, positions.ravel()] = new.reshape(-1, 2, 16)
    assert_close(result, expected(q, old_keys, old_values))
    name = "subgroup-attention" if path.needs == "workgroup_shapes" else path.name
    assert [each.path for each in program.dispatches] == ["scatter", "scatter", name]


@pytest.mark.parametrize("seed", range(2))
def test_other_schedules_agree(device, path, seed):
    arrays = operands(path.queries, 100)
    inputs = leaves(arrays)
    module = module_of(inputs, [exported(*inputs)], {})
    target = replace(device.target, **path.limits)
    [(chosen, candidates)] = list_schedules(
        module, [x.shape for x in inputs], target, Options(batch=REQUESTS)
    )
    schedule = chance.Random(seed).choice([each for each in candidates if each != chosen])

    assert_close(run(device, path, exported, arrays, schedules=(schedule,)), expected(*arrays))


@pytest.mark.parametrize("path", [PATHS["subgroups"]], indirect=True)
def test_queries_may_stay_in_shared_memory(device, path):
    arrays = operands(path.queries, 45, depth=20, width=16)
    inputs = leaves(arrays)
    module, target = module_of(inputs, [exported(*inputs)], {}), replace(device.target, **path.limits)
    [(chosen, _)] = list_schedules(module, [x.shape for x in inputs], target, Options(batch=REQUESTS))

    result = run(device, path, exported, arrays, schedules=(replace(chosen, queries="shared memory"),))

    assert chosen.queries == "registers"
    assert_close(result, expected(*arrays))


def test_tensors_span_bindings_and_workgroups_fill_a_small_grid(device, path):
    limits = {"max_workgroup_count": (2, 5, 65535), "max_binding_bytes": 1 << 13}
    name = "subgroup-attention" if path.needs == "workgroup_shapes" else path.name
    arrays = operands(path.queries, 50)

    result = run(device, path._replace(name=name, limits=path.limits | limits), exported, arrays)

    assert_close(result, expected(*arrays))


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_a_long_cache_on_the_least_device(device, dtype):
    path = Path("stream-attention", None, MINIMAL, 1)
    q, k, v = operands(1, 70_000, 2, heads=1, groups=1, dtype=dtype)
    k[:, :, -1] = 20 * np.sign(q[:, :, 0])  # the last key outweighs many others

    assert_close(run(device, path, exported, [q, k, v]), expected(q, k, v), 2e-3 if dtype is FP16 else 8e-3)


@pytest.mark.parametrize("selects_first", [True, False])
def test_a_selected_and_an_added_mask_in_halves_weigh_the_same(device, path, selects_first):
    """As in a causal model whose prompt is padded on the left."""
    q, k, v = operands(path.queries, 20)
    lowest, keep = np.finfo(np.float16).min, np.tri(path.queries, 20, dtype=bool)
    padding = np.broadcast_to(np.where(np.arange(20) < 3, lowest, 0), (REQUESTS, 1, 1, 1, 20))
    causal = constant(keep[None, None], BOOLEAN)

    def graph(q, k, v, padding):
        steps = (lambda x: node("SELECT", causal, x, number(lowest, x)), lambda x: build.add(x, padding))
        first, second = steps if selects_first else steps[::-1]
        return exported(q, k, v, lambda x: second(first(x)), softmax, working=FP16)

    def in_halves(x):
        x = x.astype(np.float16)
        masked = np.where(keep, x, lowest) + padding if selects_first else np.where(keep, x + padding, lowest)
        return masked.astype(float)

    assert_close(run(device, path, graph, [q, k, v, padding]), expected(q, k, v, in_halves))


def test_a_large_score_outlasts_a_finite_mask_in_halves(device, path):
    q, k, v = operands(path.queries, 20)
    q[..., 0], k[..., 0], k[:, :, 5, :, 0] = 40, 0, 20
    mask = np.full((REQUESTS, 1, 1, 1, 20), -40000, np.float16)

    def graph(q, k, v, mask):
        return exported(q, k, v, lambda x: build.add(x, mask), softmax, working=FP16)

    assert_close(run(device, path, graph, [q, k, v, mask]), np.broadcast_to(v[:, :, 5:6], q.shape))
