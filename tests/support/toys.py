"""Tiny models whose answers a test can work out for itself."""

import numpy as np

from tests.support.tosa import Graph, convert
from vgfserve.vgf import VgfBuilder

SCALE_SHADER = b"""#version 450
layout(local_size_x = 4) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Y { float y[]; };
layout(push_constant) uniform Push { float factor; };
void main() { y[gl_GlobalInvocationID.x] = factor * x[gl_GlobalInvocationID.x]; }
"""


def absolute(shape=(4,), element="i32"):
    """output_0 = |input_0|"""
    graph = Graph()
    x = graph.input(shape, element)
    return convert(graph.mlir(graph.op("abs", [x], x.type)))


def sum_and_difference():
    """output_0 = input_0 + input_1 and output_1 = input_0 - input_1, all int32[4]."""
    graph = Graph()
    a, b = graph.input((4,), "i32"), graph.input((4,), "i32")
    return convert(graph.mlir(graph.op("add", [a, b], a.type), graph.op("sub", [a, b], a.type)))


def reverse(element):
    """output_0 = input_0[::-1], of four elements."""
    graph = Graph()
    x = graph.input((4,), element)
    return convert(graph.mlir(graph.op("reverse", [x], x.type, axis=0)))


def scale_placeholder():
    """y = factor * x over float32[4], once SCALE_SHADER is bound to the module "scale"."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.float32, [4]), builder.output("y", np.float32, [4])
    builder.shader("scale", None, inputs=[x], outputs=[y], dispatch=[1], push_constants=4)
    return builder.to_bytes()


def negatives(value):
    """Inputs to which `absolute()` answers with four of `value`."""
    return {"input_0": np.full(4, -value, np.int32)}
