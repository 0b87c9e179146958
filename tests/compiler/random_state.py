"""Seeded random graphs that read, scatter into and exchange their state, with answers from NumPy."""

from typing import NamedTuple

import numpy as np

from tests.compiler import stateful as s
from vgfserve.compiler import build
from vgfserve.compiler.element_types import INT8, INT16, INT32
from vgfserve.compiler.ir import Node, constant

REQUESTS = len(s.ROWS)


class Known(NamedTuple):
    node: Node
    data: np.ndarray  # with a first axis of requests


class StateCase:
    """Every tensor is [1, side, side], so that any of them can update any state."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype, self.side = self.pick([INT32, INT32, INT16, INT8]), self.pick([3, 4, 5, 8])
        self.inputs = []
        shape = (1, self.side, self.side)
        self.states = [
            self.draw(s.state(2 * i, *shape, dtype=self.dtype)) for i in range(self.pick([1, 2, 3]))
        ]
        self.tensors = [*self.states, self.given(self.draw(s.given(*shape, dtype=self.dtype)))]
        self.updates = list(self.states)
        for _ in range(self.pick(range(4, 10))):
            which = self.pick(range(len(self.states)))
            if self.random.random() < 0.35:
                turn = self.pick([self.transpose, lambda x: x, lambda x: x])
                self.updates[which] = turn(self.scatter(turn(self.updates[which])))
                self.tensors.append(self.updates[which])
                continue
            move = self.pick([self.add, self.add, self.scatter, self.transpose, self.centre, self.constant])
            self.tensors.append(move(self.pick(self.tensors)))
            if self.random.random() < 0.2:
                self.updates[which] = self.pick(self.tensors)
        self.outputs = [self.tensors[-1], *(x for x in self.tensors if self.random.random() < 0.15)]

    @property
    def module(self):
        updates = {old.node: new.node for old, new in zip(self.states, self.updates, strict=True)}
        return s.module_of([x.node for x in self.inputs], [x.node for x in self.outputs], updates)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def draw(self, node):
        return self.known(node, self.random.integers(-100, 100, (REQUESTS, *node.shape)))

    def known(self, node, data):
        return Known(node, data.astype(node.dtype.numpy))

    def given(self, x):
        self.inputs.append(x)
        return x

    def constant(self, x):
        data = self.draw(x.node).data[0]
        return self.known(constant(data, self.dtype), np.stack([data] * REQUESTS))

    def add(self, x):
        y = self.pick(self.tensors)
        total = build.add(build.cast(x.node, INT32), build.cast(y.node, INT32))
        return self.known(build.cast(total, self.dtype), x.data + y.data)

    def transpose(self, x):
        return self.known(build.transpose(x.node, 0, 2, 1), x.data.swapaxes(2, 3))

    def centre(self, x):
        wide = build.cast(x.node, INT32)
        node = build.cast(build.subtract(wide, build.reduce_sum(wide, 2)), self.dtype)
        return self.known(node, x.data - x.data.sum(3, keepdims=True))

    def positions(self, count):
        data = np.stack([self.random.permutation(self.side)[None, :count] for _ in range(REQUESTS)])
        return self.given(self.known(s.given(1, count), data))

    def scatter(self, x):
        """Overwrites a few rows with those of any tensor."""
        source, count = self.pick(self.tensors), self.pick([1, 2])
        read, written = self.positions(count), self.positions(count)
        data = x.data.copy()
        np.put_along_axis(
            data, written.data[..., None], np.take_along_axis(source.data, read.data[..., None], 2), 2
        )
        return self.known(s.scatter(x.node, written.node, s.gather(source.node, read.node)), data)
