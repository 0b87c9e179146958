"""What the server asks of the runtime besides running models."""

import numpy as np
import pytest

from tests.support.tensor_shader import shifting_shader
from tests.support.workloads import (
    TENSOR,
    adder,
    doubler,
    graph_code,
    load,
    reverser,
    reversing_code,
    sandwich,
    spirv,
)
from vgfserve.runtime import (
    Access,
    CompiledExecution,
    InvalidWorkloadError,
    LimitExceededError,
    Limits,
    MissingModuleError,
    Requirements,
    ResourceDescription,
    Session,
    UnsupportedError,
    Workload,
    WorkloadError,
)
from vgfserve.runtime.hosting import check_without_shapes, is_batchable, trial_workload
from vgfserve.vgf import DescriptorType, Format, VgfBuilder

DOUBLE = graph_code([-1])
REVERSE = reversing_code(4)


def graph(code=DOUBLE, x=(np.int32, [-1]), y=(np.int32, [-1])):
    builder = VgfBuilder()
    source, target = builder.input("x", *x, **TENSOR), builder.output("y", *y, **TENSOR)
    builder.graph("double", code, inputs=[source], outputs=[target])
    return builder


def shader(code=REVERSE, *, y=(4,), binding=1, dispatch=1, element=np.int32, **options):
    builder = VgfBuilder()
    source, target = builder.input("x", element, [-1], **options), builder.output("y", element, y, **options)
    builder.shader("reverse", code, inputs=[source], outputs={(0, binding): target}, dispatch=[dispatch])
    return builder


def with_unwritten_output():
    builder = graph()
    builder.output("z", np.int32, [4])
    return builder


def with_static_graph_that_lacks_its_constant():
    builder = graph()
    source, target = builder.input("a", np.int32, [4], **TENSOR), builder.output("b", np.int32, [4], **TENSOR)
    builder.graph("add", graph_code([4]), inputs=[source], outputs=[target])
    return builder


def with_inputs(*inputs):
    builder = graph()
    for name, (element, shape, options) in zip("ab", inputs, strict=False):
        builder.input(name, element, shape, **options)
    return builder


