"""Indices are data, so any value may arrive. None may reach another row, request or tensor."""

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import MINIMAL
from tests.support.tosa import Graph

ROWS = 5
INDICES = np.int32([-1, ROWS, 2, ROWS + 1, 2 * ROWS, -(2**31), 2**31 - 1, 2**30, 2**30 + 1, -ROWS, 4])
EVERYWHERE = np.broadcast_to(INDICES, (4, 2, len(INDICES)))  # in four requests, of two batches each

each_layout = pytest.mark.parametrize(
    ("dtype", "channels", "limits"), [(np.int8, 3, {}), (np.int8, 3, MINIMAL), (np.float32, 8, {})]
)


@each_layout
def test_gather_reads_the_nearest_row(device, dtype, channels, limits):
    values, graph = s.integers((4, 2, ROWS, channels), dtype), Graph()
    operands = [graph.input(values.shape[1:], dtype), graph.input(EVERYWHERE.shape[1:], "i32")]
    vgf = assemble(graph, graph.op("gather", operands, ((2, len(INDICES), channels), dtype)))

    (got,) = device.run(vgf, values, EVERYWHERE, limits=limits)

    np.testing.assert_array_equal(got, values[:, :, INDICES.clip(0, ROWS - 1)])


@each_layout
def test_scatter_drops_the_row(device, dtype, channels, limits):
    values, updates = (s.integers((4, 2, n, channels), dtype, seed=n) for n in (ROWS, len(INDICES)))
    graph, arrays = Graph(), (values, EVERYWHERE, updates)
    operands = [graph.input(array.shape[1:], array.dtype) for array in arrays]
    # The neighbours in scratch memory, which would show a stray write.
    before, after = (graph.op("reverse", [operands[0]], operands[0].type, axis=axis) for axis in (1, 2))
    joined = s.concat(graph, [before, graph.op("scatter", operands, operands[0].type), after])
    expected = values.copy()
    expected[:, :, [2, 4]] = updates[:, :, [2, -1]]

    (got,) = device.run(assemble(graph, joined), *arrays, limits=limits, fuse=False)

    np.testing.assert_array_equal(got, np.concatenate([values[:, :, ::-1], expected, values[..., ::-1]], 1))


def test_a_table_is_not_left_after_a_result_that_tosa_leaves_open(device):
    table, graph = s.integers(256), Graph()
    real, whole = graph.input((4,), "f32"), graph.input((4,), "i8")
    indices = graph.op("cast", [real], whole.type), graph.op("abs", [whole], whole.type)
    vgf = assemble(graph, *(graph.op("table", [x, graph.constant(table)], x.type) for x in indices))

    got = device.run(vgf, np.float32([np.nan, -np.inf, np.inf, 1]), np.int8([-128, -127, 127, 1]))

    np.testing.assert_array_equal(got, table[[[0, 0, 255, 129], [0, 255, 255, 129]]])
