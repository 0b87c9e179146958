"""What an importer makes of a model's graph, and all that the rest of the compiler sees of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vgfserve.compiler.contents import Facts
from vgfserve.compiler.ir import Graph, Shape
from vgfserve.compiler.operators.inference import check_graph, infer_shapes


@dataclass(frozen=True)
class Port:
    """An input or output. Integers have no sign here, dynamic sizes are -1, and rank 0 is (1,)."""

    set: int
    binding: int
    dtype: np.dtype[np.generic]
    shape: Shape


@dataclass(frozen=True, eq=False)
class GraphModule:
    """A graph as declared. It remembers its weights' digests, so keep one for all of a model's programs."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    graph: Graph
    sources: tuple[bytes | memoryview, ...]
    facts: Facts  # shared with the contents of its constants
    _last_shapes: dict[tuple[Shape, ...], tuple[Shape, ...]] = field(default_factory=dict, repr=False)

    def check(self, input_shapes: Sequence[Sequence[int]]) -> None:
        """Raises if no inputs of these shapes can be valid. Sizes that are not known yet are -1."""
        if any(-1 in shape for shape in input_shapes):
            check_graph(self.graph, input_shapes)
        else:
            self.output_shapes(input_shapes)

    def output_shapes(self, input_shapes: Sequence[Sequence[int]]) -> tuple[Shape, ...]:
        """The last answer is kept, since each batch size asks again."""
        given = tuple(map(tuple, input_shapes))
        if (found := self._last_shapes.get(given)) is None:
            found = tuple(node.shape for node in infer_shapes(self.graph, given).outputs)
            self._last_shapes.clear()
            self._last_shapes[given] = found
        return found

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for source in self.sources:
            digest.update(hashlib.sha256(source).digest())
        return digest.hexdigest()
