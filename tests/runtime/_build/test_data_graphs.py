"""Standalone graphs on both back ends, and what is particular to the data-graph one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.workloads import adder, bind_all, doubler, graph_code, spirv
from vgfserve.runtime import (
    Access,
    BufferBinding,
    Context,
    GraphConstant,
    InvalidWorkloadError,
    MissingModuleError,
    Requirements,
    ResourceDescription,
    Session,
    TensorBinding,
    UnsupportedError,
    UsageError,
    Workload,
)

X = np.int32([1, 2, 3, 4])
FOUR = Requirements.tensor(np.int32, [4])
TENSORS = [
    ResourceDescription("x", 0, 0, Access.READ, FOUR),
    ResourceDescription("y", 0, 1, Access.WRITE, FOUR),
]


@pytest.mark.parametrize(
    "constant",
    [
        GraphConstant(0, np.int32([10, 20, 30, 40])),
        GraphConstant(0, np.array([40, 30, 20, 10], ">i4")[::-1]),
        GraphConstant(0, np.int32([0, 5, 0, 7]), sparsity_dimension=0),
    ],
    ids=["plain", "reversed and big-endian", "2:4 sparse"],
)
def test_a_standalone_graph_with_a_constant(any_context, run, constant):
    workload = Workload.from_data_graph(spirv(graph_code([4])), TENSORS, [constant])
    assert np.array_equal(run(any_context, workload, x=X), X + constant.value)


def test_a_graph_without_a_module_waits_for_one(any_context):
    with Session(any_context, Workload.from_data_graph(None, TENSORS, [GraphConstant(0, X)])) as session:
        with pytest.raises(MissingModuleError, match="placeholder"):
            session.configure()
        session.bind_module(0, spirv(graph_code([4])))
        assert session.run({"x": X})["y"].tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize(
    ("shape", "resources", "constants", "words"),
    [
        ([4], TENSORS[:1], [GraphConstant(0, X)], "binding 1, where the workload has no resource"),
        ([4], TENSORS, [], "constant"),
        ([8], TENSORS, [GraphConstant(0, np.zeros(8, "i4"))], r"\[8\]"),
    ],
)
def test_a_graph_must_fit_its_description(context, shape, resources, constants, words):
    workload = Workload.from_data_graph(spirv(graph_code(shape)), resources, constants)
    with Session(context, workload) as session, pytest.raises(InvalidWorkloadError, match=words):
        session.configure()


def test_the_driver_gets_one_pipeline_and_a_session_for_each_execution(graph_context, device_calls):
    with Session(graph_context, adder()) as session:
        executions = [session.stage(), session.stage()]
    assert [step.path for step in executions[0].plan.steps] == ["data-graph"]
    kinds = ("CreateDataGraphPipelines", "CreateDataGraphPipelineSession", "DestroyDataGraphPipelineSession")
    assert [len(device_calls[f"vk{kind}ARM"]) for kind in kinds] == [1, 2, 2]
    assert not device_calls["vkCreateComputePipelines"]


def test_the_callers_own_tensors(graph_context):
    with Session(graph_context, adder()) as session:
        bindings, allocations = bind_all(session)
        with pytest.raises(UsageError, match="or a TensorBinding, not a BufferBinding"):
            bindings.bind_tensor("x", BufferBinding(allocations["x"].handle))
        for name, allocation in allocations.items():
            bindings.bind_tensor(name, TensorBinding(allocation.handle))
        allocations["x"].write(X)
        session.prepare(bindings).run()
        assert allocations["y"].read().tolist() == [11, 22, 33, 44]


def test_a_wrapped_device_runs_graphs_if_it_is_asked_to(graph_context):
    handles, features = vars(graph_context.handles), graph_context.features
    with Context.wrap(**handles, features=features, backend="data-graph") as context:
        assert context.backend == "data-graph"
        assert Session(context, adder()).run({"x": X})["y"].tolist() == [11, 22, 33, 44]
    with Context.wrap(**handles, features=features) as context:
        assert context.backend == "compute"


def test_a_batch_runs_row_by_row(graph_context):
    with Session(graph_context, adder()) as session:
        assert session.run({"x": np.stack([X, -X])})["y"].tolist() == [[11, 22, 33, 44], [9, 18, 27, 36]]


def test_dynamic_shapes_are_sent_to_the_other_back_end(graph_context):
    with (
        Session(graph_context, doubler()) as session,
        pytest.raises(UnsupportedError, match="only the compute"),
    ):
        session.run({"x": X})


def test_a_process_ends_cleanly_with_its_context_still_open(graph_context):
    script = """if True:
        from tests.support.workloads import adder
        from vgfserve.runtime import Context, Session
        with Session(Context.create(backend="data-graph"), adder()) as session:
            execution = session.stage()
            execution.run()
            kept = execution.outputs["y"]
        print(kept)"""
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "[[10 20 30 40]]\n"
