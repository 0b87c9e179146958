"""Small workloads with images. They need glslang."""

import numpy as np

from tests.support.workloads import load
from vgfserve.vgf import DescriptorType, Format, VgfBuilder

RGBA = Format.of("R32G32B32A32_SINT")
SHAPE = (1, 2, 3, 4)
PICTURE = np.arange(24, dtype=np.int32).reshape(SHAPE)
STORED = {"descriptor_type": DescriptorType.STORAGE_IMAGE}
SAMPLED = {"descriptor_type": DescriptorType.COMBINED_IMAGE_SAMPLER}
NEAREST, LINEAR = 0, 1
REPEAT, MIRROR, EDGE, BORDER = range(4)
WHITE = 4
MIRRORING = """#version 450
layout(local_size_x = 3, local_size_y = 2) in;
layout(binding = 0, rgba32i) readonly uniform iimage2D x;
layout(binding = 1, rgba32i) writeonly uniform iimage2D y;
void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID);
    imageStore(y, at, imageLoad(x, ivec2(2 - at.x, at.y)));
}"""
SAMPLING = """#version 450
layout(local_size_x = 3) in;
layout(binding = 0) uniform sampler2D x;
layout(binding = 1) buffer Y { float y[]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    y[i] = textureLod(x, vec2(float[](0.375, 1.25, 1.75)[i], 0.5), 0).r;
}"""
TEXELS = np.float16([8, 16]).reshape(1, 1, 2, 1)


def mirror(shape=SHAPE):
    """y = x from right to left, between storage images."""
    builder = VgfBuilder()
    x, y = builder.input("x", RGBA, shape, **STORED), builder.output("y", RGBA, shape, **STORED)
    builder.shader("mirror", MIRRORING, inputs=[x], outputs=[y], dispatch=[1])
    return load(builder)


def sampler(config):
    """Samples TEXELS inside the image, and at two places beyond its right edge."""
    builder = VgfBuilder()
    x = builder.input("x", np.float16, TEXELS.shape, sampler=config, **SAMPLED)
    builder.shader(
        "sample", SAMPLING, inputs=[x], outputs=[builder.output("y", np.float32, [3])], dispatch=[1]
    )
    return load(builder)
