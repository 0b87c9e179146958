import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.support.tosa import Graph, convert, tensor
from vgfserve.runtime import (
    CompiledExecution,
    Context,
    InvalidInputError,
    InvalidWorkloadError,
    Session,
    Workload,
)
from vgfserve.runtime.hosting import check_without_shapes

WEIGHTS = s.integers((4, 3, 2, 2))


def convolution_of_any_size():
    graph = Graph()
    return graph, s.convolution(graph, graph.input((-1, -1, -1, 2), "i8"), WEIGHTS)


@pytest.mark.parametrize(
    "write", [assemble, lambda graph, y: convert(graph.mlir(y))], ids=["own", "converter"]
)
def test_shapes_follow_the_request(device, write):
    with Session(device.context, Workload.from_vgf(write(*convolution_of_any_size()))) as session:
        for shape in (1, 3, 2, 2), (2, 7, 5, 2), (1, 3, 2, 2):
            x = s.integers(shape)
            np.testing.assert_array_equal(session.run({"input_0": x})["output_0"], s.convolved(x, WEIGHTS))

        x = s.integers((2, 1, 4, 4, 2))  # one more axis is a batch
        expected = [s.convolved(request, WEIGHTS) for request in x]
        np.testing.assert_array_equal(session.run({"input_0": x})["output_0"], expected)


def test_an_output_that_is_an_input_takes_its_shape(device):
    graph = Graph()
    x = graph.input((-1, 3), "i32")
    vgf = convert(graph.mlir(x, graph.op("abs", [x], x.type)))
    values = s.integers((5, 3), np.int32)

    np.testing.assert_array_equal(device.run(vgf, values), [values, abs(values)])


def test_a_size_of_minus_one_takes_what_is_left(device):
    graph = Graph()
    pairs = graph.op("reshape", [graph.input((-1,), "i32"), graph.shape([-1, 2])], ((-1, 2), "i32"))
    vgf = assemble(
        graph, graph.op("slice", [pairs, graph.shape([1, 1]), graph.shape([-1, 1])], ((-1, 1), "i32"))
    )

    assert device.run(vgf, np.arange(8, dtype=np.int32))[0].tolist() == [[3], [5], [7]]
    with pytest.raises(InvalidInputError, match=r"RESHAPE.*7 elements"):
        device.run(vgf, np.arange(7, dtype=np.int32))


def test_shapes_that_do_not_fit_are_the_fault_of_the_request(device):
    with Session(device.context, Workload.from_vgf(assemble(*convolution_of_any_size()))) as session:
        with pytest.raises(InvalidInputError, match=r"CONV2D\(int8\[1, 2, 4, 2\].*does not fit"):
            session.run({"input_0": s.integers((1, 2, 4, 2))})

        assert session.run({"input_0": s.integers((1, 4, 4, 2))})["output_0"].shape == (1, 2, 3, 4)


def test_only_the_most_recent_shapes_are_kept(device):
    graph = Graph()
    x = graph.input((-1,), "i32")
    workload = Workload.from_vgf(assemble(graph, graph.op("abs", [x], x.type)))
    with CompiledExecution(device.context, workload, max_shapes=3) as compiled:
        counts = []
        for size in 1, 2, 3, 1, 4, 5:
            compiled.compile(1, {"input_0": [size]})
            counts.append(device.context.object_count)

        assert [size for size in range(1, 6) if compiled.is_compiled(1, {"input_0": [size]})] == [1, 4, 5]
        assert counts[0] < counts[2] == counts[-1]


def with_only_a_rank(kind):
    return tensor([-1] * len(kind.shape), kind.element)


def test_a_constant_may_have_its_shape_only_in_the_resource_table(device):
    vgf, x = assemble(*convolution_of_any_size(), constant_type=with_only_a_rank), s.integers((1, 5, 4, 2))

    np.testing.assert_array_equal(device.run(vgf, x)[0], s.convolved(x, WEIGHTS))


def test_such_shapes_are_in_the_cache_key(tmp_path):
    x = np.zeros((2, 2), np.int32)
    for offsets in np.int32([[1, 2]]), np.int32([[1], [2]]):  # the same SPIR-V, and the same bytes
        graph = Graph()
        source = graph.input(x.shape, "i32")
        y = graph.op("add", [source, graph.constant(offsets)], source.type)
        workload = Workload.from_vgf(assemble(graph, y, constant_type=with_only_a_rank))
        with Context.create(backend="compute", cache_dir=tmp_path) as context:
            got = Session(context, workload).run({"input_0": x})["output_0"]

        np.testing.assert_array_equal(got, x + offsets)


def test_a_constant_whose_two_ranks_differ_is_refused(device):
    vgf = assemble(*convolution_of_any_size(), constant_type=lambda kind: tensor([-1] * 2, kind.element))

    with pytest.raises(
        InvalidWorkloadError, match=r"constant 0 has rank 2 in the graph, but the shape \[1\]"
    ):
        device.run(vgf, s.integers((1, 5, 4, 2)))


def test_the_sizes_that_a_dynamic_model_fixes_are_checked_before_any_request(device):
    graph = Graph()
    vgf = assemble(graph, s.convolution(graph, graph.input((-1, -1, -1, 3), "i8"), WEIGHTS))

    with device.compiled(vgf) as compiled, pytest.raises(InvalidWorkloadError, match="differ in channels"):
        check_without_shapes(compiled)
