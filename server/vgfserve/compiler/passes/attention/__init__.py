"""Replaces product -> softmax over rows -> product with ATTENTION, whose kernels never store the scores."""

from typing import NamedTuple

from vgfserve.compiler import build
from vgfserve.compiler.element_types import FP16, FP32
from vgfserve.compiler.ir import Graph, Node
from vgfserve.compiler.operators.types import ATTENDED
from vgfserve.compiler.passes.attention.operands import converted, flip, narrowest, unrepeated
from vgfserve.compiler.passes.attention.scores import Scores, match_scores
from vgfserve.compiler.passes.attention.softmax import match_softmax
from vgfserve.compiler.passes.attention.trail import Trail, scaling
from vgfserve.compiler.passes.narrowing import may_fit_fp16
from vgfserve.compiler.passes.settings import Settings
from vgfserve.compiler.precision import Precision
from vgfserve.compiler.schedule.attention import Sizes, can_multiply, should_stream

_SCALES = 2.0**-40, 2.0**40  # far from where fp32 overflows


class _Match(NamedTuple):
    scores: Scores
    values: Node  # [heads, keys, width]
    is_guarded: bool
    is_flipped: bool  # whether the last product has a column for each query
    inner: set[Node]  # all that ATTENTION makes needless


def find_attention(graph: Graph, settings: Settings) -> Graph:
    if settings.options.precision is Precision.STRICT or all(x.operator != "MATMUL" for x in graph.nodes()):
        return graph
    readers = graph.readers()

    def fuse(node: Node, original: Node) -> Node | None:
        # Only the original nodes' readers are known, and only the new nodes can be built on.
        if (match := _match(original)) and _is_private(match, original, readers) and (match := _match(node)):
            ends_in_halves = original.inputs[0].dtype is FP16 or _returns_to_halves(original, readers)
            return _fuse(node, match, ends_in_halves, settings, has_state=bool(graph.state))
        return None

    return graph.rewrite_with_originals(fuse)


def _match(product: Node) -> _Match | None:
    if product.operator != "MATMUL" or product.inputs[0].dtype not in ATTENDED:
        return None
    a, b = product.inputs[:2]
    length = a.shape[2]
    for is_flipped in False, True:
        trail, rows = Trail(), b.shape[2] if is_flipped else a.shape[1]
        weights = trail.flipped_source(b, length, rows) if is_flipped else a
        softmax = weights and match_softmax(trail, weights, length)
        scores = softmax and match_scores(softmax.scores, rows, length)
        if softmax and scores and scores.product.inputs[0].dtype in ATTENDED:
            values = flip(a) if is_flipped else b
            inner = trail.nodes.union(scores.path)
            if not any(_narrows_a_mask(node, scores) for node in inner):
                return _Match(scores, values, softmax.is_guarded, is_flipped, inner)
    return None


def _narrows_a_mask(node: Node, scores: Scores) -> bool:
    """A cast to fp16 would make a wider mask's large numbers infinite."""
    if node.operator != "CAST" or node.dtype is not FP16:
        return False
    source = Trail().source(node)
    while scaled := scaling(source):
        source = Trail().source(scaled[0])
    return source in scores.path and source.dtype is not FP16 and source.operator in ("ADD", "SUB", "SELECT")


def _is_private(match: _Match, product: Node, readers: dict[Node, list[Node | None]]) -> bool:
    return all(each is product or each in match.inner for node in match.inner for each in readers[node])


def _returns_to_halves(product: Node, readers: dict[Node, list[Node | None]]) -> bool:
    pending: list[Node | None] = [product]
    while pending:
        node = pending.pop()
        if node is None or not (
            node is product or node.operator in ("RESHAPE", "TRANSPOSE", "SLICE", "CAST")
        ):
            return False
        if node.dtype is not FP16:
            pending += readers[node]
    return True


def _fuse(
    product: Node, match: _Match, ends_in_halves: bool, settings: Settings, *, has_state: bool
) -> Node | None:
    """None if no kernel suits it."""
    scores, target = match.scores, settings.target
    a, b = scores.product.inputs[:2]
    queries, query_scale = narrowest(flip(b) if scores.is_flipped else a, unscale=True)
    keys, key_scale = narrowest(a if scores.is_flipped else flip(b), unscale=True)
    values, _ = narrowest(match.values, unscale=False)
    if (shared := (unrepeated(keys), unrepeated(values)))[0].shape[0] == shared[1].shape[0]:
        keys, values = shared
    queries = build.reshape(queries, keys.shape[0], -1, *queries.shape[1:])
    operands = [queries, keys, values]
    sizes = Sizes(*queries.shape, *values.shape[1:])

    types = {operand.dtype for operand in operands}
    is_fast = settings.options.precision is Precision.FAST
    may_narrow = is_fast and types <= {FP16, FP32} and all(map(may_fit_fp16, (a, b, *product.inputs[:2])))
    allows_halves = (types == {FP16} and ends_in_halves) or may_narrow
    if should_stream(sizes, target):
        method = "stream"
    elif allows_halves and can_multiply(sizes, target):
        method, operands = "matrices", [converted(operand, FP16) for operand in operands]
    else:
        return None
    scale = scores.scale * query_scale * key_scale
    attributes = {"shape": scores.shape, "scale": scale, "guarded": int(match.is_guarded), "method": method}
    shape = (*queries.shape[:3], sizes.width)
    node = Node("ATTENTION", FP32, shape, (*operands, *scores.masks), attributes, origin="ATTENTION")
    if not _SCALES[0] < scale < _SCALES[1] or _bindings(node, settings, has_state) > target.max_bindings:
        return None
    node = build.reshape(node, -1, sizes.queries, sizes.width)
    return build.cast(flip(node) if match.is_flipped else node, product.dtype)


def _bindings(node: Node, settings: Settings, has_state: bool) -> int:
    """The most that the kernel needs once all of its operands are stored."""
    options = settings.options
    copies = max(options.batch, options.slots)
    tensors = [x for x in (node, *node.inputs) if x.uniform_value is None]
    return has_state + sum(
        build.divide_up(x.byte_size * copies, settings.target.binding_span) for x in tensors
    )
