"""Turns MIN_SAD, MIN_SAD_COST and RAW_SAD into BEST_MATCH, which tries a table of moves on each block.

BEST_MATCH gives an int64: the least cost in its high word, and that move's place in the table in its low one.
So a plain minimum joins the threads that share a search, and of equal costs the first wins.
"""

import math
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from vgfserve.compiler import build
from vgfserve.compiler.element_types import INT8, INT32, INT64
from vgfserve.compiler.ir import Graph, Node, constant
from vgfserve.compiler.operators import OPERATORS
from vgfserve.compiler.operators.attributes import PROPAGATE_NAN, SPIRAL
from vgfserve.compiler.operators.inference import with_its_shape
from vgfserve.compiler.operators.motion import window_sizes
from vgfserve.compiler.passes.settings import Settings

# Pixels that one thread compares for a block. Fewer do not repay a second kernel, and more would have to be
# unrolled to fit llvmpipe's loop budget.
_LEAST_WORK, _MOST_WORK = 1 << 10, 1 << 15

Steps = NDArray[np.int32]  # for each candidate, how many window strides it lies down and to the right


def lower_motion_searches(graph: Graph, settings: Settings) -> Graph:
    searches: dict[Hashable, tuple[Node, Node]] = {}  # an instruction's two results are two nodes
    spent = 0

    def lower(node: Node) -> Node | None:
        nonlocal spent
        if OPERATORS[node.operator].motion is None:
            return None
        spent += 2 * INT32.size * math.prod(window_sizes(node))
        settings.budget.check_time()
        settings.budget.check_bytes(spent, f"listing the candidates of {node}")
        if node.operator == "RAW_SAD":
            return _costs(_match(node, _steps(node), 1), node)
        key = node.inputs, *(node[each.name] for each in OPERATORS[node.operator].attributes)
        if key not in searches:
            searches[key] = _search(node, settings)
        best, vectors = searches[key]
        return _costs(best, node) if node.attributes.get("part") else vectors

    return graph.rewrite(lower)


def _steps(node: Node) -> Steps:
    """In the order in which they are tried."""
    window = window_sizes(node)
    places = np.indices(window, np.int32).reshape(2, -1)
    if node.attributes.get("search_pattern") == SPIRAL:
        y, x = places - window[0] // 2
        ring = np.maximum(abs(y), abs(x))
        # A ring starts at its bottom left, and goes right, up, left and down.
        turn = np.where(x + y >= 0, x - y + 2 * ring, y - x + 6 * ring)
        places = places[:, np.lexsort((turn, ring))]
    steps: Steps = places.T - np.array(node["window_offsets"], np.int32)
    return steps


def _search(node: Node, settings: Settings) -> tuple[Node, Node]:
    """Each block's best match, and its vector."""
    steps = _steps(node)
    best = _match(node, steps, _moves_a_thread(node, len(steps), settings))
    if best.shape[2] > 1:
        attributes = {"axis": 2, "nan_mode": PROPAGATE_NAN}
        best = Node("REDUCE_MIN", INT64, build.with_size(best.shape, 2, 1), (best,), attributes)
    operands = constant(steps[None, :, ::-1], INT8), build.reshape(build.cast(best, INT32), 1, -1)
    vectors = Node("GATHER", INT8, (1, best.size, 2), operands)
    return best, build.reshape(vectors, *best.shape[:2], best.shape[3], -1)


def _moves_a_thread(node: Node, count: int, settings: Settings) -> int:
    """All of them, unless the search is long or the blocks are too few to fill the device."""
    pixels = math.prod(node["kernel_sizes"])
    blocks = settings.options.batch * node.inputs[0].size // math.prod(node["input_strides"])
    work = min(max(blocks * count * pixels // settings.target.threads_to_fill, _LEAST_WORK), _MOST_WORK)
    return build.divide_up(count, build.divide_up(count, max(1, work // pixels)))


def _match(node: Node, steps: Steps, share: int) -> Node:
    """The best of each `share` candidates. The last is repeated to fill its share, which changes nothing."""
    moves = np.pad(steps * node["window_strides"], ((0, -len(steps) % share), (0, 0)), "edge")
    operands = (*node.inputs, constant(moves.reshape(-1, share, 2), INT32))
    attributes = {name: node[name] for name in OPERATORS["BEST_MATCH"].node_attributes}
    return with_its_shape(Node("BEST_MATCH", INT64, (), operands, attributes, origin=node.origin))


def _costs(matches: Node, result: Node) -> Node:
    costs = build.elementwise("LOGICAL_RIGHT_SHIFT", matches, build.scalar(32, INT64, len(matches.shape)))
    return build.reshape(build.cast(costs, result.dtype), *result.shape)
