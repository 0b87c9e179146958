"""Small models from the input "x" to the output "y", both of int32."""

import numpy as np

from tests.support.workloads import TENSOR, adder_builder, graph_code
from vgfserve.vgf import VgfBuilder

DOUBLE = graph_code([-1])


def adder(value, size=4):
    return adder_builder(np.full(size, value)).to_bytes()


def doubler(code=DOUBLE):
    """A graph of any length. With no code, its module "double" is a placeholder."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [-1], **TENSOR), builder.output("y", np.int32, [-1], **TENSOR)
    builder.graph("double", code, inputs=[x], outputs=[y])
    return builder.to_bytes()


def shader(body, input_size=4):
    """Runs the GLSL statements `body` for each i of y[4]."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [input_size]), builder.output("y", np.int32, [4])
    code = f"""#version 450
layout(local_size_x = 4) in;
layout(binding = 0) buffer X {{ int x[]; }};
layout(binding = 1) buffer Y {{ int y[]; }};
void main() {{ uint i = gl_LocalInvocationID.x; {body} }}
"""
    builder.shader("kernel", code, inputs=[x], outputs=[y], dispatch=[1])
    return builder.to_bytes()
