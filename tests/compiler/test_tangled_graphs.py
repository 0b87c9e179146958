"""Long random graphs of tiny integer tensors, against NumPy.

Their few sizes coincide all the time, so views, broadcasts and reductions meet in ways that look fusible and
are not.
"""

import math
import random
from typing import NamedTuple

import numpy as np
import pytest

from tests.compiler import shorthand as s
from tests.compiler.assembly import assemble
from tests.compiler.device import OTHER_DEVICES
from tests.compiler.random_graphs import SEEDS
from tests.support.tosa import Graph, Value

REQUESTS, MOST_ELEMENTS = 2, 600


class Tensor(NamedTuple):
    value: Value
    data: np.ndarray  # with a first axis of requests

    @property
    def shape(self):
        return self.value.shape


class Tangle:
    """Each step takes an int32 tensor and one of its axes. Sums may wrap, as they do in NumPy."""

    def __init__(self, seed):
        self.chance, self.graph, self.arrays = random.Random(seed), Graph(), []
        self.tensors = [self.leaf(self.chance.choices([2, 3, 4, 4, 8], k=3), is_input=True)]
        steps = [self.reshape, self.transpose, self.reduce, self.combine] * 3
        steps += [self.reverse, self.slice, self.pad, self.concat, self.matmul, self.matmul, self.pool]
        steps += [self.centre, self.centre, self.gather]
        ends = {}
        while len(self.tensors) < 16:
            x = self.chance.choice(self.tensors[-self.chance.choice([1, 1, 1, 3, 16]) :])
            y = self.chance.choice(steps)(x, self.chance.randrange(len(x.shape)))
            if 1 < math.prod(y.shape) <= MOST_ELEMENTS:
                self.tensors.append(y)
                ends.pop(x.value, None)
                ends[y.value] = y
        self.outputs = list(ends.values())

    def leaf(self, shape, *, is_input=False):
        data = s.integers((REQUESTS, *shape), np.int32, seed=self.chance.getrandbits(32))
        if is_input or self.chance.random() < 0.5:
            self.arrays.append(data)
            return Tensor(self.graph.input(shape, "i32"), data)
        return Tensor(self.graph.constant(data[0]), data[[0] * REQUESTS])

    def op(self, name, operands, data, **attributes):
        """An operand is a Tensor, a Value, or a list of sizes."""
        values = [self.graph.shape(x) if isinstance(x, list) else getattr(x, "value", x) for x in operands]
        return Tensor(self.graph.op(name, values, (data.shape[1:], data.dtype), **attributes), data)

    def shaped(self, x, shape):
        return self.op("reshape", [x, list(shape)], x.data.reshape(REQUESTS, *shape))

    def cast(self, x, dtype):
        return self.op("cast", [x], x.data.astype(dtype))

    def factors(self, size, rank):
        shape = []
        for _ in range(rank - 1):
            shape.append(self.chance.choice([n for n in range(1, min(size, 16) + 1) if size % n == 0]))
            size //= shape[-1]
        return [size, *shape]

    def like(self, shape):
        """A tensor of this shape, made from an earlier one if any has the size."""
        earlier = [y for y in self.tensors if math.prod(y.shape) == math.prod(shape)]
        return self.shaped(self.chance.choice(earlier), shape) if earlier else self.leaf(shape)

    def reshape(self, x, _, rank=None):
        return self.shaped(x, self.factors(math.prod(x.shape), rank or self.chance.randint(2, 4)))

    def transpose(self, x, _):
        perms = self.chance.sample(range(len(x.shape)), len(x.shape))
        return self.op("transpose", [x], x.data.transpose(0, *np.add(perms, 1)), perms=perms)

    def reverse(self, x, axis):
        return self.op("reverse", [x], np.flip(x.data, axis + 1), axis=axis)

    def slice(self, x, axis):
        size = (x.shape[axis] + 1) // 2
        starts = [self.chance.choice([0, full - size]) * (i == axis) for i, full in enumerate(x.shape)]
        data = x.data.take(range(starts[axis], starts[axis] + size), axis + 1)
        return self.op("slice", [x, starts, list(data.shape[1:])], data)

    def pad(self, x, axis):
        padding = np.zeros((x.data.ndim, 2), int)
        padding[axis + 1] = self.chance.choices([0, 1, x.shape[axis]], k=2)
        operands = [x, padding[1:].ravel().tolist(), self.graph.constant([7], "i32")]
        return self.op("pad", operands, np.pad(x.data, padding, constant_values=7))

    def concat(self, x, axis):
        parts = self.chance.sample([x, self.like(x.shape)], 2)
        return self.op("concat", parts, np.concatenate([part.data for part in parts], axis + 1), axis=axis)

    def gather(self, x, _):
        x = self.reshape(x, None, 3)
        rows = abs(s.integers(x.shape[:2], np.int32)) % x.shape[1]
        data = np.take_along_axis(x.data, rows[None, :, :, None], 2)
        return self.op("gather", [x, self.graph.constant(rows)], data)

    def reduce(self, x, axis):
        name, function = self.chance.choice([("reduce_sum", np.sum), ("reduce_max", np.max)])
        return self.op(name, [x], np.int32(function(x.data, axis + 1, keepdims=True)), axis=axis)

    def combine(self, x, _):
        y = self.like([self.chance.choice([1, size, size]) for size in x.shape])
        return self.op("sub", [x, y], x.data - y.data)

    def centre(self, x, axis):
        """Subtracts a reduction over the same rows, or over rows that only seem the same."""
        source = self.chance.choice([x, x, self.like(x.shape)])
        y = self.reduce(source, axis)
        if self.chance.random() < 0.3:
            y = self.shaped(self.transpose(y, axis), y.shape)
        return self.op("sub", [x, y], x.data - y.data)

    def matmul(self, x, _):
        a = self.cast(self.reshape(x, None, 3), np.int8)
        groups, rows, depth = a.shape
        b = self.cast(self.like([groups, depth, self.chance.choice([rows, depth, 4])]), np.int8)
        zero = self.graph.constant([0], "i8")
        return self.op("matmul", [a, b, zero, zero], np.int32(a.data) @ b.data)

    def pool(self, x, _):
        x = self.cast(self.reshape(x, None, 4), np.int8)
        data = np.maximum(x.data, x.data.take(np.arange(-1, x.shape[2] - 1).clip(0), 3))
        window = {"kernel": [1, 2], "stride": [1, 1], "pad": [0, 0, 1, 0]}
        return self.cast(self.op("max_pool2d", [x], data, **window), np.int32)


