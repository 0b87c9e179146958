"""Graphs of Arm.MotionEngine.100 instructions, and their answers by NumPy."""

from dataclasses import asdict, dataclass

import numpy as np

from tests.compiler.assembly import assemble
from tests.support.tosa import Graph

RASTER, SPIRAL = 0, 1


@dataclass(frozen=True)
class Search:
    """An instruction's attributes."""

    kernel_sizes: tuple = (3, 3)
    search_window_sizes: tuple = (3, 3)
    input_strides: tuple = (1, 1)
    window_strides: tuple = (1, 1)
    window_offsets: tuple = (1, 1)
    padding: tuple = (1, 1)
    search_pattern: int = RASTER

    def min_sad(self, graph, template, search):
        return graph.op("min_sad", [template, search], (self._shape(template, pair=2), "i8"), **asdict(self))

    def min_sad_cost(self, graph, template, search):
        kinds = [(self._shape(template, pair=2), "i8"), (self._shape(template), "i16")]
        return graph.op("min_sad_cost", [template, search], kinds, **asdict(self))

    def raw_sad(self, graph, template, search, element="i16"):
        shape = self._shape(template, candidates=np.prod(self.search_window_sizes))
        return graph.op("raw_sad", [template, search], (shape, element), **asdict(self))

    def _shape(self, template, candidates=1, pair=1):
        if -1 in template.shape:
            return (-1,) * 4
        (batch, channels, height, width), (down, across) = template.shape, self.input_strides
        return batch, channels * candidates, height // down, width // across * pair

    def best(self, template, search):
        """MIN_SAD_COST's results."""
        steps = self._spiral() if self.search_pattern == SPIRAL else self._raster()
        costs = self._costs(template, search, steps)
        vectors = steps[costs.argmin(2), ::-1]
        return vectors.reshape(*vectors.shape[:3], -1).astype(np.int8), costs.min(2).astype(np.int16)

    def raw(self, template, search):
        """RAW_SAD's result, before it is narrowed."""
        costs = self._costs(template, search, self._raster())
        return costs.reshape(len(costs), -1, *costs.shape[3:])

    def _raster(self):
        return np.array(list(np.ndindex(self.search_window_sizes))) - self.window_offsets

    def _spiral(self):
        radius = self.window_offsets[0]
        places = [(radius, radius)]
        for ring in range(1, radius + 1):
            y, x = radius + ring, radius - ring
            for down, right in np.repeat([(0, 1), (-1, 0), (0, -1), (1, 0)], 2 * ring, 0):
                places.append((y, x))
                y, x = y + down, x + right
        return np.array(places) - self.window_offsets

    def _costs(self, template, search, steps):
        """[batch, channel, candidate, row, column]"""
        y, x = (
            np.arange(template.shape[2 + i] // self.input_strides[i])[:, None] * self.input_strides[i]
            + np.arange(self.kernel_sizes[i])
            - self.padding[i]
            for i in range(2)
        )
        y, x = y[None, :, None, :, None], x[None, None, :, None, :]
        down, right = (steps * self.window_strides).T.reshape(2, -1, 1, 1, 1, 1)
        return abs(_pixels(template, y, x) - _pixels(search, y + down, x + right)).sum((-2, -1))


def _pixels(image, y, x):
    framed = np.pad(image.view(np.uint8).astype(np.int16), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return framed[:, :, y.clip(-1, image.shape[2]) + 1, x.clip(-1, image.shape[3]) + 1]


def every_result(search, template_shape, search_shape):
    """A VGF with all three instructions, and RAW_SAD at both widths."""
    graph = Graph()
    images = graph.input(template_shape, "i8"), graph.input(search_shape, "i8")
    raw = [search.raw_sad(graph, *images, element) for element in ("i16", "i8")]
    return assemble(graph, search.min_sad(graph, *images), *search.min_sad_cost(graph, *images), *raw)


def every_answer(search, *images):
    (vectors, costs), raw = search.best(*images), search.raw(*images)
    return [vectors, vectors, costs, raw.astype(np.int16), raw.astype(np.int8)]
