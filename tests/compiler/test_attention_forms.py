"""Which graphs become attention, and what their plans are on a large GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.compiler import stateful
from tests.compiler.attention import (
    by_head,
    exported,
    flipped,
    guarded_softmax,
    number,
    product,
    random,
    softmax,
    times,
)
from tests.compiler.device import MINIMAL
from tests.compiler.nodes import node
from tests.compiler.programs import compile_module
from tests.compiler.stateful import given, module_of
from tests.compiler.targets import HOPPER
from vgfserve.compiler import IllegalScheduleError, MatrixShape, Precision, build
from vgfserve.compiler.element_types import BF16, BOOLEAN, FP16, FP32
from vgfserve.compiler.ir import constant
from vgfserve.compiler.operators.attributes import PROPAGATE_NAN
from vgfserve.compiler.schedule.attention.stream import StreamSchedule
from vgfserve.compiler.schedule.attention.subgroup import SubgroupSchedule
from vgfserve.compiler.schedule.attention.workgroup import WorkgroupSchedule

SUBGROUPS_ONLY = replace(HOPPER, workgroup_shapes=())
SIDE = 4  # of every axis, so that no mistaken axis shows in a shape
CAUSAL = constant(np.tri(SIDE).reshape(1, 1, SIDE, SIDE), BOOLEAN)


def operands(queries, keys, depth=64, *, heads=4, groups=4, dtype=FP16):
    return [
        given(1, *sizes, depth, dtype=dtype) for sizes in ((queries, heads), (keys, groups), (keys, groups))
    ]


def plan(inputs, outputs, target=HOPPER, **options):
    return compile_module(module_of(inputs, outputs, {}), target, **options)


def is_fused(program):
    return any(dispatch.name == "attention" for dispatch in program.dispatches)


def bias(*shape):
    return constant(random(*shape), FP32)


def attend(q, k, v, adjust=lambda x: x, weigh=softmax):
    return product(weigh(adjust(product(q, flipped(k)))), v)


def divided(x):
    powers = node("EXP", node("SUB", x, node("REDUCE_MAX", x, axis=3, nan_mode=PROPAGATE_NAN)))
    return node("DIVIDE", powers, node("REDUCE_SUM", powers, axis=3))


def guarded_by_all(x):
    is_masked = node("REDUCE_ALL", node("EQUAL", number(-np.inf, x), x, dtype=BOOLEAN), axis=3)
    return node("SELECT", is_masked, number(0, x), softmax(x))


def in_windows(x):
    x = build.reshape(build.add(x, bias(1, SIDE, SIDE, SIDE)), 2, 2, SIDE, SIDE, SIDE)
    return build.reshape(build.add(x, bias(1, 2, 1, SIDE, SIDE)), *[SIDE] * 4)


def selected_twice(x):
    x = build.add(node("SELECT", CAUSAL, x, number(-2, x)), bias(SIDE, 1, 1, SIDE))
    return times(node("SELECT", constant(random(1, SIDE, 1, SIDE) > 0, BOOLEAN), number(1, x), x), 0.5)


def repeated(x, multiples):
    """Two heads that serve four, as 0 0 1 1 or as 0 1 0 1."""
    x = build.window(x, 1, 0, 2)
    x = build.reshape(x, SIDE, *(2 // count for count in multiples), SIDE, SIDE)
    return build.reshape(build.tile(x, (SIDE, 2, 2, SIDE, SIDE)), *[SIDE] * 4)


def shifted_by(x, peak):
    powers = node("EXP", node("SUB", x, peak))
    return build.multiply(powers, node("RECIPROCAL", node("REDUCE_SUM", powers, axis=3)))


def divided_by_column(x):
    powers, factors = softmax(x).inputs
    return build.multiply(powers, build.reshape(factors, SIDE, SIDE, 1, SIDE))


FORMS = {
    "bare": attend,
    "divided": partial(attend, adjust=lambda x: node("DIVIDE", x, number(3, x)), weigh=divided),
    "reciprocal": partial(attend, adjust=lambda x: build.multiply(node("RECIPROCAL", number(3, x)), x)),
    "bias first": partial(attend, adjust=lambda x: times(build.add(bias(1, SIDE, 1, SIDE), x), 0.3)),
    "subtracted": partial(attend, adjust=lambda x: build.subtract(x, bias(SIDE, 1, SIDE, SIDE))),
    "windows": partial(attend, adjust=in_windows),
    "selected twice": partial(attend, adjust=selected_twice),
    "guarded by all": partial(
        attend, adjust=lambda x: node("SELECT", CAUSAL, number(-np.inf, x), x), weigh=guarded_by_all
    ),
    "flat softmax": partial(
        attend, weigh=lambda x: build.reshape(softmax(build.reshape(x, -1, SIDE)), *x.shape)
    ),
    "scores by key": lambda q, k, v: product(softmax(flipped(product(k, flipped(q)))), v),
    "results by column": lambda q, k, v: product(v, flipped(softmax(product(q, k)))),
    "grouped": lambda q, k, v: attend(q, repeated(k, (1, 2)), repeated(v, (1, 2))),
    "grouped keys only": lambda q, k, v: attend(q, repeated(k, (1, 2)), v),
    "alternating heads": lambda q, k, v: attend(q, repeated(k, (2, 1)), repeated(v, (2, 1))),
    "negative scale of queries": lambda q, k, v: attend(times(q, -2), k, times(v, 3)),
}
NEAR_MISSES = {
    "softmax over queries": partial(attend, weigh=lambda x: softmax(x, 2)),
    "transposed weights": partial(attend, weigh=lambda x: flipped(softmax(x))),
    "heads exchanged": partial(attend, adjust=lambda x: build.transpose(x, 1, 0, 2, 3)),
    "divided by column": partial(attend, weigh=divided_by_column),
    "another peak": partial(
        attend, weigh=lambda x: shifted_by(x, node("REDUCE_MAX", times(x, 2), axis=3, nan_mode=PROPAGATE_NAN))
    ),
    "another guard": partial(attend, weigh=partial(guarded_softmax, masked=0)),
    "masked weights": partial(attend, weigh=lambda x: node("SELECT", CAUSAL, softmax(x), number(0, x))),
    "negative scale of scores": partial(attend, adjust=lambda x: times(x, -1)),
    "subtracted from": partial(attend, adjust=lambda x: build.subtract(bias(1, 1, 1, SIDE), x)),
    "capped": partial(attend, adjust=lambda x: node("TANH", x)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_form_is_found_and_gives_what_its_operators_give(device, form):
    arrays = [random(3, *[SIDE] * 4, seed=seed, dtype=FP32) for seed in range(3)]
    inputs = [given(*[SIDE] * 4, dtype=FP32) for _ in arrays]
    run = partial(stateful.run, device, module_of(inputs, [form(*inputs)], {}), arrays, [])

    (fused, [result], _), (unfused, [answer], _) = run(), run(precision=Precision.STRICT)

    assert is_fused(fused) and not is_fused(unfused)
    np.testing.assert_allclose(result, answer, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_a_near_miss_is_left_alone(form):
    inputs = [given(*[SIDE] * 4, dtype=FP32) for _ in range(3)]

    assert not is_fused(plan(inputs, [form(*inputs)]))


@pytest.mark.parametrize("kept", ["scores", "weights", "a function of the weights"])
def test_scores_and_weights_that_have_other_readers_are_left_alone(kept):
    q, k, v = inputs = operands(64, 64)
    scores = product(by_head(q, 4), flipped(by_head(k, 4)))
    weights = softmax(scores)
    result = product(weights, by_head(v, 4))

    assert is_fused(plan(inputs, [result]))
    assert not is_fused(
        plan(inputs, [result, {"scores": scores, "weights": weights}.get(kept, times(weights, 2))])
    )


@pytest.mark.parametrize(
    ("given_as", "returned_as", "levels"),
    [
        (FP16, FP16, {Precision.DEFAULT, Precision.FAST}),
        (FP16, FP32, {Precision.FAST}),
        (FP32, FP16, {Precision.FAST}),
        (BF16, BF16, set()),
    ],
    ids=["fp16", "widened", "narrowed", "bf16"],
)
def test_the_precision_level_decides_what_meets_fp16_matrices(given_as, returned_as, levels):
    inputs = operands(64, 64, dtype=given_as)
    result = build.cast(exported(*(build.cast(x, FP32) for x in inputs)), returned_as)

    assert {level for level in Precision if is_fused(plan(inputs, [result], precision=level))} == levels


def test_what_no_kernel_suits_is_left_alone():
    many, few, mask = operands(64, 64), operands(1, 64), given(1, 1, 1, 64, dtype=FP32)
    minimal = replace(HOPPER, **MINIMAL)

    assert not is_fused(plan(many, [exported(*many)], minimal))
    assert is_fused(plan(few, [exported(*few)], minimal))
    assert not is_fused(plan([*few, mask], [exported(*few, lambda x: build.add(x, mask))], minimal))


def test_the_heads_of_a_group_are_rows_over_the_same_keys():
    inputs = operands(1, 512, heads=9, groups=3)

    [dispatch] = plan(inputs, [exported(*inputs)]).dispatches

    assert "3 x Q3 K512 D64" in dispatch.detail


@pytest.mark.parametrize("target", [HOPPER, SUBGROUPS_ONLY], ids=["workgroups", "subgroups"])
@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 512, 64), (128, 128, 32), (1500, 1500, 72)])
@pytest.mark.parametrize("masked", [False, True])
def test_it_is_one_valid_kernel_without_scratch(request, target, queries, keys, depth, masked):
    q, k, v = (given(2, *sizes, depth, dtype=FP16) for sizes in ((queries, 4), (keys, 2), (keys, 2)))
    padding, keep = given(2, 1, 1, keys, dtype=FP32), given(1, 1, queries, keys, dtype=BOOLEAN)

    def adjust(x):
        return node("SELECT", keep, build.add(x, padding), number(-np.inf, x)) if masked else x

    program = plan([q, k, v, padding, keep], [exported(q, k, v, adjust)], target, batch=3)

    kind = "stream" if queries == 1 else "workgroup" if target.workgroup_shapes else "subgroup"
    assert [dispatch.path for dispatch in program.dispatches] == [f"{kind}-attention"]
    assert not any(program.scratch_sizes)
    request.getfixturevalue("validate_matrices")(*program.kernels)


@pytest.mark.parametrize(
    ("queries", "target", "schedule", "reason"),
    [
        (3, HOPPER, StreamSchedule(128, 8, 2, 4), "must divide 3"),
        (3, HOPPER, StreamSchedule(48, 8, 1, 4), "must fill subgroups"),
        (3, replace(HOPPER, shuffles=False), StreamSchedule(32, 8, 1, 4), "cannot exchange"),
        (3, HOPPER, StreamSchedule(1024, 1, 1, 1), "would share"),
        (64, SUBGROUPS_ONLY, SubgroupSchedule(48, HOPPER.matrix_shapes[0], 32), "whole subgroups"),
        (64, SUBGROUPS_ONLY, SubgroupSchedule(64, HOPPER.matrix_shapes[0], 24), "whole matrices"),
        (64, SUBGROUPS_ONLY, SubgroupSchedule(64, MatrixShape("fp16", 8, 8, 8), 32), "cannot multiply"),
        (64, HOPPER, WorkgroupSchedule(96, 64, 64), "no matrices for 96"),
        (64, HOPPER, WorkgroupSchedule(128, 16, 64), "multiples of"),
    ],
)
def test_an_illegal_schedule_is_refused(queries, target, schedule, reason):
    inputs = operands(queries, 64)

    with pytest.raises(IllegalScheduleError, match=reason):
        plan(inputs, [exported(*inputs)], target, schedules=(schedule,))


@pytest.mark.parametrize("scale", [1, 1e5, 1e-8])
def test_constant_values_go_to_fp16_only_if_they_fit(scale):
    q, k = (given(1, 2, 32, 16, dtype=FP32) for _ in range(2))
    values = constant(random(*k.shape, dtype=FP32) * scale, FP32)

    assert is_fused(plan([q, k], [attend(q, k, values)], precision=Precision.FAST)) == (scale == 1)


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_cast_that_could_make_a_mask_infinite_keeps_the_scores(factor):
    inputs = [given(1, 2, 32, 16, dtype=FP16) for _ in range(3)]

    def masked(x):
        x = build.add(build.cast(x, FP32), bias(1, 1, 1, 32))
        return build.cast(x if factor == 1 else times(x, factor), FP16)

    assert not is_fused(plan(inputs, [attend(*inputs, masked, guarded_softmax)]))


def test_one_query_too_wide_for_shared_memory_stays_unfused():
    q, k, v = (given(1, 1, length, 4096, dtype=FP16) for length in (1, 8, 8))

    assert not is_fused(plan([q, k, v], [attend(q, k, v)], replace(SUBGROUPS_ONLY, max_shared_bytes=16384)))
