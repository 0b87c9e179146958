"""Small models that between them use every table of the format."""

import numpy as np

from vgfserve.vgf import DescriptorType, Format, Language, PushConstantRange, SamplerConfig, VgfBuilder

from .tosa import Graph, convert

TENSOR = DescriptorType.TENSOR_ARM
EMPTY_GLSL = "#version 450\nlayout(local_size_x = 1) in;\nvoid main() {}\n"


def convolution_vgf():
    """CONV2D, then ABS, as Arm's converter writes them. The weights are too many to be inlined."""
    graph = Graph()
    x = graph.input((1, 4, 4, 4), "f32")
    weights = graph.constant(np.arange(4 * 3 * 3 * 4).reshape(4, 3, 3, 4) / 64, "f32")
    zero = graph.constant([0], "f32")
    operands = [x, weights, graph.constant([1, 2, 3, 4], "f32"), zero, zero]
    y = graph.op("conv2d", operands, x.type, pad=[1] * 4, stride=[1, 1], dilation=[1, 1], acc_type="f32")
    return convert(graph.mlir(graph.op("abs", [y], y.type)))


def every_feature():
    """Tables that are consistent, with code that is not meant to run."""
    builder = VgfBuilder()
    rgba = Format.of("R32G32B32A32_SFLOAT")
    sampler = SamplerConfig(min_filter=1, mag_filter=0, address_mode_u=2, address_mode_v=3, border_color=4)
    sampled = DescriptorType.COMBINED_IMAGE_SAMPLER
    picture = builder.input("picture", rgba, [1, 2, 2, 4], descriptor_type=sampled, sampler=sampler)
    rows = builder.input("größe", np.int8, [-1, 3], descriptor_type=TENSOR)
    buffer = builder.intermediate(np.float32, [16], alias_group=0)
    tensor = builder.intermediate(np.float32, [4, 4], descriptor_type=TENSOR, alias_group=0)
    padded = builder.output("padded", np.float16, [2, 3], descriptor_type=TENSOR, strides=[8, 2])
    scalar = builder.output("scalar", np.bool_, [], descriptor_type=TENSOR)
    weights, bias = builder.constant(np.int8([1, 2, 3])), builder.constant(np.float32([[0.5]]))
    ranges = [PushConstantRange(offset=16, size=4)]
    builder.shader(
        "glsl",
        EMPTY_GLSL,
        inputs={(2, 5): picture},
        outputs={(0, 1): buffer},
        dispatch=[2, 3],
        push_constants=ranges,
    )
    builder.shader(
        "hlsl",
        "void run() {}",
        language=Language.HLSL,
        entry_point="run",
        inputs=[buffer],
        outputs=[buffer],
        dispatch=[1],
    )
    builder.shader("later", None, inputs=[rows], outputs=[scalar], dispatch=[1], push_constants=8)
    builder.graph(
        "graph", bytes.fromhex("03022307"), inputs=[tensor], outputs=[padded], constants={7: weights, 0: bias}
    )
    return builder
