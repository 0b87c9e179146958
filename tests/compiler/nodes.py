"""Runs graphs of IR nodes, for the types and operators that no VGF can hold."""

from unittest import mock

import numpy as np

from tests.compiler.assembly import assemble
from tests.support import tosa
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.module import GraphModule
from vgfserve.compiler.operators import OPERATORS


def leaf(array, dtype):
    return Node("INPUT", dtype, np.shape(array))


def node(operator, *operands, dtype=None, **attributes):
    """Its type is the last operand's, unless one is given."""
    dtype = dtype or operands[-1].dtype
    shape = OPERATORS[operator].shape(Node(operator, dtype, (), operands, attributes))
    return Node(operator, dtype, shape, operands, attributes)


def run(device, inputs, outputs, **options):
    """`inputs` maps leaves to arrays. A VGF with the same ports carries the graph to the device."""
    carrier = tosa.Graph()
    for x in inputs:
        carrier.input(x.shape, _signed(x))
    vgf = assemble(carrier, *(carrier.constant(np.zeros(y.shape, _signed(y))) for y in outputs))

    def substitute(input_ports, output_ports, _, *rest):
        return GraphModule(input_ports, output_ports, Graph(tuple(inputs), tuple(outputs)), *rest)

    arrays = [np.asarray(array, x.dtype.numpy).view(_signed(x)) for x, array in inputs.items()]
    with mock.patch("vgfserve.compiler.tosa.reader.GraphModule", substitute):
        results = device.run(vgf, *arrays, **options)
    return [result.view(y.dtype.numpy) for result, y in zip(results, outputs, strict=True)]


def _signed(x):
    return np.dtype(np.int8) if x.dtype.is_unsigned else x.dtype.numpy
