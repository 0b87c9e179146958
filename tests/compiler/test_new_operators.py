"""Adding an operator means one table row and one kernel file: a copy of the product gets just those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import vgfserve
from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import Device
from tests.support.tosa import Graph

# ROLL's axis has a name that no other operator uses, and LEAK's `axis` is not one.
ROWS = """
    Operator("SQUARED_DIFFERENCE", 100, Family.ELEMENTWISE, binary(*ALL_NUMBERS)),
    Operator("LEAK", 101, Family.ELEMENTWISE, unary(INT32), (a.Attribute("axis"),)),
    Operator("ROLL", 102, Family.VIEW, unary(*ALL),
             (a.Attribute("along", batching=a.AXIS_NUMBER), a.Attribute("by"))),
    Operator("REDUCE_XOR", 103, Family.REDUCTION, unary(INT32), (a.AXIS,), rules.reduce, neutral=0),
    Operator("OR_POOL", 104, Family.WINDOW, unary(INT32), _POOL, rules.pool, [Trait.SLIDES]),
"""
KERNELS = {
    "squared_difference": """
from vgfserve.compiler.kernels.meanings import elementwise
from vgfserve.compiler.kernels.operators.elementwise import narrow

@elementwise("SQUARED_DIFFERENCE")
def _squared_difference(node, a, b):
    return narrow(node.dtype, (a - b) * (a - b))
""",
    "leak": """
from vgfserve.compiler.kernels.meanings import elementwise

@elementwise("LEAK")
def _leak(node, x):
    return (x < 0).select(x * node["axis"], x)
""",
    "roll": """
from vgfserve.compiler.kernels.operators.views import remapped

@remapped("ROLL")
def _roll(_, node, point):
    axis = node["along"]
    return (*point[:axis], (point[axis] - node["by"]) % node.shape[axis], *point[axis + 1 :])
""",
    "reduce_xor": """
from vgfserve.compiler.kernels.meanings import Reducer, reduction

reduction("REDUCE_XOR", Reducer(lambda _: 0, lambda _, a, b: (a[0] ^ b[0],)))
""",
    "or_pool": """
from vgfserve.compiler.kernels.meanings import at_points
from vgfserve.compiler.kernels.operators.windows import slide

@at_points("OR_POOL")
def _or_pool(context, read, node, points):
    def step(_, totals, x):
        return [total | value for total, value in zip(totals, x.values)]

    return slide(context, read, node, points, 0, step)
""",
}


def use_the_new_operators():
    """They are read from a file, checked, batched, fused with the old ones and run."""
    (x, y), graph = s.integers((2, 3, 1, 4, 6, 8), np.int32), Graph()
    a, b = (graph.input(x.shape[1:], "i32") for _ in range(2))
    rolled = graph.op("roll", [graph.op("leak", [a], a.type, axis=3)], a.type, along=2, by=2)
    squares = graph.op("squared_difference", [rolled, graph.op("abs", [b], b.type)], a.type)
    pooled = graph.op("or_pool", [a], ((1, 4, 5, 8), "i32"), kernel=[1, 2], stride=[1, 1], pad=[0] * 4)
    vgf, device = assemble(graph, s.reduction(graph, "reduce_xor", squares, 1), pooled), Device()

    reduced, combined = device.run(vgf, x, y)

    expected = (np.roll(np.where(x < 0, 3 * x, x), 2, 3) - abs(y)) ** 2
    np.testing.assert_array_equal(reduced, np.bitwise_xor.reduce(expected, 2, keepdims=True))
    np.testing.assert_array_equal(combined, x[:, :, :, 1:] | x[:, :, :, :-1])
    print(sorted(step.operators for step in device.plan(vgf).steps))
    device.close()


def test_one_row_and_one_file_for_each_operator(tmp_path):
    copy = tmp_path / "vgfserve"
    shutil.copytree(Path(vgfserve.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    table = copy / "compiler/operators/table.py"
    table.write_text(table.read_text().replace("\n_ROWS = (\n", "\n_ROWS = (" + ROWS))
    for name, code in KERNELS.items():
        (copy / f"compiler/kernels/operators/{name}.py").write_text(code)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    program = "import tests.compiler.test_new_operators as test; test.use_the_new_operators()"

    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    assert result.stdout == "[('LEAK', 'ROLL', 'ABS', 'SQUARED_DIFFERENCE', 'REDUCE_XOR'), ('OR_POOL',)]\n"
