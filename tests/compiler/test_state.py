"""Each request reads and writes the state in its own slot, in place wherever that is possible."""

import numpy as np
import pytest

from tests.compiler import stateful as s
from tests.compiler.device import MINIMAL
from tests.compiler.programs import compile_module
from tests.compiler.shorthand import integers
from vgfserve.compiler import DiskCache, Space, Target, UnsupportedGraphError, build, list_schedules
from vgfserve.compiler.element_types import BOOLEAN, FP16, FP32, INT8, INT32
from vgfserve.compiler.errors import VerificationError
from vgfserve.compiler.ir import Node, constant
from vgfserve.compiler.options import Options

REQUESTS = np.arange(len(s.ROWS))
POSITIONS = np.array([5, 0, 2]).reshape(3, 1, 1)


def draw(*nodes):
    return [integers((3, *x.shape), x.dtype.numpy, seed=seed) for seed, x in enumerate(nodes)]


def with_row(cache, positions, row):
    cache = cache.copy()
    cache[REQUESTS, 0, positions.ravel()] = row[:, 0, 0]
    return cache


def paths(program):
    return [[dispatch.path for dispatch in wave] for wave in s.waves(program)]


def check(got, expected):
    for array, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(array, wanted)


@pytest.mark.parametrize(
    ("dtype", "channels", "limits"),
    [(INT32, 4, {}), (FP16, 3, {}), (FP16, 3, MINIMAL), (INT8, 5, MINIMAL), (BOOLEAN, 1, MINIMAL)],
)
def test_a_scatter_writes_one_row_of_its_own_state(device, dtype, channels, limits):
    cache, at, row = (
        s.state(7, 7 * channels, dtype=dtype),
        s.given(1, 1),
        s.given(1, 1, channels, dtype=dtype),
    )
    same = Node("IDENTITY", dtype, cache.shape, (cache,))
    new = build.reshape(s.scatter(build.reshape(same, 1, 7, channels), at, row), -1)
    old, rows = draw(cache, row)

    program, _, after = s.run(
        device, s.module_of([at, row], [], {cache: new}), [POSITIONS, rows], [old], limits=limits
    )

    assert (paths(program), program.scratch_sizes) == ([["scatter"]], ())
    check(after, [with_row(old.reshape(3, 1, 7, -1), POSITIONS, rows).reshape(old.shape)])


@pytest.mark.parametrize("perms", [(2, 0, 1, 3), (0, 1, 3, 2), (3, 2, 1, 0)])
def test_a_scatter_between_transposes_that_cancel_is_in_place(device, perms):
    cache = s.state(0, 2, 3, 6, 4)
    moved = build.transpose(cache, *perms)
    at, row = s.given(1, 1), s.given(1, 1, 24)
    scattered = s.scatter(build.reshape(moved, 1, 6, 24), at, row)
    new = build.transpose(build.reshape(scattered, *moved.shape), *np.argsort(perms).tolist())
    old, rows = draw(cache, row)

    module = s.module_of([at, row], [scattered], {cache: new})
    program, got, after = s.run(device, module, [POSITIONS, rows], [old])

    assert (paths(program), program.scratch_sizes) == ([["scatter"], ["map"]], ())
    order = [0, *np.add(perms, 1)]
    expected = with_row(old.transpose(order).reshape(3, 1, 6, 24), POSITIONS, rows)
    check([*got, *after], [expected, expected.reshape(3, *moved.shape).transpose(np.argsort(order))])


def test_transposes_that_do_not_cancel_move_the_state(device):
    cache, at, row = s.state(0, 1, 6, 4), s.given(1, 1), s.given(1, 1, 4)
    turned = build.reshape(build.transpose(cache, 0, 2, 1), 1, 6, 4)
    new = build.reshape(build.transpose(s.scatter(turned, at, row), 0, 2, 1), 1, 6, 4)
    old, rows = draw(cache, row)

    _, _, after = s.run(device, s.module_of([at, row], [], {cache: new}), [POSITIONS, rows], [old])

    expected = with_row(old.swapaxes(2, 3).reshape(old.shape), POSITIONS, rows)
    check(after, [expected.swapaxes(2, 3).reshape(old.shape)])