@pytest.mark.parametrize("seed", SEEDS)
def test_tangled_graph(device, seed):
    tangle = Tangle(seed)
    vgf = assemble(tangle.graph, *(y.value for y in tangle.outputs))
    requests = slice(None) if seed % 2 else 0
    limits = [{}, *OTHER_DEVICES][seed // 2 % (len(OTHER_DEVICES) + 1)]

    results = device.run(vgf, *(array[requests] for array in tangle.arrays), limits=limits)

    for got, expected in zip(results, tangle.outputs, strict=True):
        np.testing.assert_array_equal(got, expected.data[requests], strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_tangled_graph_with_any_schedules_and_several_results(device, seed):
    tangle = Tangle(seed)
    outputs = [*dict.fromkeys(y.value for y in tangle.outputs + tangle.tensors[1 + seed % 3 :: 3])]
    data = {y.value: y.data for y in tangle.tensors}
    vgf = assemble(tangle.graph, *outputs)
    requests, batch = (slice(None), REQUESTS) if seed % 2 else (0, 1)
    options = {"limits": [{}, *OTHER_DEVICES][seed // 2 % (len(OTHER_DEVICES) + 1)]}
    schedules = device.random_schedules(vgf, seed, batch=batch, **options)

    results = device.run(vgf, *(array[requests] for array in tangle.arrays), schedules=schedules, **options)

    for got, value in zip(results, outputs, strict=True):
        np.testing.assert_array_equal(got, data[value][requests], strict=True)
