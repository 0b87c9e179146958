"""Models whose answers tell them apart."""

import numpy as np

from tests.support.pte import quantized_program
from tests.support.tosa import Graph, convert
from tests.support.toys import reverse
from vgfserve.vgf import VgfBuilder

_SLOW_CODE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { uint x; };
layout(binding = 1) buffer Y { uint y; };
void main() {
    uint value = x + gl_GlobalInvocationID.x;
    for (uint i = 0; i < 60000; i++) value = value * value + i;
    atomicXor(y, value);
}
"""


def offset(amounts):
    """output_0 = input_0 + amounts, in int32. One number stands for four of it."""
    amounts = np.full(4, amounts) if np.isscalar(amounts) else amounts
    graph = Graph()
    x = graph.input(amounts.shape, "i32")
    return convert(graph.mlir(graph.op("add", [x, graph.constant(amounts, "i32")], x.type)))


def offset_of(client, model):
    """Which `offset` answers to this reference."""
    (amount,) = set(client.run(model, {"input_0": np.zeros(4, np.int32)})["output_0"].tolist())
    return amount


def reversing_program():
    """A .pte around a model that reverses int8[4]."""
    return quantized_program(reverse("i8"), [4], [4])


def slow_shader():
    """It ends, but a server that allows a batch only a millisecond takes it for a hang."""
    builder = VgfBuilder()
    x, y = builder.input("x", np.int32, [1]), builder.output("y", np.int32, [1])
    builder.shader("slow", _SLOW_CODE, inputs=[x], outputs=[y], dispatch=[128])
    return builder.to_bytes()


def values(outputs):
    """Outputs in a form that `==` compares, with their types."""
    return {name: (str(array.dtype), array.tolist()) for name, array in outputs.items()}