@pytest.mark.parametrize("limits", [{}, {"is_cpu": False}, MINIMAL], ids=["own", "gpu", "minimal"])
@pytest.mark.parametrize("wide", [FP16, FP32])
def test_attention_reads_its_caches_in_their_slots(device, wide, limits):
    """The keys are repeated for each head, transposed, widened and scaled, all without a copy."""

    def for_each_head(cache):
        return build.reshape(build.tile(build.reshape(cache, 2, 1, 24, 8), (2, 3, 24, 8)), 6, 24, 8)

    def product(a, b):
        zero = constant([0], wide)
        return Node("MATMUL", FP32, (*a.shape[:2], b.shape[2]), (a, b, zero, zero))

    keys, values = (s.state(i, 2, 24, 8, dtype=FP16) for i in range(2))
    query = s.given(6, 1, 8, dtype=wide)
    turned = build.cast(build.transpose(for_each_head(keys), 0, 2, 1), wide)
    scaled = Node("MUL", wide, turned.shape, (turned, build.scalar(0.5, wide, 3), constant([0], INT8)))
    scores = build.cast(product(query, scaled), wide)
    module = s.module_of(
        [query], [product(scores, build.cast(for_each_head(values), wide))], {keys: keys, values: values}
    )
    q, k, v = (x % 7 - 3 for x in draw(query, keys, values))

    program, got, _ = s.run(device, module, [q], [k, v], limits=limits)

    assert len(program.dispatches) == 2
    check(got, [np.float32(q) @ k.repeat(3, 1).swapaxes(2, 3) / 2 @ v.repeat(3, 1)])


def test_scatters_run_between_the_readers_of_their_versions(device):
    cache, at, row = s.state(0, 1, 8, 4), s.given(1, 1), s.given(1, 1, 4)
    first = s.scatter(cache, at, row)
    second = s.scatter(first, constant([[7]], INT32), build.add(row, row))
    sums = [build.reduce_sum(version, 1) for version in (second, first, cache)]
    old, rows = draw(cache, row)

    program, got, after = s.run(
        device, s.module_of([at, row], sums, {cache: second}), [POSITIONS, rows], [old]
    )

    assert paths(program) == [["reduce"], ["scatter"], ["reduce"], ["scatter"], ["reduce"]]
    middle = with_row(old, POSITIONS, rows)
    last = with_row(middle, np.full(3, 7), 2 * rows)
    check([*got, *after], [*(x.sum(2, keepdims=True) for x in (last, middle, old)), last])


def test_only_the_rows_that_a_scatter_needs_of_the_old_value_are_saved(device):
    cache, at = s.state(0, 1, 64, 4), s.given(1, 1)
    before = s.gather(cache, at)
    new = s.scatter(cache, at, build.add(before, before))
    [old] = draw(cache)

    module = s.module_of([at], [build.subtract(s.gather(new, at), before)], {cache: new})
    program, got, after = s.run(device, module, [POSITIONS], [old])

    assert sum(program.scratch_sizes) < cache.byte_size
    rows = np.take_along_axis(old, POSITIONS[..., None], 2)
    check([*got, *after], [rows, with_row(old, POSITIONS, 2 * rows)])


def test_a_reader_of_both_the_old_and_the_new_value_gets_a_copy(device):
    cache, at, row = s.state(0, 1, 8, 4), s.given(1, 1), s.given(1, 1, 4)
    new = s.scatter(cache, at, row)
    old, rows = draw(cache, row)

    module = s.module_of([at, row], [build.subtract(new, cache), new, cache], {cache: new})
    _, got, after = s.run(device, module, [POSITIONS, rows], [old])

    expected = with_row(old, POSITIONS, rows)
    check([*got, *after], [expected - old, expected, old, expected])


def test_a_running_sum_is_one_dispatch(device):
    total, x = s.state(0, 3, 5), s.given(1, 5)
    old, added = draw(total, x)

    program, _, after = s.run(device, s.module_of([x], [], {total: build.add(total, x)}), [added], [old])

    assert (paths(program), program.scratch_sizes) == ([["map"]], ())
    check(after, [old + added])


