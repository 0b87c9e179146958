"""Any legal schedule can be forced and gives the right answer; an illegal one is refused, with the reason."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import OTHER_DEVICES
from tests.compiler.programs import compile_vgf, read_module
from tests.compiler.random_graphs import SEEDS, random_case
from tests.compiler.signatures import operator_case
from tests.support.tosa import Graph
from vgfserve.compiler import DiskCache, IllegalScheduleError, MatrixShape, Target, list_schedules
from vgfserve.compiler.schedule.schedules import MapSchedule
from vgfserve.compiler.schedule.tilings import Triple

GPU = Target(
    max_workgroup_size=256, packed_dot_product=True, matrix_shapes=(MatrixShape("fp16", 16, 16, 16),)
)


def one_group(path):
    graph = Graph()
    x = graph.input((1, 6, 10, 12), {"dot-product": "i8", "cooperative-matrix": "f16"}.get(path, "f32"))
    match path:
        case "map":
            y = graph.op("abs", [x], x.type)
        case "window":
            y = graph.op("max_pool2d", [x], x.type, kernel=[3, 3], stride=[1, 1], pad=[1] * 4)
        case "reduce":
            y = s.reduction(graph, "reduce_sum", graph.input((1, 6, 40, 12), "f32"), 2)
        case "scatter":
            operands = [
                graph.input(*kind) for kind in (((1, 5, 6), "f32"), ((1, 2), "i32"), ((1, 2, 6), "f32"))
            ]
            y = graph.op("scatter", operands, operands[0].type)
        case _:
            y = s.convolution(graph, x, s.integers((20, 3, 3, 12), x.type.dtype))
    return assemble(graph, y)


def chosen(vgf):
    module = read_module(vgf)
    (schedules,) = list_schedules(module, [port.shape for port in module.inputs], GPU)
    return schedules.chosen


OTHERS = {
    "map": [{"lanes": 2}, {"threads": 64}],
    "window": [
        {"lanes": 2},
        {"threads": 64},
        {"unroll": 3},
        {"columns": 4},
        {"preloaded": 9},
    ],
    "scatter": [{"copy": MapSchedule(1, 32)}, {"overwrite": MapSchedule(1, 32)}],
    "reduce": [{"across": 4}, {"team": 4}, {"teams": 3}, {"radix": 2}, {"unroll": 1}],
    "vector": [{name: 2} for name in ("rows", "columns", "step", "column_threads", "depth_threads")],
    "dot-product": [{"row_threads": 1}, {"depth_threads": 1, "unroll": 2}],
    "cooperative-matrix": [
        {"subgroups": Triple(2, 1, 1)},
        {"subgroups": Triple(1, 1, 2), "fragments": Triple(2, 2, 1)},
    ],
}


@pytest.mark.parametrize("path", OTHERS)
def test_emission_obeys_each_part_of_a_schedule(path):
    vgf = one_group(path)
    schedule, program = chosen(vgf), compile_vgf(vgf, GPU)

    assert schedule.path == program.dispatches[-1].path == path
    assert compile_vgf(vgf, GPU, schedules=(pickle.loads(pickle.dumps(schedule)),)) == program
    for changes in OTHERS[path]:
        forced = compile_vgf(vgf, GPU, schedules=(replace(schedule, **changes),))
        assert forced.kernels != program.kernels, changes


@pytest.mark.parametrize(
    ("path", "changes", "reason"),
    [
        ("map", {"lanes": 7}, "'lanes' must divide 720 elements"),
        ("map", {"threads": 257}, "257 threads; the limit is 256"),
        ("map", {"threads": 0}, "at least 1"),
        ("window", {"lanes": 12}, "at most 8"),
        ("window", {"preloaded": 2}, "'preloaded' must divide"),
        ("window", {"columns": 11}, "'columns' may be at most 10"),
        ("window", {"columns": 2, "lanes": 8}, "must divide the 12 channels"),
        ("reduce", {"shuffled": 2}, "'shuffled' must divide the 1 members"),
        ("scatter", {"overwrite": MapSchedule(4, 32)}, "'lanes' must divide 6 elements"),
        ("reduce", {"along": 2}, "be 1 unless they are neighbours"),
        ("reduce", {"across": 8}, "'across' must divide the 12 rows"),
        ("reduce", {"team": 3}, "powers of two"),
        ("reduce", {"across": 12, "team": 16, "teams": 16}, "share 49152 bytes; the limit is 16384"),
        ("vector", {"columns": 8}, "'columns' must divide the product's 20"),
        ("vector", {"step": 8}, "'step' must divide the 12 channels"),
        ("vector", {"path": "dot-product"}, "needs a VectorSchedule for the path 'vector'"),
        ("dot-product", {"step": 2}, "multiple of 4"),
        ("cooperative-matrix", {"shape": MatrixShape("fp16", 8, 8, 8)}, "cannot multiply"),
        ("cooperative-matrix", {"subgroups": Triple(4, 4, 1)}, "512 threads"),
        ("cooperative-matrix", {"fragments": Triple(8, 8, 8)}, "the limit is 16384"),
    ],
)
def test_an_illegal_schedule_is_refused(path, changes, reason):
    vgf = one_group(path)

    with pytest.raises(IllegalScheduleError, match=rf"^[A-Z].*\] cannot have \w+Schedule\(.*\): .*{reason}"):
        compile_vgf(vgf, GPU, schedules=(replace(chosen(vgf), **changes),))


def test_a_schedule_needs_a_group_of_its_own_kind():
    schedule = MapSchedule(1, 32)

    with pytest.raises(IllegalScheduleError, match="needs a WindowSchedule for the path 'window'"):
        compile_vgf(one_group("window"), GPU, schedules=(schedule,))
    with pytest.raises(IllegalScheduleError, match="2 schedules are forced on 1 groups"):
        compile_vgf(one_group("map"), GPU, schedules=(None, schedule))


def test_the_cache_keeps_forced_schedules_apart(tmp_path):
    vgf, choices = one_group("map"), [(), (MapSchedule(1, 32),), (MapSchedule(2, 32),)]
    expected = [compile_vgf(vgf, schedules=schedules) for schedules in choices]

    assert len({program.kernels for program in expected}) == len(choices)
    for _ in "cold", "warm":
        assert [compile_vgf(vgf, cache=DiskCache(tmp_path), schedules=each) for each in choices] == expected


@pytest.mark.parametrize("name", ["scatter", "max_pool2d", "depthwise_conv2d", "argmax", "resize", "concat"])
def test_operators_are_right_under_any_schedule(device, name):
    case = operator_case(name)

    device.check(case, schedules=device.random_schedules(case.vgf, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_are_right_under_any_schedule(device, seed):
    case, limits = random_case(seed), [{}, OTHER_DEVICES[0]][seed % 2]

    device.check(case, limits=limits, schedules=device.random_schedules(case.vgf, seed, limits))


def test_a_forced_schedule_reaches_the_device(device):
    x, graph = s.integers((60,), np.int32), Graph()
    vgf = assemble(graph, graph.op("abs", [graph.input(x.shape, "i32")], (x.shape, "i32")))
    schedules = (MapSchedule(lanes=3, threads=7),)

    assert device.plan(vgf, schedules=schedules).steps[0].grid == (3, 1, 1)
    np.testing.assert_array_equal(device.run(vgf, x, schedules=schedules)[0], abs(x))
