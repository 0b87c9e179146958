"""Compute modules: languages, placeholders, specialisation, push constants, and pipeline options."""

import struct

import numpy as np
import pytest

from tests.support.workloads import bind_all, load, reverser, reversing_code, spirv
from vgfserve.gpu import api
from vgfserve.gpu.device import temporary
from vgfserve.runtime import (
    Access,
    CompiledExecution,
    Feature,
    InvalidInputError,
    InvalidWorkloadError,
    MissingModuleError,
    ModuleImplementation,
    Requirements,
    ResourceDescription,
    RobustAccess,
    Robustness,
    Session,
    SessionOptions,
    UnsupportedError,
    UsageError,
    Workload,
    supports,
)
from vgfserve.spirv.enums import Op
from vgfserve.spirv.module import Instruction, Module
from vgfserve.vgf import Language, PushConstantRange, VgfBuilder

X = np.int32([1, 2, 3, 4])
FOUR = Requirements.buffer(np.int32, [4])
BUFFERS = [
    ResourceDescription("x", 0, 0, Access.READ, FOUR),
    ResourceDescription("y", 0, 1, Access.WRITE, FOUR),
]
HLSL = """
[[vk::binding(0)]] StructuredBuffer<int> x;
[[vk::binding(1)]] RWStructuredBuffer<int> y;
[numthreads(4, 1, 1)] void twice(uint3 id : SV_DispatchThreadID) { y[id.x] = 2 * x[id.x]; }
"""


def source(value, head="", size="local_size_x = 4"):
    return f"""#version 450
        {head}
        layout({size}) in;
        layout(binding = 0) readonly buffer X {{ int x[]; }};
        layout(binding = 1) writeonly buffer Y {{ int y[]; }};
        void main() {{ uint i = gl_GlobalInvocationID.x; y[i] = {value}; }}"""


def shader(code, resources=BUFFERS, dispatch=(1, 1, 1), ranges=(), **module):
    implementation = ModuleImplementation(Language.GLSL, code, **module)
    return Workload.from_compute_shader(implementation, resources, dispatch, push_constant_ranges=ranges)


def answer(context, workload, push_constants=None, options=None):
    with Session(context, workload, options) as session:
        return session.run({"x": X}, push_constants)["y"].tolist()


