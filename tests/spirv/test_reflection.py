import pytest

from vgfserve.spirv.enums import Capability
from vgfserve.spirv.glslang import can_compile, compile_shader
from vgfserve.spirv.module import SpirvError
from vgfserve.spirv.reflection import ShaderBinding, reflect
from vgfserve.vgf import DescriptorType, Language

pytestmark = pytest.mark.skipif(not can_compile(Language.GLSL), reason="glslang is not installed")


def compiled(text):
    return compile_shader("#version 450\n" + text, Language.GLSL)


def test_bindings_that_the_entry_point_uses():
    interface = reflect(
        compiled("""
            layout(local_size_x_id = 0, local_size_x = 8, local_size_y = 2) in;
            layout(binding = 0) readonly buffer A { float a[]; };
            layout(binding = 1) writeonly buffer B { float b[]; };
            layout(binding = 2) buffer C { readonly float c; double d; } many[3];
            layout(binding = 3) buffer Unused { float unused; };
            layout(binding = 4) uniform U { float u; };
            layout(set = 2, binding = 0) uniform sampler2D sampled;
            layout(set = 2, binding = 1, r32f) writeonly uniform image2D stored;
            layout(set = 2, binding = 2) uniform texture2D plain;
            layout(set = 2, binding = 3) uniform sampler alone;
            layout(set = 2, binding = 4, r32f) uniform imageBuffer texels;
            float helper() { return a[0] + float(many[1].d) + u + imageLoad(texels, 0).x; }
            void main() {
                b[0] = helper();
                vec4 color = texture(sampled, vec2(0)) + texture(sampler2D(plain, alone), vec2(0));
                imageStore(stored, ivec2(0), color);
            }"""),
        "main",
    )

    assert interface.bindings == (
        ShaderBinding(0, 0, DescriptorType.STORAGE_BUFFER, 1, reads=True, writes=False),
        ShaderBinding(0, 1, DescriptorType.STORAGE_BUFFER, 1, reads=False, writes=True),
        ShaderBinding(0, 2, DescriptorType.STORAGE_BUFFER, 3, reads=True, writes=True),
        ShaderBinding(0, 4, DescriptorType.UNIFORM_BUFFER, 1, reads=True, writes=False),
        ShaderBinding(
            2, 0, DescriptorType.COMBINED_IMAGE_SAMPLER, 1, reads=True, writes=False, image="2D float"
        ),
        ShaderBinding(2, 1, DescriptorType.STORAGE_IMAGE, 1, reads=False, writes=True, image="2D float"),
        ShaderBinding(2, 2, DescriptorType.SAMPLED_IMAGE, 1, reads=True, writes=False, image="2D float"),
        ShaderBinding(2, 3, DescriptorType.SAMPLER, 1, reads=True, writes=False),
        ShaderBinding(
            2, 4, DescriptorType.STORAGE_TEXEL_BUFFER, 1, reads=True, writes=True, image="buffer float"
        ),
    )
    assert (interface.local_size, interface.push_constant_size) == ((8, 2, 1), 0)
    assert Capability.SHADER in interface.capabilities
    assert not interface.uses_tensors


@pytest.mark.parametrize(
    ("members", "size"),
    [
        ("float x;", 4),
        ("layout(offset = 16) float x;", 20),
        ("float x; vec3 v;", 28),
        ("float x; vec3 v[2];", 44),
        ("float x; mat3 m;", 60),
        ("float x; layout(row_major) mat2x4 m;", 40),
        ("float x; mat2 m[2];", 40),
        ("float x; Pair p;", 20),
    ],
)
def test_push_constant_size(members, size):
    code = compiled(f"""
        struct Pair {{ vec2 a; int b; }};
        layout(push_constant) uniform P {{ {members} }};
        layout(binding = 0) buffer B {{ float b; }};
        void main() {{ b = x; }}""")
    assert reflect(code, "main").push_constant_size == size


def test_a_missing_entry_point_lists_those_there_are():
    with pytest.raises(SpirvError, match=r"no compute entry point 'run'; it has \['main'\]"):
        reflect(compiled("void main() {}"), "run")
