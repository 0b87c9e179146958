"""Runs graphs of IR nodes, for the types and operators that no VGF can hold."""

import numpy as np

from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators.inference import with_its_shape
from vgfserve.runtime.hosting import workload_of_nodes


def leaf(array, dtype):
    return Node("INPUT", dtype, np.shape(array))


def node(operator, *operands, dtype=None, **attributes):
    """Its type is the last operand's, unless one is given."""
    return with_its_shape(Node(operator, dtype or operands[-1].dtype, (), operands, attributes))


def run(device, inputs, outputs, **options):
    """`inputs` maps leaves to arrays."""
    workload = workload_of_nodes("nodes", Graph(tuple(inputs), tuple(outputs)), ())
    arrays = [np.asarray(array, x.dtype.numpy) for x, array in inputs.items()]
    return device.run(workload, *arrays, **options)