def test_a_state_that_moves_its_own_elements_is_not_written_by_the_kernel_that_reads_it(device):
    window, x = s.state(0, 6, dtype=INT8), s.given(1, dtype=INT8)
    old, added = draw(window, x)

    module = s.module_of([x], [], {window: build.concat([x, build.window(window, 0, 0, 5)], 0)})
    program, _, after = s.run(device, module, [added], [old], limits=MINIMAL)

    assert paths(program) == [["map"], ["map"]]
    check(after, [np.concatenate([added, old[:, :5]], 1)])


def test_states_swap_and_take_constants_inputs_and_each_other(device):
    a, b, c, d, e, unchanged = states = [s.state(i, 3, dtype=FP16) for i in range(6)]
    x = s.given(3, dtype=FP16)
    *old, added = draw(*states, x)

    updates = {a: b, b: a, c: constant([1, 2, 3], FP16), d: x, e: unchanged, unchanged: unchanged}
    program, _, after = s.run(device, s.module_of([x], [], updates), [added], old)

    assert len(program.dispatches) == 6  # one for each write, and one that saves a side of the swap
    check(after, [old[1], old[0], [[1, 2, 3]] * 3, added, old[5], old[5]])


def test_slots_may_lie_in_several_bindings(device):
    cache, at, row = s.state(0, 1, 7, 12), s.given(1, 1), s.given(1, 1, 12)
    new = s.scatter(cache, at, row)
    old, rows = draw(cache, row)

    module = s.module_of([at, row], [build.reduce_sum(new, 1)], {cache: new})
    _, got, after = s.run(device, module, [POSITIONS, rows], [old], limits={"max_binding_bytes": 512})

    expected = with_row(old, POSITIONS, rows)
    check([*got, *after], [expected.sum(2, keepdims=True), expected])


def test_a_scatter_in_place_obeys_a_forced_schedule(device):
    cache, at, row = s.state(0, 1, 7, 12), s.given(1, 1), s.given(1, 1, 12)
    module, (old, rows) = s.module_of([at, row], [], {cache: s.scatter(cache, at, row)}), draw(cache, row)
    [(_, candidates)] = list_schedules(module, [at.shape, row.shape], device.target, Options(batch=3))

    for schedule in {each.lanes: each for each in candidates}.values():
        _, _, after = s.run(device, module, [POSITIONS, rows], [old], schedules=(schedule,))
        check(after, [with_row(old, POSITIONS, rows)])


def test_the_cache_keeps_programs_apart_by_their_slots(tmp_path):
    total = s.state(2, 5)
    module, cache = s.module_of([], [], {total: build.add(total, total)}), DiskCache(tmp_path)

    built, cached = ([compile_module(module, cache=cache, slots=n) for n in (2, 3)] for _ in range(2))

    assert cached == built
    sizes = [{(x.space, x.index, x.size) for x in each.dispatches[0].bindings} for each in cached]
    assert sizes == [{(Space.SLOTS, 0, 4), (Space.STATE, 2, size)} for size in (64, 96)]


def test_slots_beyond_the_largest_buffer_are_refused():
    total = s.state(2, 100)
    module = s.module_of([], [], {total: build.add(total, total)})

    with pytest.raises(UnsupportedGraphError, match="state tensor 2 needs 1200 bytes"):
        compile_module(module, Target(max_buffer_bytes=1024), slots=3)


@pytest.mark.parametrize(
    ("updates", "message"),
    [
        ({s.state(0, 4): constant([1, 2], INT32)}, r"CONSTANT int32\[2\] cannot update STATE int32\[4\]"),
        ({s.state(0, 2): constant([1, 2], INT8)}, "cannot update"),
        ({s.state(0, 2): s.state(1, 2)}, "not among the graph's state"),
        ({x: x for x in (s.state(0, 2), s.state(0, 2))}, "the same index"),
    ],
)
def test_the_verifier_checks_state(updates, message):
    with pytest.raises(VerificationError, match=message):
        compile_module(s.module_of([], [], updates))
