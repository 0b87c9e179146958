"""Builds a graph while the reference model evaluates it, so each step can suit the data that reaches it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tests.compiler.bounds import error_bound, is_float, unrounded_bound
from tests.support.tosa import DTYPES, Graph, Value, convert, reference
from vgfserve.compiler import Precision

REQUESTS = 3


@dataclass(frozen=True, eq=False)
class Traced:
    """A tensor of the graph. `data` and `error` have a first axis of requests."""

    value: Value
    data: np.ndarray
    error: np.ndarray  # how far a conforming implementation may be from `data`
    is_constant: bool = False

    @property
    def shape(self):
        return self.value.shape

    @property
    def element(self):
        return self.value.element

    @property
    def size(self):
        return math.prod(self.shape)

    @cached_property
    def real(self):
        return self.data.astype(np.float64)

    @property
    def is_telling(self):
        """Whether a wrong value would show: the elements differ by far more than they may err."""
        return bool(np.isfinite(self.error).all() and self.error.max() < self.real.std() / 16)


@dataclass(frozen=True)
class Case:
    text: str
    inputs: dict  # arrays with a first axis of requests
    outputs: dict  # of Traced
    precision: Precision  # the level that the bounds allow for

    @property
    def vgf(self):
        return convert(self.text)

    def check(self, results, label=""):
        for name, expected in self.outputs.items():
            got = results[name]
            if got.dtype.kind == "u":  # the converter marks the result of an unsigned RESCALE
                got = got.view(f"i{got.itemsize}")
            assert (got.dtype, got.shape) == (expected.data.dtype, expected.data.shape), f"{label} {name}"
            wrong = np.argwhere(~(abs(got.astype(np.float64) - expected.real) <= expected.error))
            at = tuple(wrong[0].tolist()) if len(wrong) else ()
            assert not at, (
                f"{label} {name} ({expected.value.name}): {len(wrong)} of {got.size} are wrong; "
                f"{list(at)} is {got[at]}, not {expected.data[at]} ± {expected.error[at]}"
            )


class Tracer:
    """With `coarse`, floats are drawn from a few round numbers, so that most sums of them are exact."""

    def __init__(self, seed, *, coarse=True, precision=Precision.STRICT):
        self.precision = precision
        self.random = np.random.default_rng(seed)
        self.coarse = coarse
        self._graph = Graph()
        self._inputs = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, least, greatest):
        return int(self.random.integers(least, greatest + 1))

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def draw(self, shape, element):
        if is_float(element):
            if self.coarse:
                return self.random.integers(-4, 5, shape) / 2
            return self.random.choice([-1, 1], shape) * self.random.uniform(1 / 64, 2, shape)
        if element == "i1":
            return self.random.random(shape) < 0.5
        limit = 1 << min(int(element[1:]), 20) - 1
        return self.random.integers(-limit + (element == "i4"), limit, shape)  # TOSA's int4 lacks -8

    def input(self, shape, element, draw=None):
        """`draw` makes the data, given a shape."""
        full = (REQUESTS, *shape)
        data = np.asarray(draw(full) if draw else self.draw(full, element)).astype(DTYPES[element])
        self._inputs.append(Traced(self._graph.input(shape, element), data, np.zeros(full)))
        return self._inputs[-1]

    def constant(self, values, element):
        array = np.asarray(values).astype(DTYPES[element])
        data = np.broadcast_to(array, (REQUESTS, *array.shape))
        return Traced(self._graph.constant(array, element), data, np.broadcast_to(0.0, data.shape), True)

    def either(self, shape, element, draw=None):
        """A new input, or a constant."""
        if self.chance(0.5):
            return self.input(shape, element, draw)
        return self.constant(draw(shape) if draw else self.draw(shape, element), element)

    def op(self, name, operands, shape=None, element=None, **attributes):
        """An operand is a Traced, or a list of sizes. The result's type defaults to the first operand's."""
        kind = (operands[0].shape if shape is None else shape, element or operands[0].element)
        kinds = [kind] * (2 if name.endswith("fft2d") else 1)
        arrays = _evaluate(name, operands, kinds, attributes)
        inputs = [x.value if isinstance(x, Traced) else self._graph.shape(x) for x in operands]
        tensors = [x for x in operands if isinstance(x, Traced)]
        results = [
            Traced(value, data, self._error(name, tensors, data, kind[1], attributes))
            for value, data in zip(self._graph.op(name, inputs, kinds, **attributes), arrays, strict=True)
        ]
        return results if len(results) > 1 else results[0]

    def _error(self, name, operands, result, element, attributes):
        error = error_bound(name, operands, result, element, attributes)
        if element == "f16" and self.precision is not Precision.STRICT:
            return error + unrounded_bound(name, result, error)
        return error

    def case(self, *outputs):
        return Case(
            self._graph.mlir(*(x.value for x in outputs)),
            {f"input_{i}": x.data for i, x in enumerate(self._inputs)},
            {f"output_{i}": x for i, x in enumerate(outputs)},
            self.precision,
        )


def _evaluate(name, operands, kinds, attributes):
    """One operator's results for all requests, from one run of the reference model."""
    graph, arrays, results = Graph(), [], []
    fixed = {
        position: graph.constant(x.data[0], x.element) if isinstance(x, Traced) else graph.shape(x)
        for position, x in enumerate(operands)
        if not isinstance(x, Traced) or x.is_constant
    }
    for request in range(REQUESTS):
        inputs = [
            fixed.get(position) or graph.input(x.shape, x.element) for position, x in enumerate(operands)
        ]
        arrays += [x.data[request, ...] for position, x in enumerate(operands) if position not in fixed]
        results += graph.op(name, inputs, kinds, **attributes)
    outputs = reference(graph.mlir(*results), arrays)
    return [np.stack(outputs[part :: len(kinds)]) for part in range(len(kinds))]
