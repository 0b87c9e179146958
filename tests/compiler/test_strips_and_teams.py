"""Windows whose threads take strips of pixels, and teams that combine their results by shuffles."""

from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import DOT_PRODUCTS, MINIMAL
from tests.compiler.programs import compile_vgf, read_module
from tests.compiler.targets import HOPPER
from tests.support.tosa import DTYPES, Graph
from vgfserve.compiler import Options, list_schedules
from vgfserve.compiler.schedule.schedules import RowSchedule, WindowSchedule


def depthwise(element, size, channels, taps, stride):
    """A VGF, its input and its result."""
    x, graph = s.integers((2, *size, channels), DTYPES[element], 5), Graph()
    weights = s.integers((taps, taps, channels, 1), DTYPES[element], 5, seed=1)
    padded = np.pad(x.astype(np.int32), [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nhwcij,ijc->nhwc", patches, weights[..., 0].astype(np.int32))
    result, sums = ("i32", "i32") if element == "i8" else (element, "f32")
    zero = graph.constant([0], element)
    operands = [
        graph.input(x.shape, element),
        graph.constant(weights),
        graph.constant([0], result),
        zero,
        zero,
    ]
    window = {"pad": [taps // 2] * 4, "stride": [stride] * 2, "dilation": [1, 1], "acc_type": sums}
    return (
        assemble(graph, graph.op("depthwise_conv2d", operands, (expected.shape, result), **window)),
        x,
        expected,
    )


@pytest.mark.parametrize(
    ("element", "channels", "taps", "stride", "schedule", "limits"),
    [
        ("f16", 16, 3, 1, WindowSchedule(8, 32, 9, columns=4), {}),
        ("f16", 24, 7, 1, WindowSchedule(4, 64, 7, columns=7, preloaded=7), {}),
        ("f32", 8, 5, 2, WindowSchedule(4, 32, 5, columns=2), {}),
        ("i8", 16, 3, 2, WindowSchedule(8, 32, 9, columns=4, preloaded=9), DOT_PRODUCTS),
        # Whole subgroups of the last workgroup end before the others preload.
        ("f16", 24, 3, 1, WindowSchedule(4, 64, 3, columns=4, preloaded=3), {}),
        # Here threads share words, so a pixel that two strips both stored could be damaged.
        ("f16", 3, 3, 1, WindowSchedule(1, 32, 3, columns=4), MINIMAL),
    ],
)
def test_strips_need_not_divide_the_image(device, element, channels, taps, stride, schedule, limits):
    vgf, x, expected = depthwise(element, (9, 13), channels, taps, stride)

    np.testing.assert_array_equal(device.run(vgf, x, limits=limits, schedules=(schedule,))[0], expected)


def test_a_large_batch_shares_loads_and_a_small_one_starts_them_early():
    module = read_module(depthwise("f16", (14, 14), 192, 7, 1)[0])
    [small], [large] = (list_schedules(module, [(2, 14, 14, 192)], HOPPER, Options(batch=n)) for n in (1, 32))

    assert (small.chosen.columns, small.chosen.preloaded) == (1, 49)
    assert large.chosen.columns == 14


@pytest.mark.parametrize("shuffles", [False, True])
@pytest.mark.parametrize("subgroup_size", [8, 32, 64])
def test_the_chosen_team_is_legal_on_any_device(shuffles, subgroup_size):
    """`compile_vgf` checks each choice against the device's limits."""
    graph = Graph()
    shapes = (
        (3, 9, 1),
        (1, 50_000, 1),
        (9000, 96, 1),
        (1, 20_000, 32),
        (300, 49, 6),
        (1, 12, 3),
        (2, 64, 9000),
    )
    sums = [s.reduction(graph, "reduce_sum", graph.input(shape, "f16"), 1) for shape in shapes]
    for size, shared in (128, 16384), (1024, 16384), (1024, 49152):
        limits = {"max_workgroup_size": size, "max_shared_bytes": shared, "subgroup_size": subgroup_size}
        program = compile_vgf(assemble(graph, *sums), replace(HOPPER, shuffles=shuffles, **limits))

        assert {kernel.subgroup_size for kernel in program.kernels} - {None} == (
            {subgroup_size} if shuffles else set()
        )


@pytest.mark.parametrize("shape", [(5, 1000, 1), (2, 150, 12)], ids=["along", "across"])
@pytest.mark.parametrize(("subgroups", "teams", "radix"), [(1, 2, 2), (2, 1, 2), (8, 2, 4), (16, 1, 2)])
def test_teams_shuffle_within_subgroups_and_share_memory_between_them(device, shape, subgroups, teams, radix):
    if not device.target.shuffles:
        pytest.skip("the device cannot hold its subgroups at one size")
    size = device.target.subgroup_size
    team = subgroups * size // teams
    is_along = shape[2] == 1
    shuffled = min(team, size if is_along else size // teams)
    schedule = RowSchedule(*((8, 1) if is_along else (1, 4)), team, teams, radix, 2, shuffled)
    x, graph = s.integers(shape, np.float32, 20), Graph()
    source = graph.input(shape, "f32")
    centred = graph.op("sub", [source, s.reduction(graph, "reduce_max", source, 1)], source.type)
    total = graph.op("add", [source, s.reduction(graph, "reduce_sum", centred, 1)], source.type)
    vgf = assemble(graph, total, graph.op("argmax", [source], (shape[::2], "i32"), axis=1))

    sums, positions = device.run(vgf, x, schedules=(schedule, schedule))

    np.testing.assert_array_equal(sums, x + (x - x.max(1, keepdims=True)).sum(1, keepdims=True))
    np.testing.assert_array_equal(positions, x.argmax(1))