IMAGE = {"descriptor_type": DescriptorType.STORAGE_IMAGE}
FAULTS = {
    "cut graph": (graph(DOUBLE[: len(DOUBLE) // 8 * 4]), InvalidWorkloadError, "graph 'double'"),
    "graph type": (graph(x=(np.float32, [-1])), InvalidWorkloadError, r"x is a tensor of float32\[-1\]"),
    "input rank": (graph(x=(np.int32, [-1, 2])), InvalidWorkloadError, r"x is a tensor of int32\[-1, 2\]"),
    "output rank": (graph(y=(np.int32, [-1, 2])), InvalidWorkloadError, r"y is a tensor of int32\[-1, 2\]"),
    "constant": (with_static_graph_that_lacks_its_constant(), InvalidWorkloadError, "graph 'add'.*constant"),
    "placeholder": (graph(None), MissingModuleError, "placeholder"),
    "unwritten": (with_unwritten_output(), InvalidWorkloadError, "nothing writes the output 'z'"),
    "cut shader": (shader(REVERSE[:40]), InvalidWorkloadError, "shader 'reverse'"),
    "binding": (shader(binding=2), InvalidWorkloadError, "binding 1, where the workload has no resource"),
    "dispatch": (shader(dispatch=2**32 - 1), UnsupportedError, "workgroups"),
    "shader output": (shader(y=[-1]), UnsupportedError, "no graph determines its shape"),
    "shader tensor": (shader(shifting_shader(), element=np.int8, **TENSOR), InvalidWorkloadError, "int8"),
    "huge output": (shader(y=[1 << 40]), UnsupportedError, "limit on one buffer"),
    "shared inputs": (
        with_inputs(*[(np.int32, [4], {"alias_group": 0})] * 2),
        UnsupportedError,
        "two inputs share",
    ),
    "wide image": (
        with_inputs((Format.of("R8_UNORM"), [1, 1, 1 << 20, 1], IMAGE)),
        UnsupportedError,
        "limit on width",
    ),
}


@pytest.mark.parametrize(("builder", "error", "words"), FAULTS.values(), ids=FAULTS)
def test_a_dynamic_model_that_no_shape_can_run_is_refused_without_one(context, builder, error, words):
    workload = load(builder)
    shapes = {each.name: [4 if size < 0 else size for size in each.shape] for each in workload.inputs}
    with CompiledExecution(context, workload) as compiled, Session(context, compiled) as session:
        with pytest.raises(error, match=words):
            check_without_shapes(compiled)
        with pytest.raises(WorkloadError):
            session.stage(1, shapes)


def test_bound_modules_and_source_text_are_checked(context, glslang):
    with (
        CompiledExecution(context, load(graph(None)), {"double": spirv(b"not SPIR-V..")}) as compiled,
        pytest.raises(InvalidWorkloadError, match="graph 'double'"),
    ):
        check_without_shapes(compiled)
    with (
        CompiledExecution(context, load(shader("#version 450\nvoid main() { oops; }"))) as compiled,
        pytest.raises(InvalidWorkloadError, match="oops"),
    ):
        check_without_shapes(compiled)


@pytest.mark.parametrize(
    "builder",
    [graph(), graph(y=(np.int32, [4])), shader(), shader(shifting_shader(), element=np.uint32, **TENSOR)],
    ids=["graph", "graph with a static output", "shader", "shader over tensors"],
)
def test_a_sound_dynamic_model_passes_and_nothing_is_built(context, builder):
    with CompiledExecution(context, load(builder)) as compiled:
        before = context.object_count
        check_without_shapes(compiled)
        assert (context.object_count, compiled.device_bytes) == (before, 0)
        assert compiled.compile(1, {"x": [4]}).output_shapes == {"y": (4,)}


@pytest.mark.parametrize("limits", [Limits(max_operators=0), Limits(max_device_bytes=8)])
def test_limits_that_no_shape_can_meet_are_found(context, limits):
    with CompiledExecution(context, doubler(), limits=limits) as compiled, pytest.raises(LimitExceededError):
        check_without_shapes(compiled)


def test_a_back_end_without_dynamic_shapes_says_so(graph_context):
    with (
        CompiledExecution(graph_context, doubler()) as compiled,
        pytest.raises(UnsupportedError, match="only the compute back end"),
    ):
        check_without_shapes(compiled)


def test_whether_a_model_is_batched_is_known_without_a_device(any_context):
    in_place = adder(x={"alias_group": 0}, y={"alias_group": 0})
    answers = []
    for workload in (adder(), doubler(), in_place, sandwich()):
        answers.append(is_batchable(workload, any_context.backend))
        with CompiledExecution(any_context, workload) as compiled:
            assert compiled.batchable == answers[-1]
    assert answers == [any_context.backend == "compute"] * 2 + [False] * 2


def test_a_trial_runs_one_workgroup_of_each_shader(context):
    buffer = Requirements.buffer(np.int32, [8])
    resources = [
        ResourceDescription("x", 0, 0, Access.READ, buffer),
        ResourceDescription("y", 0, 1, Access.WRITE, buffer),
    ]
    for workload in (
        reverser(8),
        Workload.from_compute_shader(spirv(reversing_code(8)), resources, [2, 1, 1]),
    ):
        with Session(context, trial_workload(workload)) as session:
            assert session.run({"x": np.arange(8, dtype="i4")})["y"].tolist() == [7, 6, 5, 4, 0, 0, 0, 0]
        assert workload.executable(0).dispatch == (2, 1, 1)


def test_a_trial_keeps_its_graphs_and_their_constants(context):
    with Session(context, trial_workload(sandwich(8))) as session:
        assert session.run({"x": np.zeros(8, "i4")})["y"].tolist() == [0, -1, -2, -3, -7, -7, -7, -7]
