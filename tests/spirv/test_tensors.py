"""Shaders with tensors are rewritten, validated, and run on the device."""

import numpy as np
import pytest

from tests.support.models import EMPTY_GLSL, TENSOR
from tests.support.tensor_shader import shifting_shader
from vgfserve.runtime import Session, Workload
from vgfserve.spirv.enums import Op
from vgfserve.spirv.glslang import MissingCompilerError, compile_shader
from vgfserve.spirv.module import Instruction, Module, SpirvError
from vgfserve.spirv.reflection import reflect
from vgfserve.spirv.tensors import TensorLayout, rewrite_tensors
from vgfserve.vgf import DescriptorType, Language, VgfBuilder

UINT = np.dtype(np.uint32)
ACCESSES = (Op.TENSOR_READ_ARM, Op.TENSOR_WRITE_ARM)
HEADER = """#version 460
#extension GL_ARM_tensors : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_memory_scope_semantics : require
"""


def compiled(text, header=HEADER):
    try:
        return compile_shader(header + text, Language.GLSL)
    except MissingCompilerError as error:
        pytest.skip(str(error))


@pytest.fixture
def run(context, spirv_val):
    def run(code, inputs, output, dispatch=(1,), strides=()):
        """Inputs take the first bindings, and the output the next. All have the same `strides`."""
        builder = VgfBuilder()
        options = {"descriptor_type": TENSOR, "strides": strides}
        sources = [builder.input(f"x{index}", x.dtype, x.shape, **options) for index, x in enumerate(inputs)]
        result = builder.output("y", *output, **options)
        builder.shader("shader", code, inputs=sources, outputs=[result], dispatch=dispatch)
        layouts = {
            (0, binding): TensorLayout(resource.shape, resource.format.dtype, resource.strides)
            for binding, resource in enumerate(builder.build().resources)
        }
        spirv_val(rewrite_tensors(code, "main", layouts), "vulkan1.2")
        with Session(context, Workload.from_vgf(builder.to_bytes())) as session:
            return session.run({f"x{index}": x for index, x in enumerate(inputs)})["y"]

    return run


def test_size_array_access_and_out_of_bounds_value(run):
    assert run(shifting_shader(), [np.uint32([1, 2, 3, 4])], (UINT, [4])).tolist() == [4, 7, 7, 0]


def test_tensors_become_buffers_and_keep_their_access():
    layouts = {(0, binding): TensorLayout((4,), UINT) for binding in range(2)}
    before = reflect(shifting_shader(), "main")
    after = reflect(rewrite_tensors(shifting_shader(), "main", layouts), "main")
    assert (before.uses_tensors, after.uses_tensors) == (True, False)
    assert "SPV_ARM_tensors" not in after.extensions
    assert [(item.binding, item.descriptor_type, item.writes) for item in after.bindings] == [
        (0, DescriptorType.STORAGE_BUFFER, False),
        (1, DescriptorType.STORAGE_BUFFER, True),
    ]


def test_a_shader_without_tensors_is_unchanged():
    code = compiled(EMPTY_GLSL, header="")
    assert rewrite_tensors(code, "main", {}) == code


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (None, "set 0, binding 1 has no tensor resource"),
        (TensorLayout((2, 2), UINT), r"has rank 1 and 4-byte elements, but its resource is uint32 \[2, 2\]"),
        (TensorLayout((4,), np.dtype(np.int8)), "its resource is int8"),
        (TensorLayout((4,), UINT, (6,)), "not whole elements"),
        (TensorLayout((1 << 33,), UINT), r"fewer than 2\^32 elements"),
        (TensorLayout((-1,), UINT), "a fixed shape"),
    ],
)
def test_a_resource_that_does_not_fit_is_refused(layout, message):
    layouts = {(0, 0): TensorLayout((4,), UINT)} | ({(0, 1): layout} if layout else {})
    with pytest.raises(SpirvError, match=message):
        rewrite_tensors(shifting_shader(), "main", layouts)


