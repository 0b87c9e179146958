"""The instructions of Arm.MotionEngine.100, against NumPy. Arm's emulation layer checks that reference."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import OTHER_DEVICES
from tests.compiler.motion import SPIRAL, Search, every_answer, every_result
from tests.compiler.programs import compile_vgf, read_module
from tests.compiler.targets import HOPPER
from tests.support.devices import graph_context  # noqa: F401 (a fixture)
from tests.support.tosa import Graph
from vgfserve.compiler import Budget, BudgetExceededError, InvalidGraphError
from vgfserve.runtime import Session, Workload

ANY, TWO_LEVELS, EXTREMES = range(256), (0, 1), (0, 127, 128, 255)
# The search, the two images' shapes, and their pixels' values. With few values, many costs tie.
CASES = {
    "raster ties": (
        Search((2, 1), (3, 4), window_offsets=(2, 1), padding=(1, 0)),
        (2, 2, 5, 7),
        (2, 2, 5, 7),
        TWO_LEVELS,
    ),
    "spiral ties": (
        Search((2, 3), (7, 7), window_offsets=(3, 3), search_pattern=SPIRAL),
        (1, 2, 12, 16),
        (1, 2, 12, 16),
        TWO_LEVELS,
    ),
    "strides, and windows that leave a smaller image": (
        Search((5, 7), (4, 3), (2, 3), (3, 2), (-1, 4), (4, 2)),
        (1, 2, 9, 11),
        (1, 2, 6, 5),
        ANY,
    ),
    "a spiral off centre, whose radius overrides its window": (
        Search((1, 2), (1, 2), (3, 1), (1, 2), (2, 5), (0, 3), SPIRAL),
        (1, 1, 7, 6),
        (1, 1, 9, 8),
        EXTREMES,
    ),
    "costs that wrap, in a search that threads share": (
        Search((19, 37), (3, 5), (19, 9), window_offsets=(1, 2), padding=(0, 0)),
        (1, 1, 20, 45),
        (1, 1, 20, 45),
        (0, 255),
    ),
}


def images(levels, *shapes, seed=0):
    random = np.random.default_rng(seed)
    return [random.choice(levels, shape).astype(np.uint8).view(np.int8) for shape in shapes]


def assert_equal(results, expected):
    for result, answer in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, answer, strict=True)


def search_vgf(search, shape, other_shape=None):
    graph = Graph()
    inputs = graph.input(shape, "i8"), graph.input(other_shape or shape, "i8")
    return assemble(graph, *search.min_sad_cost(graph, *inputs))


@pytest.mark.parametrize("name", CASES)
def test_arms_layer_agrees_with_the_reference(graph_context, name):  # noqa: F811
    search, *shapes, levels = CASES[name]
    template, searched = images(levels, *shapes)

    with Session(graph_context, Workload.from_vgf(every_result(search, *shapes))) as session:
        results = session.run({"input_0": template, "input_1": searched}, timeout=120)

    assert_equal(results.values(), every_answer(search, template, searched))


@pytest.mark.parametrize("name", CASES)
def test_every_instruction(device, name):
    search, *shapes, levels = CASES[name]
    arrays = images(levels, *shapes)

    assert_equal(device.run(every_result(search, *shapes), *arrays), every_answer(search, *arrays))


@pytest.mark.parametrize(("name", "limits"), list(zip(CASES, OTHER_DEVICES, strict=True)))
def test_a_batch_on_another_device(device, validate, name, limits):
    search, *shapes, levels = CASES[name]
    arrays = images(levels, *((3, *shape) for shape in shapes), seed=1)
    vgf = every_result(search, *shapes)

    with device.compiled(vgf, limits) as compiled, Session(device.context, compiled) as session:
        execution = session.stage(3)
        execution.inputs["input_0"][...], execution.inputs["input_1"][...] = arrays
        execution.run(timeout=120)
        for i, request in enumerate(zip(*arrays, strict=True)):
            assert_equal([y[i] for y in execution.outputs.values()], every_answer(search, *request))
    for kernel in compile_vgf(vgf, replace(device.target, **limits), batch=3).kernels:
        validate(kernel)


def test_a_moved_image_gives_its_move(device):
    """By hand: x comes before y, and both count window strides."""
    search = Search((4, 4), (5, 5), (4, 4), (1, 2), (2, 2), (0, 0))
    [template] = images(ANY, (1, 1, 12, 12))
    moved = np.roll(template, (-1, 4), (2, 3))

    vectors, costs = device.run(search_vgf(search, template.shape), template, moved)

    assert (vectors[0, 0, 1, 2:4].tolist(), costs[0, 0, 1, 1]) == ([2, -1], 0)


@pytest.mark.parametrize(
    "search",
    [
        Search((16, 16), (65, 65), (16, 16), window_offsets=(32, 32), search_pattern=SPIRAL),
        Search((1, 1), (300, 300), (16, 16), window_offsets=(290, 150), padding=(0, 0)),  # vectors wrap
        Search((256, 256), (2, 2), (16, 16), padding=(240, 230)),
    ],
    ids=["window", "wider window", "block"],
)
def test_searches_beyond_llvmpipes_loop_budget(device, search):
    arrays = images(ANY, (1, 1, 16, 32), (1, 1, 20, 40))

    results = device.run(search_vgf(search, *(x.shape for x in arrays)), *arrays)

    assert_equal(results, search.best(*arrays))


@pytest.mark.parametrize("fuse", [True, False])
def test_among_tosa_operators_with_a_constant_image(device, fuse):
    search, graph = Search(search_pattern=SPIRAL), Graph()
    x, background = images(EXTREMES, (1, 5, 6, 2), (1, 2, 5, 6))
    planes = s.transpose(graph, graph.input(x.shape, "i8"), 0, 3, 1, 2)
    vectors, _ = search.min_sad_cost(graph, planes, graph.constant(background))
    costs = search.raw_sad(graph, graph.constant(np.full_like(background, -3)), planes)
    outputs = graph.op("abs", [vectors], vectors.type), s.reduction(graph, "reduce_max", costs, 1)

    results = device.run(assemble(graph, *outputs), x, fuse=fuse)

    x = x.transpose(0, 3, 1, 2)
    worst = search.raw(np.full_like(background, -3), x).max(1, keepdims=True)
    assert_equal(results, [abs(search.best(x, background)[0]), worst.astype(np.int16)])


def test_dynamic_shapes(device):
    search = Search(input_strides=(2, 2))
    vgf = every_result(search, (-1,) * 4, (-1,) * 4)

    with device.compiled(vgf) as compiled, Session(device.context, compiled) as session:
        for shape in (1, 1, 2, 3), (2, 1, 5, 4):
            template, searched = images(ANY, shape, shape)
            results = session.run({"input_0": template, "input_1": searched})
            assert_equal(results.values(), every_answer(search, template, searched))


def test_vectors_and_costs_come_from_one_search_that_stores_only_the_best():
    search, shape = Search((5, 5), (17, 17), window_offsets=(8, 8)), (1, 1, 540, 960)

    program = compile_vgf(search_vgf(search, shape), HOPPER)

    assert [dispatch.path for dispatch in program.dispatches] == ["window", "map"]
    assert sum(program.scratch_sizes) <= 8 * 540 * 960


SHAPE = 1, 1, 4, 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel_sizes": (3, 0)}, r"'kernel_sizes' is \[3, 0\], but may not be below 1"),
        ({"kernel_sizes": (257, 256)}, "a block may have at most 65536 pixels"),
        ({"search_window_sizes": (0, 3)}, "'search_window_sizes' is .* may not be below 1"),
        ({"search_window_sizes": (513, 512)}, "at most 262144 positions"),
        ({"input_strides": (0, 1)}, "'input_strides' is .* may not be below 1"),
        ({"window_strides": (1, 0)}, "'window_strides' is .* may not be below 1"),
        ({"window_strides": (1, 2**29)}, "the search reaches further than"),
        ({"window_offsets": (-(2**31), 0)}, "the search reaches further than"),
        ({"window_offsets": (1,)}, "'window_offsets' has 1 values, not 2"),
        ({"window_offsets": (-1, 1), "search_pattern": SPIRAL}, "a spiral's radius.* may not be negative"),
        ({"window_offsets": (256, 1), "search_pattern": SPIRAL}, "at most 262144 positions"),
        ({"padding": (1, 1, 1, 1)}, "'padding' has 4 values, not 2"),
        ({"padding": (-1, 0)}, "'padding' is .* may not be below 0"),
        ({"padding": (2**31 - 1, 0)}, "the padding is too large"),
        ({"search_pattern": 2}, "2 is not a value of 'search_pattern'"),
    ],
)
@pytest.mark.parametrize("shape", [SHAPE, (-1,) * 4], ids=["static", "dynamic"])
def test_bad_attributes_are_refused_as_the_graph_is_read(shape, changes, message):
    graph = Graph()
    x = graph.input(shape, "i8")
    vectors = graph.op("min_sad", [x, x], ((-1,) * 4, "i8"), **asdict(Search()) | changes)

    with pytest.raises(InvalidGraphError, match=f"MIN_SAD.*{message}"):
        read_module(assemble(graph, vectors))


@pytest.mark.parametrize(
    ("name", "second", "results", "message"),
    [
        ("min_sad", ((4, 4), "i8"), ((1, 1, 2, 4), "i8"), "an operand has rank 2, not 4"),
        ("min_sad", ((1, 2, 4, 4), "i8"), ((1, 1, 2, 4), "i8"), "differ in batch or channels"),
        ("min_sad", (SHAPE, "i8"), ((1, 1, 2, 2), "i8"), r"the shape is \[1, 1, 2, 4\], but is declared"),
        ("min_sad", (SHAPE, "i16"), ((1, 1, 2, 4), "i8"), "the motion engine does not define"),
        ("raw_sad", (SHAPE, "i8"), ((1, 9, 2, 2), "i32"), "does not define .* a result of int32"),
        ("min_sad_cost", (SHAPE, "i8"), [((1, 1, 2, 4), "i8"), ((1, 1, 2, 2), "i8")], "then int16 costs"),
    ],
)
def test_bad_tensors_are_refused(name, second, results, message):
    graph = Graph()
    inputs = [graph.input(SHAPE, "i8"), graph.input(*second)]
    y = graph.op(name, inputs, results, **asdict(Search(input_strides=(2, 2))))

    with pytest.raises(InvalidGraphError, match=message):
        read_module(assemble(graph, *y if isinstance(y, list) else [y]))


def test_an_image_without_a_block_is_refused():
    module = read_module(search_vgf(Search(input_strides=(1, 5)), (-1,) * 4))

    with pytest.raises(InvalidGraphError, match="'input_strides' may not exceed the first image's"):
        module.output_shapes([SHAPE, SHAPE])


def test_the_budget_covers_the_candidates_of_all_searches():
    graph = Graph()
    x = graph.input((1, 1, 1, 1), "i8")
    searches = [Search(search_window_sizes=(512, 512), padding=(i, 0)) for i in range(2)]
    vgf = assemble(graph, *(search.min_sad(graph, x, x) for search in searches))

    with pytest.raises(BudgetExceededError, match="listing the candidates of MIN_SAD"):
        compile_vgf(vgf, budget=Budget(max_bytes=3 << 20))
