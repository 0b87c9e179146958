"""HLSL as it is written for Microsoft's compiler, which Arm's library uses."""

import struct

import numpy as np
import pytest

from tests.support.images import STORED
from tests.support.workloads import load
from vgfserve.runtime import InvalidWorkloadError, Session
from vgfserve.vgf import Format, Language, VgfBuilder

pytestmark = pytest.mark.usefixtures("glslang")

X = np.int32([1, 2, 3, 4])
MEMBERS = "{ int a; int3 b; int c[2]; }"


def buffers(element="int"):
    return f"""[[vk::binding(0)]] StructuredBuffer<{element}> x;
               [[vk::binding(1)]] RWStructuredBuffer<{element}> y;"""


def answer(context, declarations, statement, x=X, pushed=b"", element=None, **options):
    code = (
        f"{declarations}\n[numthreads(4, 1, 1)] void main(uint3 id : SV_DispatchThreadID) {{ {statement} }}"
    )
    builder = VgfBuilder()
    source = builder.input("x", element or x.dtype, x.shape, **options)
    target = builder.output("y", element or x.dtype, x.shape, **options)
    builder.shader(
        "s",
        code,
        inputs=[source],
        outputs=[target],
        dispatch=[1],
        language=Language.HLSL,
        push_constants=len(pushed),
    )
    with Session(context, load(builder)) as session:
        return session.run({"x": x}, {"s": pushed})["y"]


@pytest.mark.parametrize(
    "declaration",
    [
        f"struct P {MEMBERS}; [[vk::push_constant]] P p;",
        f"struct P {MEMBERS}; [[vk::push_constant]]\nConstantBuffer<P> p;",
        f"[[vk::push_constant]] struct {MEMBERS} p;",
    ],
    ids=["variable", "ConstantBuffer", "inline struct"],
)
def test_push_constants(context, declaration):
    pushed = struct.pack("6i", 10, 0, 0, 200, 0, 3000)
    y = answer(context, buffers() + declaration, "y[id.x] = x[id.x] + p.a + p.b.z + p.c[1];", pushed=pushed)
    assert y.tolist() == [3211, 3212, 3213, 3214]


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("half", np.float16), ("float16_t2", np.float16), ("int16_t", np.int16), ("uint16_t", np.uint16)],
)
def test_16_bit_types(context, element, dtype):
    x = np.arange(8 if element.endswith("2") else 4, dtype=dtype)
    assert np.array_equal(answer(context, buffers(element), "y[id.x] = x[id.x] + x[id.x];", x), 2 * x)


def test_an_image_format_is_kept(context):
    """Without it the images would be taken for 32-bit floats, which the validation layer reports."""
    images = "".join(
        f'[[vk::binding({at})]] [[vk::image_format("rgba8")]] RWTexture2D<float4> {name};'
        for at, name in enumerate("xy")
    )
    x = np.arange(16, dtype=np.uint8).reshape(1, 1, 4, 4)
    y = answer(context, images, "y[id.xy] = 2 * x[id.xy];", x, element=Format.of("R8G8B8A8_UNORM"), **STORED)
    assert np.array_equal(y, 2 * x)


@pytest.mark.parametrize(
    ("declarations", "words"),
    [
        ("StructuredBuffer<int> x; RWStructuredBuffer<int> y;", "several resources at set 0, binding 0"),
        ("StructuredBuffer<int> x : register(t0); RWStructuredBuffer<int> y : register(u0);", "none for y"),
        (buffers() + "struct P { [[vk::offset(16)]] int a; };", "use packoffset"),
    ],
)
def test_what_glslang_would_silently_misread_is_refused(context, declarations, words):
    with pytest.raises(InvalidWorkloadError, match=words):
        answer(context, declarations, "y[id.x] = x[id.x];")