@pytest.fixture
def two_pushes(glslang):
    """y = (x + a) * b. "add" takes a at offset 0, and "multiply" takes b at offset 16."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4]), builder.output("y", np.int32, [4])
    between = builder.intermediate(np.int32, [4])
    block = "layout(push_constant) uniform P {{ layout(offset = {}) int value; }};"
    add, multiply = source("x[i] + value", block.format(0)), source("x[i] * value", block.format(16))
    builder.shader("add", add, inputs=[x], outputs=[between], dispatch=[1], push_constants=4)
    ranges = [PushConstantRange(16, 4)]
    builder.shader("multiply", multiply, inputs=[between], outputs=[y], dispatch=[1], push_constants=ranges)
    return load(builder)


def test_spirv(any_context, run):
    workload = Workload.from_compute_shader(spirv(reversing_code(4)), BUFFERS, (1, 1, 1))
    assert run(any_context, workload, x=X).tolist() == [4, 3, 2, 1]


def test_glsl_with_defines(context, glslang):
    assert answer(context, shader(source("x[i] * FACTOR"), defines={"FACTOR": "3"})) == [3, 6, 9, 12]


def test_hlsl_with_its_own_entry_point(context, glslang):
    assert supports(Feature.HLSL_MODULES)
    module = ModuleImplementation(Language.HLSL, HLSL)
    workload = Workload.from_compute_shader(module, BUFFERS, (1, 1, 1), entry_point="twice")
    assert answer(context, workload) == [2, 4, 6, 8]


def test_without_glslang_the_error_says_what_to_install(context, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not any(map(supports, Feature))
    with pytest.raises(UnsupportedError, match="install glslang-tools"):
        answer(context, shader(source("0")))


def test_a_graph_cannot_be_source_text(context):
    workload = Workload.from_data_graph(ModuleImplementation(Language.GLSL, source("0")), BUFFERS)
    with pytest.raises(InvalidWorkloadError, match="must be SPIR-V"):
        answer(context, workload)


def test_explicit_sets_with_gaps_between_them(context, glslang):
    code = source("-x[i]").replace("binding = 0", "set = 3, binding = 7")
    resources = [ResourceDescription("x", 3, 7, Access.READ, FOUR), BUFFERS[1]]
    assert answer(context, shader(code, resources)) == [-1, -2, -3, -4]


def test_the_dispatch_has_three_axes(context, glslang):
    code = source("0", size="local_size_x = 1").replace(
        "y[i] = 0", "y[gl_WorkGroupID.y * 2 + gl_WorkGroupID.z] = 9"
    )
    assert answer(context, shader(code, dispatch=(1, 2, 2))) == [9] * 4


def test_a_placeholder_is_bound_for_each_session(context):
    workload = reverser(placeholder=True)
    for key, factor in ((0, 2), ("reverse", 3), (workload.placeholder_module(0), 4)):
        with Session(context, workload) as session:
            session.bind_module(key, spirv(reversing_code(4, factor)))
            assert session.run({"x": X})["y"].tolist() == (factor * X[::-1]).tolist()


def test_configuring_can_be_retried_once_the_module_is_right(context):
    with Session(context, reverser(placeholder=True)) as session:
        with pytest.raises(MissingModuleError, match="module 'reverse' is a placeholder; bind"):
            session.configure()
        session.bind_module(0, spirv(b"not SPIR-V at all..."))
        with pytest.raises(InvalidWorkloadError, match="not a SPIR-V module"):
            session.configure()
        session.bind_module(0, spirv(reversing_code(4)))
        session.configure()
        with pytest.raises(UsageError, match="already configured"):
            session.bind_module(0, spirv(reversing_code(4)))


def test_only_placeholders_can_be_bound(context):
    with Session(context, reverser()) as session, pytest.raises(InvalidInputError, match="no placeholder"):
        session.bind_module("reverse", spirv(reversing_code(4)))


SPECIALISED = source(
    "negate ? -int(scale * x[i]) : x[i] + offset",
    """layout(constant_id = 1) const bool negate = false;
       layout(constant_id = 2) const float scale = 1;
       layout(constant_id = 3) const int base = 50;
       const int offset = 2 * base;""",
    "local_size_x_id = 0",
)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, [101, 0, 0, 0]),
        ({0: 4, 3: np.int8(-5)}, [-9, -8, -7, -6]),
        ({0: 3, 1: True, 2: 3}, [-3, -6, -9, 0]),  # an int for the float
    ],
)
def test_specialisation_constants(any_context, glslang, values, expected):
    assert answer(any_context, shader(SPECIALISED, specialization=values)) == expected


@pytest.mark.parametrize(
    ("workload", "error", "words"),
    [
        (shader(SPECIALISED, specialization={0: 1 << 20}), UnsupportedError, "has workgroups of"),
        (shader(SPECIALISED, specialization={9: 1}), InvalidWorkloadError, "no specialisation constant 9"),
        (shader(source("nonsense")), InvalidWorkloadError, "does not compile"),
        (shader(source("x[i]"), BUFFERS[:1]), InvalidWorkloadError, "binding 1, where the workload has no"),
        (shader(source("0"), dispatch=(1, 0, 1)), InvalidWorkloadError, "at least 1"),
        (shader(source("0"), dispatch=(1, 1 << 31, 1)), UnsupportedError, "workgroups; the device's limit"),
        (shader(source("s[x[i]]", "shared int s[1 << 20];")), UnsupportedError, "4194304 bytes of shared"),
        (shader(source("0"), ranges=[PushConstantRange(0, 1 << 16)]), UnsupportedError, "of push constants"),
        (
            shader(source("a", "layout(push_constant) uniform P { int a; };")),
            InvalidWorkloadError,
            "reads 4 bytes of push constants, but the workload declares 0",
        ),
        (
            shader(source("x[i]").replace("readonly buffer X { int x[]", "uniform X { int x[4]")),
            InvalidWorkloadError,
            "as a UNIFORM_BUFFER, but x is a STORAGE_BUFFER",
        ),
        (
            shader(source("0"), [ResourceDescription("x", 99, 0, Access.READ, FOUR), BUFFERS[1]]),
            UnsupportedError,
            "set 99",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_shader_that_would_break_vulkans_rules_never_reaches_it(context, glslang, workload, error, words):
    with Session(context, workload) as session, pytest.raises(error, match=words):
        session.configure()


def test_push_constants_are_per_executable_and_per_run(context, two_pushes):
    with Session(context, two_pushes) as session:
        for a in [*range(8), 0]:  # more than an execution keeps recordings of
            pushed = {"add": struct.pack("i", a), 1: struct.pack("16xi", a - 3)}
            assert session.run({"x": X}, pushed)["y"].tolist() == ((X + a) * (a - 3)).tolist()


@pytest.mark.parametrize("size", [0, 4, 16, 24])
def test_a_payload_must_end_where_the_last_range_does(context, two_pushes, size):
    words = f"takes 20 bytes of push constants, counting from offset 0, but was given {size}"
    with pytest.raises(InvalidInputError, match=words):
        answer(context, two_pushes, {"add": bytes(4), "multiply": bytes(size)})


def test_a_number_is_not_taken_for_a_size(context, two_pushes):
    with pytest.raises(InvalidInputError, match="must be bytes, not int"):
        answer(context, two_pushes, {"add": 4, "multiply": bytes(20)})
    assert answer(context, two_pushes, {"add": np.int32(4), "multiply": np.int32([0, 0, 0, 0, 1])})[0] == 5


def test_bound_payloads_are_copied_replaced_and_captured(context, two_pushes):
    with Session(context, two_pushes) as session:
        bindings, allocations = bind_all(session)
        allocations["x"].write(X)
        payload = bytearray(struct.pack("i", 1))
        bindings.bind_push_constants("add", payload)
        with pytest.raises(InvalidInputError, match="'multiply' takes 20 bytes"):
            session.prepare(bindings)
        bindings.bind_push_constants("multiply", struct.pack("16xi", 10))
        payload[0] = 2
        first = session.prepare(bindings)
        bindings.bind_push_constants("add", payload)
        assert bindings.push_constants("add") == payload
        assert bindings.push_constants("multiply") == struct.pack("16xi", 10)
        for execution, a in ((session.prepare(bindings), 2), (first, 1)):
            execution.run()
            assert allocations["y"].read().tolist() == ((X + a) * 10).tolist()


def test_empty_data_cannot_clear_a_payload(context, two_pushes):
    with Session(context, two_pushes) as session, Session(context, reverser()) as plain:
        bindings = session.create_binding_set()
        bindings.bind_push_constants(0, b"1234")
        with pytest.raises(InvalidInputError, match="given 0"):
            bindings.bind_push_constants(0, b"")
        with pytest.raises(UsageError, match="not one of this workload's"):
            bindings.bind_push_constants(plain.workload.executable(0), b"")
        assert bindings.push_constants(0) == b"1234"
        plain.create_binding_set().bind_push_constants(0, b"")


def test_the_callers_pipeline_cache_is_used(context, device_calls):
    with temporary(context._device) as scope:
        cache = scope.create("PipelineCache", api.struct("VkPipelineCacheCreateInfo"))
        assert answer(context, reverser(), options=SessionOptions(pipeline_cache=cache)) == [4, 3, 2, 1]
    assert [used for used, *_ in device_calls["vkCreateComputePipelines"]] == [cache]


@pytest.mark.parametrize(
    ("robustness", "expected"),
    [(None, "ROBUST_BUFFER_ACCESS"), (Robustness(RobustAccess.DISABLED), "DISABLED")],
)
def test_robustness_reaches_the_pipeline(context, device_calls, robustness, expected):
    if "pipelineRobustness" not in context.features:
        assert "robustBufferAccess" in context.features
        with pytest.raises(UnsupportedError, match="need the Vulkan feature pipelineRobustness"):
            CompiledExecution(context, reverser(), options=SessionOptions(robustness=Robustness()))
        return
    assert answer(context, reverser(), options=SessionOptions(robustness=robustness)) == [4, 3, 2, 1]
    [(_, _, description, *_)] = device_calls["vkCreateComputePipelines"]
    chained = api.vk.ffi.cast("VkPipelineRobustnessCreateInfoEXT*", description.pNext)
    assert chained.storageBuffers == getattr(api.vk, f"VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_{expected}_EXT")


def test_a_shader_never_sees_an_earlier_runs_data(context, glslang):
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [4]), builder.output("y", np.int32, [4])
    code = source("y[i] + x[i]").replace("writeonly", "")
    builder.shader("accumulate", code, inputs=[x], outputs=[y], dispatch=[1])
    with Session(context, load(builder)) as session:
        assert session.run({"x": np.stack([X * 100, X])})["y"].tolist() == [(X * 100).tolist(), X.tolist()]


@pytest.mark.parametrize(
    ("capability", "words"), [(5116, "the Vulkan feature shaderBFloat16Type"), (6, "the SPIR-V capability 6")]
)
def test_a_capability_that_is_not_enabled_never_reaches_the_driver(cpu_context, capability, words):
    module = Module.parse(reversing_code(4))
    module.instructions.insert(0, Instruction(Op.CAPABILITY, (capability,)))
    with pytest.raises(UnsupportedError, match=f"needs {words}, which this context does not have"):
        answer(cpu_context, Workload.from_compute_shader(spirv(module.serialize()), BUFFERS, (1, 1, 1)))