@pytest.mark.parametrize(
    "element", ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64"]
)
def test_every_element_type(run, element):
    kind = element if element == "bool" else f"{element}_t"
    code = compiled(f"""
        layout(local_size_x = 5, local_size_y = 3) in;
        layout(binding = 0) readonly uniform tensorARM<{kind}, 2> x;
        layout(binding = 1) writeonly uniform tensorARM<{kind}, 2> y;
        void main() {{
            uvec3 id = gl_GlobalInvocationID;
            {kind} value;
            tensorReadARM(x, uint[](id.y, id.x), value);
            tensorWriteARM(y, uint[](id.x, id.y), value);
        }}""")
    x = (np.arange(15).reshape(3, 5) % 4 * -41).astype(element)
    np.testing.assert_array_equal(run(code, [x], (element, [5, 3])), x.T, strict=True)


def test_out_of_bounds_never_reaches_a_neighbouring_row_or_the_padding(run):
    code = compiled("""
        layout(binding = 0) uniform tensorARM<int, 2> x;
        layout(binding = 1) uniform tensorARM<int, 2> y;
        void main() {
            int row[4], below, wrapped;
            tensorReadARM(x, uint[](0, 1), row, gl_TensorOperandsOutOfBoundsValueARM, -9);
            tensorReadARM(x, uint[](3, 0), below);
            tensorReadARM(x, uint[](0x40000000, 1), wrapped, gl_TensorOperandsOutOfBoundsValueARM, -5);
            tensorWriteARM(y, uint[](1, 0), int[](below, wrapped, 8));
            tensorWriteARM(y, uint[](0, 0), row);
            tensorWriteARM(y, uint[](1, 4), 99);
            tensorWriteARM(y, uint[](0x40000002, 0), 99);
        }""")
    x = np.arange(1, 10, dtype=np.int32).reshape(3, 3)
    for strides in ((), (16, 4)):
        assert run(code, [x], (np.int32, [3, 3]), strides=strides).tolist() == [
            [2, 3, -9],
            [0, -5, 8],
            [0, 0, 0],
        ]


def test_tensors_of_different_shapes_pass_through_one_function(run):
    code = compiled("""
        layout(binding = 0) uniform tensorARM<float, 2> a;
        layout(binding = 1) uniform tensorARM<float, 2> b;
        layout(binding = 2) uniform tensorARM<float, 1> y;
        layout(binding = 3) uniform tensorARM<float, 2> unused;
        float corner(tensorARM<float, 2> t) {
            float value;
            tensorReadARM(t, uint[](tensorSizeARM(t, 0) - 1, tensorSizeARM(t, 1) - 1), value);
            return value;
        }
        void put(tensorARM<float, 1> target, uint at, tensorARM<float, 2> source) {
            tensorWriteARM(target, uint[](at), corner(source));
        }
        void main() { put(y, 0, a); put(y, 1, b); }""")
    a, b = np.arange(6, dtype=np.float32).reshape(2, 3), -np.arange(20, dtype=np.float32).reshape(5, 4)
    assert run(code, [a, b], (np.float32, [2])).tolist() == [5, -19]


def test_invocations_communicate_under_the_vulkan_memory_model(run):
    code = compiled("""
        #pragma use_vulkan_memory_model
        layout(local_size_x = 32) in;
        layout(binding = 0) uniform tensorARM<uint, 2> y;
        void main() {
            uint id = gl_LocalInvocationID.x, value;
            tensorWriteARM(y, uint[](0, id), id * id);
            const int scope = gl_ScopeWorkgroup;
            controlBarrier(scope, scope, gl_StorageSemanticsImage, gl_SemanticsAcquireRelease);
            tensorReadARM(y, uint[](0, 31 - id), value);
            tensorWriteARM(y, uint[](1, id), value);
        }""")
    module = Module.parse(code)  # GLSL has no way to ask for NonPrivateElementARM
    module.instructions = [
        Instruction(opcode, (*operands, 0x10) if opcode in ACCESSES else operands)
        for opcode, operands in module.instructions
    ]
    assert run(module.serialize(), [], (UINT, [2, 32]))[1].tolist() == [at**2 for at in reversed(range(32))]


def test_an_array_of_tensors_is_refused():
    code = compiled("""
        layout(binding = 0) uniform tensorARM<uint, 1> many[2];
        void main() { tensorWriteARM(many[1], uint[](0), 1u); }""")
    with pytest.raises(SpirvError, match="array of tensors"):
        rewrite_tensors(code, "main", {(0, 0): TensorLayout((4,), UINT)})
